//! The Stripe adapter, and the sandbox, against implementations that nobody here wrote.

use e2e::{Api, Builder, Layout, Peer, Shop, id_of, python};
use sandbox_gateway::{Config, Fault, Operation, Rule, Sandbox, WebhookMode};
use serde_json::{Value, json};

use crate::paying::*;
use crate::webhooks::from_stripe;

const KEY: &str = "sk_test_local";
const WEBHOOK_SECRET: &str = "whsec_local";

struct LocalStripe {
    peer: Peer,
    api: Api,
}

impl LocalStripe {
    async fn call(&self, method: &str, path: &str, form: Value) -> Value {
        self.api.send(self.api.request(method, path).bearer_auth(KEY).form(&form)).await.expect(200)
    }

    async fn intent_of(&self, shop: &Shop, id: &str) -> Value {
        let path = format!("/v1/payment_intents/{}", payment(shop, id).await["reference"].as_str().unwrap());
        self.call("GET", &path, json!({})).await
    }

    async fn until_accepted(&self, event: &str) {
        let line = json!({"log": format!("webhook \"{event}\" successfully delivered")});
        e2e::until(&format!("kasir accepts {event}"), async || self.peer.received(), |log| log.contains(&line)).await;
    }
}

#[tokio::test]
async fn localstripe_charges_declines_refunds_and_sends_webhooks() {
    let peer = Peer::start(python().await.arg("local_stripe.py")).await;
    let url = format!("http://127.0.0.1:{}", peer.port);
    let stripe = LocalStripe { peer, api: Api::at(&url) };
    let mut shop = outside_sandbox_mode(Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "USD")).await;
    set(&mut shop, "KASIR_STRIPE_URL", &url);
    set(&mut shop, "KASIR_STRIPE_SECRET_KEY", KEY);
    set(&mut shop, "KASIR_STRIPE_WEBHOOK_SECRET", WEBHOOK_SECRET);
    shop.restart("payment").await;
    shop.stock("milk", 1999, 10).await;
    let endpoint = json!({"url": shop.url("/webhooks/stripe"), "secret": WEBHOOK_SECRET});
    stripe.call("POST", "/_config/webhooks/kasir", endpoint).await;

    let id = paid(&shop, &milk(CARD)).await;
    let intent = stripe.intent_of(&shop, &id).await;
    assert_eq!(
        json!([intent["status"], intent["amount"], intent["currency"], intent["metadata"]["order_id"]]),
        json!(["succeeded", 1999, "usd", id])
    );
    stripe.until_accepted("payment_intent.succeeded").await;

    shop.post(&format!("/payments/{id}/refunds"), json!({"amount_cents": 500, "reason": "dented"})).await.expect(202);
    cancel(&shop, &id).await;
    payment_becomes(&shop, &id, "refunded").await;
    let refunds = stripe.call("GET", "/v1/refunds", json!({})).await;
    let mut amounts: Vec<_> =
        refunds["data"].as_array().unwrap().iter().map(|refund| refund["amount"].as_i64()).collect();
    amounts.sort();
    assert_eq!(amounts, [Some(500), Some(1499)]);

    let declined = shop.checkout(&milk("pm_card_chargeCustomerFail")).await.expect(409);
    assert_eq!(declined["cancel_detail"]["code"], "card_declined");
    shop.settled(&id_of(&declined)).await;
    assert_eq!(stripe.intent_of(&shop, &id_of(&declined)).await["status"], "canceled");
    stripe.until_accepted("payment_intent.payment_failed").await;

    three_d_secure_is_passed_or_failed_with_the_client_secret(&shop, &stripe).await;
    shop.finish().await;
}

async fn three_d_secure_is_passed_or_failed_with_the_client_secret(shop: &Shop, stripe: &LocalStripe) {
    for (success, outcome) in [(true, "PAID"), (false, "CANCELLED")] {
        let card = json!({"type": "card", "card[number]": "4000002760003184", "card[exp_month]": 12,
            "card[exp_year]": 2049, "card[cvc]": "123"});
        let method = stripe.call("POST", "/v1/payment_methods", card).await;
        let order = shop.checkout(&milk(method["id"].as_str().unwrap())).await.expect(202);
        let intent = stripe.intent_of(shop, &id_of(&order)).await;
        let answer = json!({"client_secret": order["next_action"]["client_secret"], "success": success});
        stripe
            .call("POST", &format!("/v1/payment_intents/{}/_authenticate", intent["id"].as_str().unwrap()), answer)
            .await;
        assert_eq!(shop.settled(&id_of(&order)).await["status"], outcome);
    }
}

/// Runs a command of `stripe_library.py`, and returns what it printed.
async fn stripe_library(args: &[&str], secret: &str) -> String {
    let output = python().await.arg("stripe_library.py").args(args).env("SECRET", secret).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

#[tokio::test]
async fn kasir_accepts_what_stripes_library_signs() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    faults(&shop, WebhookMode::None, [Rule::new(Operation::Retrieve, Fault::Refuse)]).await;
    let id = awaiting(&shop, &milk(THREE_D_SECURE)).await;
    let intent = json!({"object": "payment_intent", "id": shop.gateway.pay(&id).await.unwrap().references[0], "created": 1,
        "status": "succeeded", "amount": PRICE, "currency": "idr", "description": "Kopi ☕", "metadata": {"order_id": id}});
    let event = format!("{:#}", json!({"type": "payment_intent.succeeded", "data": {"object": intent}}));

    from_stripe(&shop, &stripe_library(&["sign", &event], "whsec_other").await, &event).await.expect(400);
    from_stripe(&shop, &stripe_library(&["sign", &event], Builder::GATEWAY_KEY).await, &event).await.expect(200);
    assert_eq!(shop.settled(&id).await["status"], "PAID");
    shop.gateway.clear_faults().await.unwrap();
    shop.finish().await;
}

#[tokio::test]
async fn stripes_library_can_use_the_sandbox_and_accepts_its_signatures() {
    let receiver =
        Peer::start(python().await.args(["stripe_library.py", "receive"]).env("SECRET", WEBHOOK_SECRET)).await;
    let dir = tempfile::tempdir().unwrap();
    for (round, (secret, verdicts)) in
        [(WEBHOOK_SECRET, ["payment_intent.succeeded", "refund.created"]), ("whsec_other", ["refused", "refused"])]
            .into_iter()
            .enumerate()
    {
        let config = Config {
            ledger: dir.path().join(secret),
            listen: ([127, 0, 0, 1], 0).into(),
            key: KEY.into(),
            webhook_secret: secret.into(),
            webhook_base: Some(format!("http://127.0.0.1:{}", receiver.port)),
        };
        let sandbox = Sandbox::start(config).await.unwrap();
        assert_eq!(stripe_library(&["charge-and-refund", &sandbox.url()], KEY).await, "succeeded succeeded");
        let mut heard = receiver.at_least(2 * round + 2).await.split_off(2 * round);
        heard.sort_by_key(Value::to_string);
        assert_eq!(heard, verdicts.map(|verdict| json!({"verdict": verdict})));
    }
}
