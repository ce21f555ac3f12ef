//! The `kasir` command: every service in one process, and the operator's tools.

mod audit;
mod bench;
mod cli;
mod client;
mod commands;
mod console;
mod demo;
mod instance;
mod output;
mod servers;
mod timeline;

use std::process::ExitCode;

use svc_runtime::Description;

/// order-svc is first, and the audit relies on that.
const SERVICES: [Description; 6] = [
    order_svc::DESCRIPTION,
    inventory_svc::DESCRIPTION,
    coupon_svc::DESCRIPTION,
    shipping_svc::DESCRIPTION,
    payment_svc::DESCRIPTION,
    notification_svc::DESCRIPTION,
];

fn main() -> ExitCode {
    let (command, matches) = cli::parse();
    svc_runtime::run(command.log_level(), command.run(matches))
}
