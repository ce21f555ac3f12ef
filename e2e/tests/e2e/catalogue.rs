//! Products, counts and adjustments, and `kasir import` and `export`.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use e2e::{Layout, Output, Process, Shop, basket, eventually, id_of, seeded};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use sqlx::{PgPool, PgTransaction};

const SAMPLE: &str = include_str!("../../../docs/samples/products.csv");
const INDONESIAN_SAMPLE: &str = include_str!("../../../docs/samples/stok-gudang.csv");

async fn import(shop: &Shop, file: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let path = shop.path(&format!("{}.csv", uuid::Uuid::new_v4()));
    fs::write(&path, file).unwrap();
    shop.kasir(&[&["import", path.to_str().unwrap()], flags].concat()).await
}

/// Imports a good file, and returns the report.
async fn load(shop: &Shop, file: impl AsRef<[u8]>) -> Value {
    import(shop, file, &["--json"]).await.ok().json()["report"].take()
}

async fn export(shop: &Shop, flags: &[&str]) -> String {
    let path = shop.path("export.csv");
    shop.kasir(&[&["export", path.to_str().unwrap()], flags].concat()).await.ok();
    fs::read_to_string(path).unwrap()
}

fn tally(added: u32, changed: u32, unchanged: u32) -> Value {
    json!({"added": added, "changed": changed, "unchanged": unchanged})
}

/// Every stored product and stock row.
async fn contents(shop: &Shop) -> Vec<String> {
    let sql = "SELECT products::text FROM products UNION ALL SELECT stock::text FROM stock ORDER BY 1";
    sqlx::query_scalar(sql).fetch_all(&shop.database("inventory").await).await.unwrap()
}

/// Where each row is, and who last wrote or locked it.
async fn versions(shop: &Shop) -> Vec<String> {
    let sql = "SELECT (ctid, xmin, xmax)::text FROM products UNION ALL SELECT (ctid, xmin, xmax)::text FROM stock
               UNION ALL SELECT id::text FROM stock_changes ORDER BY 1";
    sqlx::query_scalar(sql).fetch_all(&shop.database("inventory").await).await.unwrap()
}

/// The main hub's history of a product, newest first, as `[delta, on_hand, reason]`.
async fn history(shop: &Shop, product_id: &str) -> Value {
    let page = shop.get(&format!("/stock/{product_id}/adjustments")).await.expect(200);
    page["data"].as_array().unwrap().iter().map(|row| json!([row["delta"], row["on_hand"], row["reason"]])).collect()
}

