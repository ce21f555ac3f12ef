//! What the adapters make of bytes from outside. Set `SEED` to repeat a run.

use std::time::Duration;

use fastrand::Rng;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};
use shared_events::{Cents, Currency, GatewayName, NextAction, OrderId, Time};

use super::midtrans::{Transaction, rupiah};
use super::{Midtrans, Stripe, refund_key, refund_label};
use crate::rules::amount::at_gateway;
use crate::rules::call::{RefundKey, RefundStanding, Standing};

const SECRET: &str = "whsec_current";
const ROUNDS: usize = 3000;

fn seeded() -> Rng {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().expect("SEED is a number"));
    println!("SEED={seed}");
    Rng::with_seed(seed)
}

fn adapters() -> (Stripe, Midtrans) {
    svc_runtime::install_tls_provider();
    let (never_called, secrets) = ("http://127.0.0.1:1".parse().unwrap(), format!("retired, {SECRET},").into());
    let stripe = Stripe::new(&never_called, &"sk_test_1".into(), Some(&secrets), Duration::ZERO);
    (stripe.unwrap(), Midtrans::new(&never_called, &secrets, Duration::ZERO).unwrap())
}

/// Different bytes: one flipped, added or dropped, or the end cut off.
fn mutated(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), rng.usize(..bytes.len()));
    match rng.u8(..4) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes.insert(at, rng.u8(..)),
        2 => _ = bytes.remove(at),
        _ => bytes.truncate(at),
    }
    bytes
}

fn mutated_text(text: &str, rng: &mut Rng) -> String {
    String::from_utf8_lossy(&mutated(text.as_bytes(), rng)).into()
}

fn stripe_digest(secret: &str, timestamp: &str, body: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    hex::encode(mac.chain_update(timestamp).chain_update(".").chain_update(body).finalize().into_bytes())
}

fn stripe_event() -> Vec<u8> {
    let intent = json!({"object": "payment_intent", "id": "pi_1", "created": 1, "status": "succeeded", "amount": 1999,
        "currency": "usd", "metadata": {"order_id": OrderId::generate()}});
    json!({"type": "payment_intent.succeeded", "data": {"object": intent}}).to_string().into_bytes()
}

fn now() -> Time {
    Time::from_timestamp(1_800_000_000, 0).unwrap()
}

#[test]
fn no_change_to_a_stripe_webhook_passes_its_signature() {
    let ((stripe, _), mut rng, body) = (adapters(), seeded(), stripe_event());
    let timestamp = now().timestamp().to_string();
    let digest = stripe_digest(SECRET, &timestamp, &body);
    let passes = |timestamp: &str, digest: &str, body: &[u8]| {
        stripe.webhook(&format!("t={timestamp},v1={digest}"), body, now()).is_ok()
    };
    assert!(passes(&timestamp, &digest, &body));
    for _ in 0..ROUNDS {
        assert!(!passes(&timestamp, &digest, &mutated(&body, &mut rng)));
        assert!(!passes(&mutated_text(&timestamp, &mut rng), &digest, &body));
        let other = mutated_text(&digest, &mut rng);
        assert_eq!(passes(&timestamp, &other, &body), other.eq_ignore_ascii_case(&digest), "{other}");
    }
    // The empty item in the list of secrets is no secret.
    assert!(!passes(&timestamp, &stripe_digest("", &timestamp, &body), &body));
    assert!(stripe.webhook(&format!("t={timestamp},v0={digest}"), &body, now()).is_err());
}

#[test]
fn a_stripe_signature_lasts_five_minutes_either_way() {
    let ((stripe, _), body, at) = (adapters(), stripe_event(), now().timestamp());
    let passes = |seconds: i64| {
        let header = format!("t={seconds},v1={}", stripe_digest(SECRET, &seconds.to_string(), &body));
        stripe.webhook(&header, &body, now()).is_ok()
    };
    assert_eq!([at - 300, at + 300].map(passes), [true; 2]);
    assert_eq!([at - 301, at + 301, 0, i64::MIN, i64::MAX].map(passes), [false; 5]);
}

#[test]
fn a_signed_stripe_body_of_any_shape_is_read_or_refused_without_a_panic() {
    let ((stripe, _), mut rng, event) = (adapters(), seeded(), stripe_event());
    let timestamp = now().timestamp().to_string();
    for _ in 0..ROUNDS {
        let body = mutated(&event, &mut rng);
        let header = format!("t={timestamp},v1={}", stripe_digest(SECRET, &timestamp, &body));
        assert_eq!(stripe.webhook(&header, &body, now()).is_ok(), serde_json::from_slice::<Value>(&body).is_ok());
    }
}

