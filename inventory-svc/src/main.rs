fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(inventory_svc::DESCRIPTION)
}
