//! `kasir up` and `kasir demo` as a newcomer meets them: with servers of their own, or given ones.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use e2e::{ADMIN_KEY, API_KEY, Api, Layout, Output, Process, Shop, basket, eventually, free_port, id_of};
use local_servers::{Nats, Postgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn settings(data_dir: &Path, more: &[(&str, &str)]) -> BTreeMap<String, String> {
    let data_dir = [("KASIR_DATA_DIR", data_dir.to_str().unwrap())];
    data_dir.iter().chain(more).map(|(variable, value)| (variable.to_string(), value.to_string())).collect()
}

#[tokio::test]
async fn the_demo_walks_every_path_and_ends_with_the_audit() {
    let demo = Output::of("kasir", &["demo"], &BTreeMap::new()).await.ok().stdout;
    for words in [
        "PAID",
        "payment_failed",
        "out_of_stock",
        "timeout",
        "dispatch.requested",
        "10 paid and 190",
        "Every promise holds.",
    ] {
        assert!(demo.contains(words), "no {words:?} in:\n{demo}");
    }
}

#[tokio::test]
async fn private_servers_outlive_crashes_and_stop_with_kasir() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    let env = settings(&data, &[("KASIR_API_KEY", API_KEY), ("KASIR_ADMIN_KEY", ADMIN_KEY)]);
    let mut up = Process::new("kasir", &["up", "--sandbox"], free_port(), env.clone(), dir.path());
    let api = Api::at(&up.url());
    up.start().await;
    api.stock("milk", 100_000, 9).await;
    let buy = async || id_of(&api.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200));
    let first = buy().await;

    up.kill().await;
    up.start().await;
    buy().await;

    let children =
        std::process::Command::new("pgrep").args(["-P", &up.pid().unwrap().to_string()]).output().unwrap().stdout;
    let children: Vec<i32> = String::from_utf8(children).unwrap().lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(children.len(), 2);
    children.iter().for_each(|pid| kill(Pid::from_raw(*pid), Signal::SIGKILL).unwrap());
    eventually("both are seen to die", async || up.log().matches("starting it again").count() == 2).await;
    up.ready().await;
    buy().await;
    api.all_settled().await;

    let trace = Output::of("kasir", &["trace", &first[28..]], &env).await.ok().stdout;
    assert!(
        trace.contains("payment.succeeded") && trace.contains(&format!("nats sub 'checkout.*.*.{first}'")),
        "{trace}"
    );
    assert!(
        !trace.contains(&std::fs::read_to_string(data.join("nats/passwords/developer")).unwrap().trim().to_owned())
    );
    assert_eq!(Output::of("kasir", &["audit", "--gateway", "--json"], &env).await.ok().json()["paid"], 3);

    assert!(up.stop().await.success());
    assert!(
        Postgres::find(&data.join("postgres")).unwrap().is_none() && Nats::find(&data.join("nats")).unwrap().is_none()
    );
    assert!(Output::of("kasir", &["audit"], &env).await.stderr.contains("start `kasir up`"));
}

#[tokio::test]
async fn given_urls_it_makes_its_own_databases_stream_and_keys() {
    let dir = tempfile::tempdir().unwrap();
    let (postgres, nats) = (
        Postgres::start(&dir.path().join("pg"), &[]).await.unwrap(),
        Nats::start(&dir.path().join("n")).await.unwrap(),
    );
    let (data, nats_url) = (dir.path().join("data"), nats.urls().user("admin").unwrap());
    let env = settings(
        &data,
        &[("KASIR_POSTGRES_URL", &postgres.urls().admin), ("KASIR_NATS_URL", &nats_url), ("KASIR_SANDBOX", "1")],
    );
    let mut up = Process::new("kasir", &["up"], free_port(), env.clone(), dir.path());
    up.start().await;

    let api = Api::at(&up.url());
    assert_eq!(std::fs::metadata(data.join("api-key")).unwrap().permissions().mode() & 0o777, 0o600);
    let key = std::fs::read_to_string(data.join("api-key")).unwrap();
    let checkout = api
        .request("POST", "/checkout")
        .bearer_auth(key.trim())
        .header("idempotency-key", "k")
        .header("prefer", "wait=60");
    let order = api.send(checkout.json(&basket("ani", &[("milk", 1)], "qris"))).await.expect(409);
    assert_eq!(order["cancel_reason"], "unknown_product");
    assert!(!data.join("postgres").exists() && !data.join("nats").exists());
    Output::of("kasir", &["audit"], &env).await.ok();
    assert!(up.stop().await.success());
}

#[tokio::test]
async fn a_misspelt_setting_is_refused_and_a_strangers_variable_is_not() {
    let dir = tempfile::tempdir().unwrap();
    for (program, arguments) in [("kasir", &["audit"][..]), ("order-svc", &[])] {
        let refused = Output::of(program, arguments, &settings(dir.path(), &[("KASIR_POSTGRES_ULR", "secret")])).await;
        assert!(refused.code == Some(2) && refused.stderr.contains("did you mean KASIR_POSTGRES_URL"), "{refused:?}");
        assert!(!refused.stderr.contains("secret"));
    }
    Output::of("kasir", &["completions", "bash"], &settings(dir.path(), &[("KASIR_SERVICE_HOST", "x")])).await.ok();
}

#[tokio::test]
async fn sandbox_and_live_data_never_mix() {
    let dir = tempfile::tempdir().unwrap();
    let refused = Output::of("kasir", &["up"], &settings(&dir.path().join("data"), &[])).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("no payment gateway"), "{refused:?}");
    assert!(!dir.path().join("data").exists());

    let mut shop = Shop::builder(Layout::OneProcess).start().await;
    shop.processes[0].stop().await;
    let mut live = shop.env.clone();
    live.retain(|variable, _| !variable.starts_with("KASIR_SANDBOX"));
    let gateway =
        [("KASIR_STRIPE_SECRET_KEY", "sk_live_1"), ("KASIR_STRIPE_URL", &shop.gateway_url), ("KASIR_CURRENCY", "IDR")];
    live.extend(gateway.map(|(variable, value)| (variable.into(), value.into())));
    let refusal = async |env| Output::of("kasir", &["up", "--listen", "127.0.0.1:0"], &env).await.stderr;
    assert!(refusal(live.clone()).await.contains("mode is sandbox, and cannot change to live"));

    // Nor may fresh databases take over the sandbox's stream.
    live.retain(|variable, _| !variable.ends_with("_DATABASE_URL"));
    live.insert("KASIR_DATA_DIR".into(), dir.path().join("live").display().to_string());
    assert!(refusal(live).await.contains("holds the events of \"kasir sandbox IDR\""));
    shop.processes[0].start().await;
    shop.finish().await;
}

#[tokio::test]
async fn bench_loads_a_running_sandbox_with_each_workload() {
    let mut shop = Shop::start().await;
    shop.env.insert("KASIR_LISTEN".into(), format!("127.0.0.1:{}", shop.processes[0].port));
    for (workload, answer, least) in [("groceries", "paid", 30), ("sold-out", "cancelled", 40), ("full", "paid", 40)] {
        let report =
            shop.kasir(&["bench", "--workload", workload, "--orders", "40", "--connections", "8", "--json"]).await;
        let report = report.ok().json();
        assert!(report["orders"] == 40 && report[answer].as_u64() >= Some(least), "{report}");
    }
    assert_eq!(shop.audit().await["orders"], 120);
    shop.finish().await;
}