/// Takes a lock, which lasts until the transaction is dropped.
async fn hold(pool: &PgPool, sql: &'static str) -> PgTransaction<'static> {
    let mut tx = pool.begin().await.unwrap();
    sqlx::raw_sql(sql).execute(&mut *tx).await.unwrap();
    tx
}

/// Returns the process id of the session that waits.
async fn until_someone_waits(pool: &PgPool) -> i32 {
    let sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let probe = async || sqlx::query_scalar(sql).fetch_optional(pool).await.unwrap();
    e2e::until("the command waits for the lock", probe, Option::is_some).await.unwrap()
}

#[tokio::test]
async fn a_file_with_a_byte_order_mark_crlf_and_a_quoted_comma_gives_the_same_products_as_the_plain_file() {
    let shop = Shop::start().await;
    let report = load(&shop, format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))).await;
    assert_eq!([&report["products"], &report["stock"]], [&tally(4, 0, 0); 2]);
    let order = shop.checkout(&basket("ani", &[("milk-1l", 2)], "pm_card_visa")).await.expect(200);
    assert_eq!((&order["items"][0]["name"], &order["total_cents"]), (&json!("Susu segar, 1 L"), &json!(3_700_000)));
    shop.all_settled().await;

    let before = versions(&shop).await;
    let report = load(&shop, SAMPLE).await;
    assert_eq!([&report["products"], &report["stock"]], [&tally(0, 0, 4); 2]);
    assert_eq!(versions(&shop).await, before, "an unchanged row is neither written nor locked");
    assert_eq!(shop.levels("milk-1l").await, [1200, 0, 2, 1198]);

    let report = load(&shop, INDONESIAN_SAMPLE).await;
    assert_eq!((&report["products"], &report["new_hubs"]), (&tally(0, 0, 2), &json!(["depok", "kemang"])));
    for (hub, on_hand, price) in [("kemang", 1200, 1_850_000), ("depok", 340, 1_790_000)] {
        let stock = shop.get(&format!("/stock/milk-1l?hub_id={hub}")).await.expect(200);
        assert_eq!([&stock["on_hand"], &stock["price_cents"]], [on_hand, price]);
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_bad_file_a_dry_run_and_a_failed_import_change_nothing() {
    let shop = Shop::start().await;
    load(&shop, SAMPLE).await;
    let before = contents(&shop).await;

    let bad = "product_id,price,on_hand\nmilk-1l,19000,5\neggs-10,free,1\nrice-5kg,1,1.250\ntea,5000,1\n";
    let refused = import(&shop, bad, &["--json"]).await;
    let report = refused.json();
    let places = report["faults"].as_array().unwrap().iter().map(|fault| json!([fault["row"], fault["column"]]));
    assert_eq!(places.collect::<Value>(), json!([[3, "price"], [4, "on_hand"], [5, "name"]]));
    assert_eq!((refused.code, &report["imported"]), (Some(1), &json!(false)));
    let refused = import(&shop, b"product_id,name\nmilk-1l,Caf\xe9\n", &[]).await;
    assert!(refused.code == Some(1) && refused.stdout.contains("--encoding"), "{refused:?}");

    let other_hub = "product_id,hub_id,on_hand\nmilk-1l,Main,1\n";
    assert!(import(&shop, other_hub, &[]).await.stdout.contains("Main would be a new hub beside main"));
    import(&shop, other_hub, &["--allow-similar-hubs", "--dry-run"]).await.ok();

    let good = b"product_id,name,price,on_hand\nmilk-1l,Caf\xe9,,1.250\n";
    let flags = ["--encoding", "windows-1252", "--decimal", "comma", "--json", "--dry-run"];
    let expected = json!([
        {"product_id": "milk-1l", "hub_id": null, "column": "name", "from": "Susu segar, 1 L", "to": "Café"},
        {"product_id": "milk-1l", "hub_id": "main", "column": "on_hand", "from": "1200", "to": "1250"},
    ]);
    assert_eq!(import(&shop, good, &flags).await.ok().json()["report"]["differences"], expected);

    shop.sql("inventory", "ALTER TABLE stock ADD CHECK (on_hand <> 7)").await;
    let failed = import(&shop, "sku,name,price,stock\ntea,Teh,5000,1\nmilk-1l,Susu,1,7\n", &[]).await;
    assert!(failed.code == Some(1) && failed.stderr.contains("nothing was imported"), "{failed:?}");

    assert_eq!(contents(&shop).await, before);
    assert_eq!(history(&shop, "milk-1l").await, json!([[1200, 1200, "import"]]));
    shop.finish().await;
}

#[tokio::test]
async fn a_column_that_is_left_out_keeps_what_is_stored_and_an_empty_cell_clears_only_an_option() {
    let shop = Shop::start().await;
    let header = "\u{feff}product_id,name,price,on_hand,hub_id,hub_price,active,max_per_order\r\n";
    load(&shop, format!("{header}milk,Susu,100,5,main,90,false,2")).await;
    for (file, expected) in [
        ("product_id,name,price,on_hand\nmilk,Milk,200,6", "milk,Milk,200,6,main,90,false,2"),
        ("product_id,price\nmilk,300", "milk,Milk,300,6,main,90,false,2"),
        ("product_id,on_hand\nmilk,7", "milk,Milk,300,7,main,90,false,2"),
        (&format!("{header}milk,,,,main,,,"), "milk,Milk,300,7,main,,false,"),
    ] {
        load(&shop, file).await;
        assert_eq!(export(&shop, &[]).await, format!("{header}{expected}\r\n"));
    }
    shop.finish().await;
}

#[tokio::test]
async fn an_imported_count_is_the_same_shelf_count_as_one_over_http() {
    let shop = Shop::start().await;
    shop.stock("filed", 100_000, 10).await;
    shop.stock("typed", 100_000, 10).await;
    let lines = [("filed", 3), ("typed", 3)];
    shop.settled(&shop.place(&basket("ani", &lines, "pm_card_visa")).await).await;
    let unpaid = id_of(&shop.checkout(&basket("budi", &lines, "qris")).await.expect(202));

    shop.put("/stock/typed", json!({"on_hand": 4, "reason": "flood"})).await.expect(200);
    let output = import(&shop, "product_id,on_hand\nfiled,4", &["--reason", "flood"]).await.ok();
    assert!(output.stdout.contains("Counts below what orders hold: 1"), "{output:?}");
    for product_id in ["filed", "typed"] {
        assert_eq!(shop.levels(product_id).await, [4, 3, 3, -2]);
        assert_eq!(history(&shop, product_id).await, json!([[-6, 4, "flood"], [10, 10, null]]));
    }
    assert_eq!(shop.sql("inventory", "SELECT FROM stock WHERE shortfall = 2").await, 2);
    shop.checkout(&basket("citra", &[("filed", 1)], "pm_card_visa")).await.expect(409);
    shop.post(&format!("/orders/{unpaid}/cancel"), json!({})).await.expect(200);
    shop.finish().await;
}

#[tokio::test]
async fn an_adjustment_applies_once_per_key_and_never_takes_the_shelf_below_zero() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 10).await;
    let adjust =
        |key, delta| shop.post_with_key("/stock/milk/adjustments", key, json!({"delta": delta, "reason": "spilt"}));
    for answer in join_all([adjust("k1", -3), adjust("k1", -3)]).await {
        assert_eq!(answer.expect(200)["on_hand"], 7);
    }
    adjust("k1", -4).await.expect_problem(422, "Idempotency-Key");
    adjust("k2", -8).await.expect_problem(422, "delta");
    assert_eq!(history(&shop, "milk").await, json!([[-3, 7, "spilt"], [10, 10, null]]));
    shop.finish().await;
}

