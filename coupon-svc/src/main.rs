fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(coupon_svc::DESCRIPTION)
}
