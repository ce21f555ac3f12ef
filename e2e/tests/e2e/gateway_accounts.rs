//! Real gateways' keys: which settings are refused, and where the keys must never appear.

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{Builder, Layout, Output, Shop, free_port};

use crate::paying::*;

const KEY: &str = Builder::GATEWAY_KEY;
const STRIPE_KEY: &str = "KASIR_STRIPE_SECRET_KEY";
const MIDTRANS_KEY: &str = "KASIR_MIDTRANS_SERVER_KEY";

async fn refuses_to_start(shop: &Shop, changes: &[(&str, &str)], why: &str) {
    let mut env = shop.env.clone();
    env.insert("KASIR_LISTEN".into(), format!("127.0.0.1:{}", free_port()));
    env.extend(changes.iter().map(|(variable, value)| (variable.to_string(), value.to_string())));
    env.retain(|_, value| !value.is_empty());
    let output = Output::of("kasir", &["up"], &env).await;
    assert!(output.code == Some(1) && output.stderr.contains(why), "{changes:?}: {output:?}");
    for key in [STRIPE_KEY, MIDTRANS_KEY].iter().filter_map(|variable| env.get(*variable)) {
        assert!(!output.stderr.contains(key), "{output:?}");
    }
}

#[tokio::test]
async fn settings_that_would_lose_or_mix_up_money_are_refused() {
    let mut shop = outside_sandbox_mode(Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "IDR")).await;
    refuses_to_start(&shop, &[], "no payment gateway is set").await;
    refuses_to_start(&shop, &[(STRIPE_KEY, KEY), ("KASIR_SANDBOX", "true")], "must never mix").await;
    refuses_to_start(&shop, &[(MIDTRANS_KEY, KEY), ("KASIR_SANDBOX", "true")], "must never mix").await;
    refuses_to_start(&shop, &[(STRIPE_KEY, KEY), ("KASIR_CURRENCY", "")], "KASIR_CURRENCY").await;
    refuses_to_start(&shop, &[(STRIPE_KEY, "pk_test_51a")], "publishable key").await;
    refuses_to_start(&shop, &[(MIDTRANS_KEY, "Mid-client-51a")], "client key").await;
    refuses_to_start(&shop, &[(MIDTRANS_KEY, KEY), ("KASIR_CURRENCY", "USD")], "midtrans cannot charge USD").await;

    set(&mut shop, STRIPE_KEY, KEY);
    set(&mut shop, MIDTRANS_KEY, "SB-Mid-server-51a");
    shop.restart("payment").await;
    shop.processes[0].stop().await;
    refuses_to_start(&shop, &[(STRIPE_KEY, "sk_live_51a")], "stripe mode is test, and cannot change to live").await;
    refuses_to_start(&shop, &[(MIDTRANS_KEY, "Mid-server-51a")], "midtrans mode is test").await;
    refuses_to_start(&shop, &[(MIDTRANS_KEY, ""), ("KASIR_CURRENCY", "USD")], "currency is IDR").await;
    let sandbox = [(STRIPE_KEY, ""), (MIDTRANS_KEY, ""), ("KASIR_SANDBOX", "true")];
    refuses_to_start(&shop, &sandbox, "cannot change to sandbox").await;
    shop.restart("payment").await;
    shop.finish().await;
}

#[tokio::test]
async fn a_wrong_key_is_an_outage_and_no_key_is_ever_shown() {
    const WRONG_KEY: &str = "sk_test_revoked_8e0b";
    const WEBHOOK_SECRET: &str = "whsec_spare_4d19";
    let builder = Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "IDR").env("KASIR_ALERT_AFTER", "1s");
    let mut shop = outside_sandbox_mode(builder.env("RUST_LOG", "debug,sqlx=warn")).await;
    set(&mut shop, "KASIR_STRIPE_WEBHOOK_SECRET", &format!("{KEY},{WEBHOOK_SECRET}"));
    set(&mut shop, STRIPE_KEY, WRONG_KEY);
    set(&mut shop, MIDTRANS_KEY, WRONG_KEY);
    shop.restart("payment").await;
    shop.stock("milk", PRICE, 10).await;

    let (mut ids, mut shown) = (Vec::new(), String::new());
    for method in [THREE_D_SECURE, "qris"] {
        let id = shop.place(&milk(method)).await;
        parked(&shop, &id, "gateway_unanswered").await;
        ids.push(id);
    }
    shown += &format!("{:?}", shop.parked().await);
    shown += &crate::webhooks::from_stripe(&shop, "t=1,v1=00", "{}").await.text;
    shown += &shop.kasir(&["up", "--help"]).await.ok().stdout;

    shop.processes[0].stop().await;
    set(&mut shop, STRIPE_KEY, KEY);
    set(&mut shop, MIDTRANS_KEY, KEY);
    shop.restart("payment").await;
    for id in &ids {
        pay_if_asked(&shop, id).await;
        assert_eq!(shop.settled(id).await["status"], "PAID");
        shown += &format!("{:?}{}", shop.tap().await.events(id).await, payment(&shop, id).await);
        shown += &shop.get(&format!("/orders/{id}/saga")).await.text;
    }
    assert!(shown.contains("stripe answered 401") && shown.contains("midtrans answered 401"), "{shown}");

    let log = shop.processes[0].log();
    for secret in [KEY, WRONG_KEY, WEBHOOK_SECRET] {
        for spelling in [secret.to_owned(), BASE64_STANDARD.encode(format!("{secret}:"))] {
            assert!(!shown.contains(&spelling) && !log.contains(&spelling), "{secret} is shown");
        }
    }
    let client_secret = format!("{}_secret", books(&shop, &ids[0]).await.references[0]);
    assert!(shown.contains(&client_secret) && !log.contains(&client_secret));
    shop.finish().await;
}