#[tokio::test]
async fn what_happens_between_an_imports_comparison_and_its_writes_is_kept() {
    let shop = Shop::start().await;
    load(&shop, "product_id,name,price,on_hand\nsold,S,1000,10\ncounted,C,1000,10\nunstocked,U,1000,").await;
    let pause_at_first_write = "
        CREATE FUNCTION pause() RETURNS trigger SET lock_timeout = 0 LANGUAGE plpgsql AS
            'BEGIN IF current_query() LIKE ''%unnest%'' THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NULL; END';
        CREATE TRIGGER pause BEFORE INSERT ON products EXECUTE FUNCTION pause()";
    shop.sql("inventory", pause_at_first_write).await;
    let pool = shop.database("inventory").await;
    let pause = hold(&pool, "SELECT pg_advisory_xact_lock(1)").await;

    let meanwhile = async {
        until_someone_waits(&pool).await;
        shop.settled(&shop.place(&basket("ani", &[("sold", 4)], "pm_card_visa")).await).await;
        shop.put("/stock/counted", json!({"on_hand": 8, "price_cents": 500})).await.expect(200);
        shop.put("/stock/unstocked", json!({"on_hand": 1})).await.expect(200);
        shop.put("/products/sold", json!({"name": "S", "price_cents": 100_000, "active": false})).await.expect(200);
        drop(pause);
    };
    tokio::join!(load(&shop, "product_id,price,on_hand\nsold,2000,3\ncounted,,20\nunstocked,,30"), meanwhile);

    assert_eq!(shop.levels("sold").await, [3, 0, 4, -1]);
    assert_eq!(history(&shop, "sold").await, json!([[-7, 3, "import"], [10, 10, "import"]]));
    assert_eq!(history(&shop, "counted").await, json!([[12, 20, "import"], [-2, 8, null], [10, 10, "import"]]));
    assert_eq!(history(&shop, "unstocked").await, json!([[29, 30, "import"], [1, 1, null]]));
    let expected = ["counted,C,1000,20,main,5,true,", "sold,S,2000,3,main,,false,", "unstocked,U,1000,30,main,,true,"];
    assert_eq!(export(&shop, &[]).await.lines().skip(1).collect::<Vec<_>>(), expected);
    shop.finish().await;
}

#[tokio::test]
async fn an_import_locks_only_rows_that_change_and_in_the_order_that_orders_do() {
    let shop = Shop::start().await;
    let file = |count| {
        let shelves = [("x", "b", count), ("x", "a", count), ("x", "Z", count), ("x", "A", 1), ("Y", "b", count)];
        let rows = shelves.map(|(hub, id, count)| format!("{hub},{id},Name,1,{count}\n"));
        format!("hub_id,product_id,name,price,on_hand\n{}", rows.concat())
    };
    load(&shop, file(1)).await;
    let pool = shop.database("inventory").await;
    let batch = hold(&pool, "SELECT FROM stock WHERE product_id = 'a' FOR NO KEY UPDATE").await;
    let look = async {
        until_someone_waits(&pool).await;
        let free = "SELECT hub_id || product_id FROM stock ORDER BY 1 FOR NO KEY UPDATE SKIP LOCKED";
        let free: Vec<String> = sqlx::query_scalar(free).fetch_all(&pool).await.unwrap();
        drop(batch);
        free
    };
    let (report, free) = tokio::join!(load(&shop, file(2)), look);
    assert_eq!(free, ["xA", "xb"]);
    assert_eq!(report["stock"], tally(0, 4, 1));
    shop.finish().await;
}

#[tokio::test]
async fn a_suspended_import_lets_orders_through_and_changes_nothing() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 10).await;
    let (pool, path) = (shop.database("inventory").await, shop.path("count.csv"));
    fs::write(&path, "product_id,price,on_hand\nmilk,1,0").unwrap();

    let batch = hold(&pool, "SELECT FROM stock FOR NO KEY UPDATE").await;
    let mut command = Process::new("kasir", &["import", path.to_str().unwrap()], 0, shop.env.clone(), &shop.path(""));
    command.spawn();
    until_someone_waits(&pool).await;
    command.signal(Signal::SIGSTOP);
    drop(batch);
    let order = shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200);
    assert_eq!(order["total_cents"], 100_000);

    command.signal(Signal::SIGCONT);
    eventually("the import ends", async || !command.is_running()).await;
    assert!(command.log().starts_with("error:"), "{}", command.log());
    assert_eq!(history(&shop, "milk").await, json!([[10, 10, null]]));
    shop.finish().await;
}

