//! The console: its login, its defences, its figures and each of its actions.

use e2e::{ADMIN_KEY, API_KEY, Answer, Api, Process, Shop, basket, free_port, id_of, python, until};
use reqwest::RequestBuilder;
use serde_json::json;

const PRICE: i64 = 1_850_000;

/// Someone who has logged in.
struct Operator {
    site: Api,
    cookie: String,
    token: String,
}

impl Operator {
    async fn log_in(site: &Api) -> Self {
        let answer = try_key(site, ADMIN_KEY, "").await;
        let cookie = header(&answer, "set-cookie").split(';').next().unwrap().to_owned();
        let mut operator = Self { site: site.clone(), cookie, token: String::new() };
        operator.token = field(&operator.page("/console/orders").await, "token");
        operator
    }

    fn at(&self, site: Api) -> Self {
        Self { site, cookie: self.cookie.clone(), token: self.token.clone() }
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.site.request(method, path).header("cookie", &self.cookie)
    }

    async fn get(&self, path: &str) -> Answer {
        self.site.send(self.request("GET", path)).await
    }

    async fn page(&self, path: &str) -> String {
        let answer = self.get(path).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.text);
        answer.text
    }

    async fn page_with(&self, path: &str, text: &str) -> String {
        until(&format!("{path} shows {text}"), async || self.page(path).await, |page| page.contains(text)).await
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.request("POST", path).form(&[fields, &[("token", &self.token)]].concat())
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        self.site.send(self.form(path, fields)).await
    }

    /// Posts a form that must be accepted, and returns where it leads.
    async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> String {
        destination(&self.post(path, fields).await).into()
    }
}

async fn try_key(site: &Api, key: &str, next: &str) -> Answer {
    site.send(site.request("POST", "/console/login").form(&[("key", key), ("next", next)])).await
}

fn header<'a>(answer: &'a Answer, name: &str) -> &'a str {
    answer.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

#[track_caller]
fn destination(answer: &Answer) -> &str {
    assert_eq!(answer.status, 303, "{}", answer.text);
    header(answer, "location")
}

/// What follows `start` up to `end`, wherever it occurs.
fn between(page: &str, start: &str, end: &str) -> Vec<String> {
    page.split(start).skip(1).map(|rest| rest.split(end).next().unwrap().replace("&amp;", "&")).collect()
}

