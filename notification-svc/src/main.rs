fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(notification_svc::DESCRIPTION)
}
