use sandbox_gateway::Control;

use crate::support::*;

#[tokio::test]
async fn the_control_routes_need_the_key() {
    let rig = Rig::new().await;
    let stranger = Control::new(rig.sandbox.url(), "wrong");
    assert_eq!(stranger.ledger().await.unwrap_err().status(), Some(401));
    assert_eq!(stranger.clear_faults().await.unwrap_err().status(), Some(401));
    assert_eq!(stranger.pay(ORDER).await.unwrap_err().status(), Some(401));
    assert_eq!(rig.control.pay(ORDER).await.unwrap_err().status(), Some(404));
}

#[tokio::test]
async fn a_mistaken_fault_plan_is_refused_with_its_cause() {
    let rig = Rig::new().await;
    for (plan, cause) in [
        (r#"{"latency": 5}"#, "latency"),
        (r#"{"rules": [{"operation": "confirm", "fault": "explode"}]}"#, "explode"),
        (r#"{"rules": [{"operation": "refund", "fault": "decline"}]}"#, "rules[0].operation"),
        (r#"{"rules": [{"operation": "any", "fault": "stall", "probability": 2}]}"#, "rules[0].probability"),
    ] {
        let problem = rig.http.put(rig.url("/sandbox/faults")).bearer_auth(KEY).body(plan).answer(400).await;
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn the_ledger_shows_an_order_that_was_charged_twice() {
    let rig = Rig::new().await;
    let ids = [rig.confirmed(ORDER, "pm_card_visa").await, rig.confirmed(ORDER, "pm_card_visa").await];
    let [entry] = &rig.control.ledger().await.unwrap()[..] else { panic!("one order has one entry") };
    assert_eq!((entry.charges, entry.amount_charged, &entry.references[..]), (2, 3998, &ids[..]));
}
