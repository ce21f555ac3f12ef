fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(shipping_svc::DESCRIPTION)
}
