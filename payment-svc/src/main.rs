fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(payment_svc::DESCRIPTION)
}