#[tokio::test]
async fn orders_and_imports_at_once_all_succeed() {
    const PRODUCTS: usize = 12_000;
    let shop = Shop::builder(Layout::Separate { replicas: 2 }).start().await;
    let file = |count: usize| {
        let rows: String = (0..PRODUCTS).map(|id| format!("p{id},Product,1000,{count}\n")).collect();
        format!("product_id,name,price,on_hand\n{rows}")
    };
    load(&shop, file(100_000)).await;

    let (mut rng, is_done) = (seeded(), AtomicBool::new(false));
    let shopper = async |mut rng: fastrand::Rng| {
        let mut bought = 0;
        while !is_done.load(Relaxed) {
            // p0 is locked by an import's first statement, and p9999 by its last.
            let other = format!("p{}", rng.usize(1..9999));
            let mut lines = [("p0", 1), (&other, 1), ("p9999", 1)];
            rng.shuffle(&mut lines);
            shop.checkout(&basket("ani", &lines, "pm_card_visa")).await.expect(200);
            bought += 1;
        }
        bought
    };
    let imports = async {
        eventually("orders are running", async || shop.levels("p0").await[2] > 0).await;
        join_all([200_000, 300_000].map(|count| load(&shop, file(count)))).await;
        load(&shop, file(400_000)).await;
        is_done.store(true, Relaxed);
    };
    let (bought, ()) = tokio::join!(join_all((0..4).map(|_| shopper(rng.fork()))), imports);
    shop.all_settled().await;

    let bought: i64 = bought.into_iter().sum();
    assert_eq!(shop.levels("p9999").await, [400_000, 0, bought, 400_000 - bought]);
    let whole_histories = "SELECT FROM stock_changes GROUP BY product_id HAVING count(*) = 4 AND sum(delta) = 400000";
    assert_eq!(shop.sql("inventory", whole_histories).await, PRODUCTS as u64);
    shop.finish().await;
}

#[tokio::test]
async fn an_export_imports_back_unchanged_into_the_same_shop_or_an_empty_one() {
    for (currency, decimal) in [("JPY", "point"), ("KWD", "comma")] {
        let shop = Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", currency).start().await;
        for (product_id, product) in [
            ("00123", json!({"name": "=HYPERLINK(\"x\")", "price_cents": 1250, "max_per_order": 2})),
            ("8991234567890", json!({"name": "'Nduja; \"pedas\", 90 g", "price_cents": 1000, "active": false})),
            ("-unstocked", json!({"name": " '=padded ", "price_cents": 125_000})),
        ] {
            shop.put(&format!("/products/{product_id}"), product).await.expect(200);
        }
        shop.put("/stock/00123", json!({"on_hand": 0})).await.expect(200);
        shop.put("/stock/00123?hub_id=@depok", json!({"on_hand": 1500, "price_cents": 1100})).await.expect(200);
        shop.put("/stock/8991234567890?hub_id=007", json!({"on_hand": 3})).await.expect(200);
        let before = contents(&shop).await;

        let file = export(&shop, &["--decimal", decimal]).await;
        assert!(file.contains("\n'00123") && file.contains("\"'=HYPERLINK("), "{file}");
        assert_eq!(load(&shop, &file).await["differences"], json!([]));
        shop.sql("inventory", "TRUNCATE products, stock").await;
        load(&shop, &file).await;
        assert_eq!(contents(&shop).await, before);
        shop.finish().await;
    }
}

#[tokio::test]
async fn an_export_that_fails_leaves_the_last_good_file() {
    let shop = Shop::start().await;
    load(&shop, SAMPLE).await;
    let folder = shop.path("exports");
    let path = folder.join("catalogue.csv");
    fs::create_dir(&folder).unwrap();
    fs::write(&path, "the last good file").unwrap();

    let pool = shop.database("inventory").await;
    let lock = hold(&pool, "LOCK TABLE stock").await;
    let cut_off = async {
        let session = until_someone_waits(&pool).await;
        sqlx::query("SELECT pg_terminate_backend($1)").bind(session).execute(&pool).await.unwrap();
    };
    let args = ["export", path.to_str().unwrap()];
    let (failed, ()) = tokio::join!(shop.kasir(&args), cut_off);
    drop(lock);
    assert!(failed.code == Some(1) && failed.stderr.contains("nothing was exported"), "{failed:?}");
    assert_eq!(fs::read_to_string(&path).unwrap(), "the last good file");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "no draft is left");
    shop.finish().await;
}
