//! The manual's `sh` blocks, run as a reader would against a sandbox shop. One fenced as `sh no-run` is left out.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use e2e::{Api, Output, Process, binary, free_port};

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn script(page: &str) -> String {
    let text = std::fs::read_to_string(checkout().join(page)).unwrap();
    let blocks: String = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty(), "{page} has nothing to run");
    blocks
}

/// Runs the pages as one script, in a folder that looks like the checkout, and returns what it printed.
async fn follow(pages: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    let (data, binaries) = (dir.path().join(".kasir"), binary("kasir").parent().unwrap().to_owned());
    std::fs::create_dir(dir.path().join("target")).unwrap();
    symlink(&binaries, dir.path().join("target/debug")).unwrap();
    symlink(checkout().join("docs"), dir.path().join("docs")).unwrap();

    let mut env = BTreeMap::from([("KASIR_DATA_DIR".to_owned(), data.display().to_string())]);
    let mut up = Process::new("kasir", &["up", "--sandbox"], free_port(), env.clone(), dir.path());
    up.start().await;
    let key = |file| std::fs::read_to_string(data.join(file)).unwrap().trim().to_owned();
    let address = format!("127.0.0.1:{}", up.port);
    let script: String = pages.iter().map(|page| script(page)).collect();
    let mut bash = tokio::process::Command::new("bash");
    bash.args(["-euxo", "pipefail", "-c", &script.replace("127.0.0.1:8080", &address)]).current_dir(&dir);
    bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    bash.envs([("KASIR", up.url()), ("API_KEY", key("api-key")), ("ADMIN_KEY", key("admin-key"))]);
    env.insert("KASIR_LISTEN".into(), address);
    let printed = Output::of_command(bash.envs(&env).env("no_proxy", "*")).await.ok().stdout;

    let api = Api::at(&up.url());
    let unsettled = async || api.send(api.request("GET", "/orders?settled=false").bearer_auth(key("api-key"))).await;
    e2e::eventually("every order settles", async || unsettled().await.expect(200)["data"][0].is_null()).await;
    Output::of("kasir", &["audit", "--gateway"], &env).await.ok();
    assert!(up.stop().await.success());
    printed
}

#[tokio::test]
async fn the_readme_buys_milk_and_traces_the_order() {
    let printed = follow(&["README.md"]).await;
    assert!(printed.contains(r#""status":"PAID""#) && printed.contains("nats sub 'checkout.*.*."), "{printed}");
}

#[tokio::test]
async fn the_guides_for_a_shops_developer_work() {
    let printed = follow(&["docs/integrating.md", "docs/payments.md"]).await;
    assert!(printed.contains(r#""status":"PAID""#), "{printed}");
}

#[tokio::test]
async fn the_guides_for_operators_work() {
    let printed = follow(&["docs/operations.md", "docs/catalogue.md"]).await;
    assert!(printed.contains("Every promise holds."), "{printed}");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let docs = std::fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = docs.filter(|path| path.extension().is_some_and(|end| end == "md")).collect();
    for page in pages.iter().chain([&checkout().join("README.md")]) {
        let text = std::fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || std::fs::read_to_string(&target).unwrap().lines().any(|line| anchor(line) == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}

fn anchor(line: &str) -> String {
    let heading = if line.starts_with('#') { line.trim_start_matches('#').trim() } else { "" };
    heading.to_lowercase().replace(' ', "-").chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}
