//! Who may do what, and what never leaks.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use e2e::{ADMIN_KEY, API_KEY, Builder, Layout, Output, SERVICES, Shop, basket, eventually, free_port, id_of};
use serde_json::json;

#[tokio::test]
async fn a_key_is_rotated_one_replica_at_a_time_without_a_refusal() {
    let mut shop = Shop::builder(Layout::Separate { replicas: 2 }).start().await;
    let api = shop.api.clone();
    let replicas: Vec<_> = shop.processes_of("order").map(|process| e2e::Api::at(&process.url())).collect();
    let status = async |replica: usize, key: &str| {
        api.send(replicas[replica].request("GET", "/orders").bearer_auth(key)).await.status
    };
    assert_eq!(status(0, "the-new-key").await, 401);

    for (keys, in_use) in [(format!("{API_KEY}, the-new-key"), API_KEY), ("the-new-key".into(), "the-new-key")] {
        for (index, process) in shop.processes_of("order").enumerate() {
            process.stop().await;
            assert_eq!(status(1 - index, in_use).await, 200);
            process.env.insert("KASIR_API_KEY".into(), keys.clone());
            process.start().await;
        }
    }
    assert_eq!([status(0, API_KEY).await, status(1, API_KEY).await, status(0, "the-new-ke").await], [401; 3]);
    shop.finish().await;
}

#[tokio::test]
async fn secrets_stay_out_of_logs_events_errors_and_process_listings() {
    let shop = Shop::builder(Layout::OneProcess).env("RUST_LOG", "trace").start().await;
    let password = |url: &str| url.rsplit_once('@').unwrap().0.rsplit(':').next().unwrap().to_owned();
    let (database, broker) = (&shop.env["KASIR_ORDER_DATABASE_URL"], &shop.env["KASIR_NATS_URL"]);
    let secrets = [API_KEY.into(), ADMIN_KEY.into(), Builder::GATEWAY_KEY.into(), password(database), password(broker)];

    shop.stock("milk", 100_000, 5).await;
    let id = id_of(&shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200));
    shop.settled(&id).await;
    let mut seen = vec![json!(shop.tap().await.events(&id).await).to_string(), shop.processes[0].log()];
    seen.push(String::from_utf8(Command::new("ps").args(["-Aww", "-o", "args"]).output().unwrap().stdout).unwrap());
    for args in [&["--help"][..], &["trace", &id], &["audit", "--gateway"]] {
        let output = shop.kasir(args).await.ok();
        seen.push(output.stdout + &output.stderr);
    }
    for (variable, broken) in [
        ("KASIR_ORDER_DATABASE_URL", database.replace("@127.0.0.1", "x@127.0.0.1")),
        ("KASIR_ORDER_DATABASE_URL", database.replace("@127.0.0.1", "@[")),
        ("KASIR_NATS_URL", broker.replace("@127.0.0.1", "x@127.0.0.1")),
        ("KASIR_NATS_URL", broker.replace("@127.0.0.1", "@[")),
        ("KASIR_API_KEY", format!("{API_KEY},")),
    ] {
        let mut env = shop.env.clone();
        env.insert(variable.into(), broken);
        let refused = Output::of("order-svc", &["--listen", "127.0.0.1:0"], &env).await;
        assert_eq!(refused.code, Some(1), "{variable}");
        seen.push(refused.stderr);
    }
    for (text, secret) in seen.iter().flat_map(|text| secrets.iter().map(move |secret| (text, secret))) {
        assert_eq!(text.lines().find(|line| line.contains(secret)), None);
    }
    shop.finish().await;
}

/// Writes `key.pem` and `cert.pem` for 127.0.0.1, and `ca.pem` that signed them.
fn certify(dir: &Path) {
    std::fs::create_dir_all(dir).unwrap();
    std::fs::write(dir.join("names"), "subjectAltName=IP:127.0.0.1,DNS:localhost").unwrap();
    for command in [
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=ca -keyout ca-key.pem -out ca.pem",
        "req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out request.pem",
        "x509 -req -days 2 -in request.pem -CA ca.pem -CAkey ca-key.pem -CAcreateserial -extfile names -out cert.pem",
    ] {
        let output = Command::new("openssl").args(command.split(' ')).current_dir(dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[tokio::test]
async fn tls_works_to_postgresql_and_the_broker_and_an_unknown_certificate_is_refused() {
    let mut shop = Shop::builder(Layout::OneProcess).prepare().await;
    let (tls, strangers, data) = (shop.path("tls"), shop.path("strangers"), shop.path("postgres/data"));
    certify(&tls);
    certify(&strangers);

    let owner = std::fs::metadata(&data).unwrap();
    for (from, to) in [("cert.pem", "server.crt"), ("key.pem", "server.key")] {
        std::fs::copy(tls.join(from), data.join(to)).unwrap();
        std::fs::set_permissions(data.join(to), PermissionsExt::from_mode(0o600)).unwrap();
        chown(data.join(to), Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    let admin = sqlx::PgPool::connect(&shop.postgres.as_ref().unwrap().urls().admin).await.unwrap();
    sqlx::query("ALTER SYSTEM SET ssl = on").execute(&admin).await.unwrap();
    shop.postgres.take().unwrap().stop().await;
    shop.restart_postgres().await;

    let port = free_port();
    let mut broker = tokio::process::Command::new(local_servers::nats_server().await.unwrap());
    broker.args(
        format!("-a 127.0.0.1 -p {port} -js -sd store -l log --tls --tlscert cert.pem --tlskey key.pem").split(' '),
    );
    let _broker = broker.current_dir(&tls).kill_on_drop(true).spawn().unwrap();
    eventually("the broker listens", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;

    let trusting = |database_ca: &Path, broker_ca: &Path| {
        let mut env: BTreeMap<_, _> = shop.env.clone();
        for service in SERVICES {
            let url = env.get_mut(&format!("KASIR_{}_DATABASE_URL", service.to_uppercase())).unwrap();
            *url += &format!("?sslmode=verify-full&sslrootcert={}/ca.pem", database_ca.display());
        }
        env.insert("KASIR_NATS_URL".into(), format!("tls://127.0.0.1:{port}"));
        env.insert("SSL_CERT_FILE".into(), broker_ca.join("ca.pem").display().to_string());
        env
    };
    for env in [trusting(&strangers, &strangers), trusting(&tls, &strangers)] {
        let refused = Output::of("order-svc", &["--listen", "127.0.0.1:0"], &env).await;
        assert!(refused.code == Some(1) && refused.stderr.contains("certificate"), "{refused:?}");
    }

    shop.env = trusting(&tls, &tls);
    shop.processes[0].env.extend(shop.env.clone());
    shop.processes[0].start().await;
    shop.stock("milk", 100_000, 5).await;
    shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200);
    let sql =
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'kasir'";
    assert!(sqlx::query_scalar::<_, bool>(sql).fetch_one(&admin).await.unwrap());
    shop.finish().await;
}