#[test]
fn no_change_to_what_midtrans_signs_passes_its_signature() {
    let ((_, midtrans), mut rng, id) = (adapters(), seeded(), OrderId::generate());
    let signature = hex::encode(Sha512::digest(format!("{id}20010000.00{SECRET}")));
    let notice = json!({"order_id": id, "status_code": "200", "gross_amount": "10000.00", "signature_key": signature});
    let body = notice.to_string().into_bytes();
    assert_eq!(midtrans.webhook(&body).unwrap().unwrap().0, id);
    for _ in 0..ROUNDS {
        let other = mutated(&body, &mut rng);
        if midtrans.webhook(&other).is_ok() {
            // Only JSON's white space, or the case of the signature's letters, can have changed.
            let mut read: Value = serde_json::from_slice(&other).unwrap();
            read["signature_key"] = read["signature_key"].as_str().unwrap().to_lowercase().into();
            assert_eq!(read, notice);
        }
    }
}

#[test]
fn a_midtrans_amount_is_read_exactly_or_not_at_all() {
    let mut rng = seeded();
    for _ in 0..ROUNDS {
        let amount = rng.i64(0..) >> rng.u8(..63);
        let text = format!("{amount}.00");
        assert_eq!(rupiah(&text), Some(amount));
        let other = mutated_text(&text, &mut rng);
        if let Some(read) = rupiah(&other) {
            let plain = if other.contains('.') { other.trim_end_matches('0').trim_end_matches('.') } else { &other };
            assert_eq!(plain.trim_start_matches('0'), read.to_string().trim_start_matches('0'), "{other}");
        }
    }
    let unreadable = ["", ".", "10000.50", "-1.00", "+1.00", "1e4", "10,000.00", "1.0.0", "9223372036854775808.00"];
    assert_eq!(unreadable.map(rupiah), [None; 9]);
}

#[test]
fn no_two_totals_are_the_same_amount_at_a_gateway() {
    let mut rng = seeded();
    let currencies = ["IDR", "USD", "JPY", "ISK", "UGX", "MGA", "KWD", "HUF"].map(|code| code.parse().unwrap());
    for _ in 0..ROUNDS {
        let gateway = rng.choice([GatewayName::Stripe, GatewayName::Midtrans]).unwrap();
        let currency: Currency = rng.choice(currencies).unwrap();
        let sent = |cents| at_gateway(gateway, Cents(cents), currency).ok();
        let cents = (rng.i64(100..) >> rng.u8(..56)) / 100 * 100;
        let Some(amount) = sent(cents) else { continue };
        assert!(amount >= 0, "{cents} {currency}");
        let less = cents - rng.i64(1..=100);
        assert!(sent(less).is_none_or(|smaller| smaller < amount), "{less} and {cents} {currency}");
    }
}

fn transaction(mut fields: Value) -> Transaction {
    fields["status_code"] = "200".into();
    serde_json::from_value(fields).unwrap()
}

#[test]
fn a_midtrans_refund_is_paid_only_once_the_bank_has_confirmed_it() {
    let found = transaction(json!({"refunds": [
        {"refund_chargeback_id": 1, "refund_amount": "5000.00", "bank_confirmed_at": "2027-01-02 10:00:00"},
        {"refund_chargeback_id": 2, "refund_amount": "5000.00"},
        {"refund_chargeback_id": 3, "refund_amount": "0.00"},
    ]}));
    let standings: Vec<_> = found.refunds().into_iter().map(|refund| refund.standing).collect();
    assert!(matches!(standings[..], [RefundStanding::Succeeded, RefundStanding::Pending, RefundStanding::Failed(_)]));
}

#[test]
fn a_midtrans_payment_that_its_fraud_check_has_not_accepted_is_not_paid() {
    let standing = |fraud| {
        let fields =
            json!({"transaction_status": "capture", "fraud_status": fraud, "gross_amount": "7.00", "refunds": null});
        transaction(fields).seen().unwrap().standing
    };
    assert_eq!(standing("accept"), Standing::Paid { amount: 7, currency: "IDR".into() });
    assert_eq!(standing("challenge"), Standing::Processing);
}

#[test]
fn either_of_midtranss_qr_images_is_passed_on() {
    for name in ["generate-qr-code", "generate-qr-code-v2"] {
        let found = transaction(json!({"transaction_status": "pending", "actions": [{"name": name, "url": "qr"}]}));
        let action = NextAction::Scan { qr_string: None, qr_url: Some("qr".into()), deep_link: None };
        assert_eq!(found.seen().unwrap().standing, Standing::AwaitingShopper(Some(action)));
    }
}

#[test]
fn a_refund_is_found_again_under_the_label_of_any_round() {
    let (id, key) = (OrderId::generate(), RefundKey { id: 12, attempt: 3 });
    let labels = [0, 1].map(|round| refund_label(id, key, round));
    assert_ne!(labels[0], labels[1]);
    assert_eq!(labels.map(|label| refund_key(&label)), [Some(key); 2]);
    assert_eq!(refund_key("made-in-the-dashboard"), None);
}
