fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(order_svc::DESCRIPTION)
}