fn field(page: &str, name: &str) -> String {
    between(page, &format!(r#"name="{name}" value=""#), "\"").remove(0)
}

fn tile(page: &str, name: &str) -> String {
    let element = between(page, &format!("<h2>{name}</h2><strong"), "<").remove(0);
    element.split_once('>').unwrap().1.replace('\u{a0}', " ")
}

async fn shop_with_a_paid_order() -> (Shop, Operator, String) {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let id = paid_order(&shop).await;
    let operator = Operator::log_in(&shop).await;
    (shop, operator, id)
}

async fn paid_order(shop: &Shop) -> String {
    let id = id_of(&shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200));
    shop.settled(&id).await;
    id
}

#[tokio::test]
async fn only_the_admin_key_logs_in_and_nothing_is_served_without_it() {
    let (shop, operator, id) = shop_with_a_paid_order().await;
    for key in ["", "wrong", API_KEY] {
        let answer = try_key(&shop, key, "").await;
        assert_eq!((answer.status, header(&answer, "set-cookie")), (403, ""));
    }
    let answer = try_key(&shop, ADMIN_KEY, "/console/stock?q=a").await;
    assert_eq!(destination(&answer), "/console/stock?q=a");
    let cookie = header(&answer, "set-cookie");
    assert!(cookie.ends_with("; Path=/console; Max-Age=43200; HttpOnly; SameSite=Strict; Secure"), "{cookie}");
    assert!(!cookie.contains(ADMIN_KEY));
    assert_eq!(destination(&try_key(&shop, ADMIN_KEY, "//shop.example/console").await), "/console");

    let forger = Operator { cookie: operator.cookie.replace('=', "=9"), ..operator.at(shop.api.clone()) };
    let (order, cancel, refund) =
        (format!("/orders/{id}"), format!("/orders/{id}/cancel"), format!("/orders/{id}/refund"));
    let shelf = "/stock/shelf?hub=main&product=milk";
    let resolve = "/parked/resolve?service=order-svc&cause=unanswered";
    for path in ["", "/orders", &order, &cancel, &refund, "/parked", resolve, "/stock", shelf, "/shop"] {
        let path = format!("/console{path}");
        assert!(destination(&forger.get(&path).await).starts_with("/console/login?next="), "{path}");
        let answer = operator.get(&path).await;
        assert_eq!((answer.status, header(&answer, "cache-control")), (200, "no-store"), "{path}");
        assert!(header(&answer, "content-security-policy").starts_with("default-src 'none';"));
    }
    for path in [&cancel, &refund, "/parked/retry", resolve, shelf, "/shop", "/shop/samples"] {
        assert_eq!(forger.submit(&format!("/console{path}"), &[("reason", "none")]).await, "/console/login");
    }
    assert!(header(&operator.post("/console/logout", &[]).await, "set-cookie").contains("Max-Age=0"));
    shop.finish().await;
}

#[tokio::test]
async fn a_login_works_on_any_replica_until_its_key_is_rotated_out() {
    let (shop, operator, id) = shop_with_a_paid_order().await;
    let args = ["console", "--api-url", &shop.url("")];
    let mut alone = Process::new("kasir", &args, free_port(), shop.env.clone(), &shop.path(""));
    alone.env.remove("KASIR_NATS_URL"); // So that it connects as the broker's read-only user.
    alone.env.insert("KASIR_ADMIN_KEY".into(), format!("{ADMIN_KEY},next-key"));
    alone.start().await;
    let operator = operator.at(Api::at(&alone.url()));
    operator.page_with("/console", "inventory-svc").await;
    operator.submit(&format!("/console/orders/{id}/cancel"), &[("reason", "")]).await;
    assert_eq!(shop.settled(&id).await["status"], "CANCELLED");

    assert!(alone.stop().await.success());
    alone.env.insert("KASIR_ADMIN_KEY".into(), "next-key".into());
    alone.start().await;
    assert!(destination(&operator.get("/console").await).starts_with("/console/login"));
    assert_eq!(destination(&operator.get("/").await), "/console");
    shop.finish().await;
}

#[tokio::test]
async fn another_site_cannot_cancel_an_order_and_the_operator_can() {
    let (shop, operator, id) = shop_with_a_paid_order().await;
    let (path, reason) = (format!("/console/orders/{id}/cancel"), [("reason", "the shopper rang")]);
    let other_login = Operator { token: Operator::log_in(&shop).await.token, ..operator.at(shop.api.clone()) };
    for request in [
        operator.form(&path, &reason).header("sec-fetch-site", "cross-site"),
        operator.form(&path, &reason).header("sec-fetch-site", "same-site"),
        operator.form(&path, &reason).header("origin", "https://shop.example"),
        operator.form(&path, &reason).header("origin", "null"),
        operator.request("POST", &path).form(&reason),
        other_login.form(&path, &reason),
        shop.request("POST", "/console/login").form(&[("key", ADMIN_KEY)]).header("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(shop.send(request).await.status, 403);
    }
    assert!(operator.page(&path).await.contains("18,500 paid is refunded"));
    assert_eq!(shop.settled(&id).await["status"], "PAID");

    let answer = shop.send(operator.form(&path, &reason).header("origin", shop.url(""))).await;
    assert_eq!(shop.settled(&id).await["status"], "CANCELLED");
    let page = operator.page(destination(&answer)).await;
    for told in ["he shopper rang", "payment.refunded", "−IDR\u{a0}18,500", &format!("nats sub 'checkout.*.*.{id}'")]
    {
        assert!(page.contains(told), "{told}: {page}");
    }
    shop.finish().await;
}

#[tokio::test]
async fn users_text_stays_text() {
    const TEXT: &str = r#""><b id=x>&/?#"#;
    const IN_A_URL: &str = "%22%3E%3Cb%20id%3Dx%3E%26%2F%3F%23";
    let shop = Shop::start().await;
    shop.put(&format!("/products/{IN_A_URL}"), json!({"name": TEXT, "price_cents": PRICE})).await.expect(200);
    shop.put(&format!("/stock/{IN_A_URL}"), json!({"on_hand": 5, "reason": TEXT})).await.expect(200);
    let mut body = basket(TEXT, &[(TEXT, 1)], "pm_card_visa");
    body["metadata"] = json!({TEXT: TEXT});
    let id = id_of(&shop.checkout(&body).await.expect(200));
    shop.post(&format!("/payments/{id}/refunds"), json!({"amount_cents": 100, "reason": TEXT})).await.expect(202);
    shop.post(&format!("/orders/{id}/cancel"), json!({"reason": TEXT})).await.expect(200);

    let operator = Operator::log_in(&shop).await;
    for path in [
        format!("/orders?q={IN_A_URL}"),
        format!("/orders/{id}"),
        format!("/orders/{id}/refund"),
        format!("/stock?q={IN_A_URL}"),
        format!("/stock/shelf?hub=main&product={IN_A_URL}"),
        format!("/parked/resolve?service=order-svc&cause={IN_A_URL}"),
        format!("/login?next={IN_A_URL}"),
        "/shop".into(),
    ] {
        let page = operator.page(&format!("/console{path}")).await;
        assert!(page.contains("&quot;&gt;&lt;b id=x&gt;&amp;") && !page.contains("<b id"), "{path}: {page}");
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_refund_form_refunds_once_however_often_it_is_sent() {
    let (shop, operator, id) = shop_with_a_paid_order().await;
    let path = format!("/console/orders/{id}/refund");
    let key = field(&operator.page(&path).await, "key");
    let send = async |amount| operator.post(&path, &[("key", &key), ("amount", amount), ("reason", "sour")]).await;
    for wrong in ["5.000", "18501"] {
        let answer = send(wrong).await;
        assert!((400..500).contains(&answer.status) && answer.text.contains(r#"role="alert""#), "{}", answer.text);
        assert_eq!([field(&answer.text, "key"), field(&answer.text, "amount")], [&key, wrong]);
    }
    for answer in futures::future::join_all(["5000"; 3].map(send)).await {
        assert_eq!(destination(&answer), format!("/console/orders/{id}"));
    }
    let payment = shop.until(&format!("/payments/{id}"), |payment| payment["refunded_cents"] == 500_000).await;
    assert_eq!(payment["refunds"].as_array().unwrap().len(), 1);
    assert_ne!(field(&operator.page(&path).await, "key"), key);
    shop.finish().await;
}

#[tokio::test]
async fn parked_refunds_are_explained_retried_and_resolved() {
    let (shop, operator, by_hand) = shop_with_a_paid_order().await;
    let retried = paid_order(&shop).await;
    shop.put("/sandbox/faults", json!({"rules": [{"operation": "refund", "fault": "refuse"}]})).await;
    for id in [&by_hand, &retried] {
        shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(200);
    }
    operator.page_with("/console/parked", "Retry all").await;
    assert_eq!(tile(&operator.page("/console").await, "Needs a person"), "2");
    let page = operator.page_with(&format!("/console/orders/{by_hand}"), "is owed to the shopper").await;

    let (group, item) = ([("service", "payment-svc"), ("cause", "refund_failed")], field(&page, "id"));
    let answer = [("id", &*item), ("how", "by_hand"), ("reason", "bank transfer 77"), ("by", "Dewi")];
    operator.submit("/console/parked/resolve", &[&group[..], &answer].concat()).await;
    shop.until(&format!("/payments/{by_hand}"), |payment| payment["refunds"][0]["status"] == "paid_by_hand").await;

    shop.put("/sandbox/faults", json!({})).await;
    operator.submit("/console/parked/retry", &group).await;
    shop.until(&format!("/payments/{retried}"), |payment| payment["refunds"][0]["status"] == "succeeded").await;

    let tap = shop.tap().await;
    tap.publish_raw(&format!("checkout.stock.reserved.{retried}"), "not an event".into()).await;
    let page = operator.page_with("/console/parked", "in order-svc").await;
    let cause = between(&page, r#"value="order-svc"><input type="hidden" name="cause" value=""#, "\"").remove(0);
    let dismissal =
        [("service", "order-svc"), ("cause", &cause), ("how", "dismiss"), ("reason", "junk"), ("by", "Dewi")];
    operator.submit("/console/parked/resolve", &dismissal).await;
    operator.page_with("/console/parked", "Nothing waits for a person").await;
    shop.finish().await;
}

#[tokio::test]
async fn stock_is_adjusted_once_a_form_and_counted() {
    let (shop, operator, _) = shop_with_a_paid_order().await;
    let path = "/console/stock/shelf?hub=main&product=milk";
    let key = field(&operator.page(path).await, "key");
    for _ in 0..2 {
        operator.submit(path, &[("key", &key), ("kind", "adjustment"), ("units", "-3"), ("reason", "spilt")]).await;
    }
    assert_eq!(shop.levels("milk").await, [7, 0, 1, 6]);
    let key = field(&operator.page(path).await, "key");
    operator.submit(path, &[("key", &key), ("kind", "count"), ("units", "20"), ("reason", "stocktake")]).await;
    assert_eq!(tile(&operator.page(path).await, "Available"), "19");
    assert!(operator.page("/console/stock?q=MIL").await.contains("Product milk"));
    assert!(!operator.page("/console/stock?q=eggs").await.contains("Product milk"));
    shop.finish().await;
}

#[tokio::test]
async fn orders_are_summed_and_found_by_id_shopper_reference_or_status() {
    let (shop, operator, paid) = shop_with_a_paid_order().await;
    let buy = async |method| {
        let key = field(&operator.page("/console/shop").await, "key");
        let form = [("key", &*key), ("product", "milk"), ("quantity", "1"), ("method", method)];
        let path = operator.submit("/console/shop", &form).await;
        assert_eq!(operator.submit("/console/shop", &form).await, path);
        path.rsplit('/').next().unwrap().to_owned()
    };
    let (declined, waiting) = (buy("pm_card_chargeDeclined").await, buy("qris").await);
    shop.settled(&declined).await;
    operator.page_with(&format!("/console/orders/{waiting}"), "Waiting for the shopper").await;

    for (query, expected) in [
        ("", vec![&*waiting, &declined, &paid]),
        ("q=ani", vec![&paid]),
        ("q=console-shopper&view=cancelled", vec![&declined]),
        ("view=paid", vec![&paid]),
        ("view=confirmed", vec![&waiting]),
        ("view=unsettled", vec![&waiting]),
        ("view=cancelled&reason=payment_failed", vec![&declined]),
        ("view=cancelled&reason=timeout", vec![]),
    ] {
        let page = operator.page(&format!("/console/orders?{query}")).await;
        assert_eq!(between(&page, r#"href="/console/orders/"#, "\""), expected, "{query}");
    }
    let payment = shop.get(&format!("/payments/{paid}")).await.expect(200);
    for text in [&paid, &paid[28..].to_uppercase(), payment["reference"].as_str().unwrap()] {
        assert_eq!(
            destination(&operator.get(&format!("/console/orders?q={text}")).await),
            format!("/console/orders/{paid}")
        );
    }
    let overview = operator.page("/console").await;
    assert_eq!(tile(&overview, "Revenue"), "IDR 18,500");
    assert!(["Payment failed", "Reserve stock", &waiting].iter().all(|text| overview.contains(text)), "{overview}");

    operator.submit(&format!("/console/orders/{waiting}/shopper"), &[("act", "pay")]).await;
    assert_eq!(shop.settled(&waiting).await["status"], "PAID");
    shop.finish().await;
}

#[tokio::test]
async fn a_busy_period_is_sampled_and_a_long_search_goes_on_where_it_stopped() {
    let (shop, operator, paid) = shop_with_a_paid_order().await;
    // One cancelled order every millisecond for 30 seconds, after the paid one.
    let copies = "INSERT INTO orders (order_id, status, cancel_reason, state, book)
        SELECT (lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint + n), 12, '0') || '70008000000000000000')::uuid,
               'CANCELLED', 'timeout', state, book FROM orders, generate_series(1, 30000) n";
    shop.sql("order", copies).await;
    let (mut path, mut pages) = ("/console/orders?view=paid".to_owned(), 1);
    while let Some(next) = between(&operator.page(&path).await, r#"class="button" href=""#, "\"").pop() {
        (path, pages) = (next, pages + 1);
    }
    assert_eq!((pages, operator.page(&path).await.contains(&paid)), (7, true));

    // The overview's hour ends with the current minute, so the last of them may take a while to count.
    let estimate = async || {
        let overview = operator.page("/console").await;
        let cell = between(&between(&overview, ">Timeout<", "</tr>").concat(), "≈\u{a0}", "<").concat();
        (cell.replace(',', "").parse().unwrap_or(0), overview.contains("estimates from a sample"))
    };
    until("about 30,000 are counted", estimate, |(count, says_so)| (27_000..33_000).contains(count) && *says_so).await;
    shop.sql("order", "DELETE FROM orders WHERE cancel_reason IS NOT NULL").await;
    shop.finish().await;
}

#[tokio::test]
async fn the_overview_says_which_server_is_away() {
    let (mut shop, operator, _) = shop_with_a_paid_order().await;
    shop.nats.take().unwrap().stop().await;
    let page = operator.page("/console").await;
    assert!(page.contains("The broker has not answered") && tile(&page, "Revenue") == "IDR 18,500", "{page}");
    shop.restart_nats().await;
    shop.postgres.take().unwrap().stop().await;
    assert!(operator.page_with("/console", "coupon-svc</th>").await.contains("cannot read the database of order-svc"));
    shop.restart_postgres().await;
    shop.finish().await;
}

#[tokio::test]
async fn the_console_works_in_a_real_browser() {
    let run = concat!(env!("CARGO_MANIFEST_DIR"), "/../run");
    let chromium = tokio::process::Command::new(run).args(["which", "chromium"]).output().await.unwrap();
    assert!(chromium.status.success(), "{}", String::from_utf8_lossy(&chromium.stderr));
    let shop = Shop::start().await;
    let args = ["console_browser.py", &shop.url(""), str::from_utf8(&chromium.stdout).unwrap().trim_end()];
    let played = python().await.args(args).env("KASIR_ADMIN_KEY", ADMIN_KEY).output().await.unwrap();
    assert!(played.status.success(), "{}", String::from_utf8_lossy(&played.stderr));
    shop.finish().await;
}
