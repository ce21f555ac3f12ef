use std::fs;

use sandbox_gateway::{Fault, Operation, Rule, Sandbox};
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn what_was_answered_survives_a_crash_in_the_middle_of_a_write() {
    let rig = Rig::new().await;
    let id = rig.confirmed(ORDER, "pm_card_visa").await;
    let refund = rig.refund(&id, "500").key("k").answer(200).await;
    rig.charge(OTHER_ORDER, "qris").answer(200).await;

    // A copy taken while the sandbox runs is what a kill would leave.
    let crashed = TempDir::new().unwrap();
    let written = fs::read_to_string(config(rig.folder.path()).ledger).unwrap();
    fs::write(config(crashed.path()).ledger, written + r#"{"payment":{"ind"#).unwrap();
    let revived = Rig::open(crashed, None).await;
    assert_eq!(revived.control.ledger().await.unwrap(), rig.control.ledger().await.unwrap());
    assert_eq!(revived.refund(&id, "500").key("k").answer(200).await, refund);

    revived.control.pay(OTHER_ORDER).await.unwrap();
    let again = Rig::open(revived.stop().await, None).await;
    assert_eq!((again.entry(ORDER).await.refunds, again.entry(OTHER_ORDER).await.charges), (1, 1));
}

#[tokio::test]
async fn a_ledger_has_one_owner() {
    let rig = Rig::new().await;
    let error = Sandbox::start(config(rig.folder.path())).await.err().unwrap();
    assert!(format!("{error:#}").ends_with("ledger.jsonl: another sandbox is using it"), "{error:#}");
}

#[tokio::test]
async fn a_damaged_ledger_is_reported_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let config = config(folder.path());
    fs::write(&config.ledger, "not a ledger\n").unwrap();
    let error = Sandbox::start(config.clone()).await.err().unwrap();
    assert!(format!("{error:#}").contains("line 1 is damaged"), "{error:#}");
    assert_eq!(fs::read_to_string(config.ledger).unwrap(), "not a ledger\n");
}

#[tokio::test]
async fn stopping_abandons_stalled_calls() {
    let rig = Rig::new().await;
    let id = rig.intent(ORDER, "pm_card_visa").await;
    rig.fault(Rule::new(Operation::Confirm, Fault::StallBefore)).await;
    let call = tokio::spawn(rig.act(&id, "confirm").send());
    rig.until_in_flight(1).await;

    let rig = Rig::open(rig.stop().await, None).await;
    assert!(!call.await.unwrap().unwrap_err().is_timeout());
    assert_eq!(rig.entry(ORDER).await.charges, 0);
}
