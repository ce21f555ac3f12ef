//! Running and finding the sandbox gateway. Its ledger, key and address are kept in the data folder.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context as _, Result};
use sandbox_gateway::{Config, Sandbox};
use secrecy::{ExposeSecret, SecretString};
use svc_runtime::{Context, http};
use url::Url;

#[derive(Clone)]
pub struct Access {
    pub url: Url,
    pub key: SecretString,
}

/// Starts the sandbox of a data folder. Its one key also signs its webhooks.
pub async fn start(
    data_dir: &Path,
    listen: SocketAddr,
    key: Option<SecretString>,
    webhook_base: Option<String>,
) -> Result<(Sandbox, Access)> {
    let dir = data_dir.join("sandbox");
    let generated = local_servers::secret(&dir.join("key"))?;
    let key = key.map_or(generated, |key| key.expose_secret().into());
    let config =
        Config { ledger: dir.join("ledger"), listen, key: key.clone(), webhook_secret: key.clone(), webhook_base };
    let sandbox = Sandbox::start(config).await.context("cannot start the sandbox gateway")?;
    std::fs::write(dir.join("url"), sandbox.url())?;
    let access = Access { url: sandbox.url().parse()?, key: key.into() };
    Ok((sandbox, access))
}

/// The sandbox that was last started in a data folder.
pub fn find(data_dir: &Path) -> Result<Access> {
    let read = |name| std::fs::read_to_string(data_dir.join("sandbox").join(name));
    let (url, key) = read("url").and_then(|url| Ok((url, read("key")?))).with_context(|| {
        format!("no sandbox has run in {}: set KASIR_SANDBOX_URL and KASIR_SANDBOX_KEY", data_dir.display())
    })?;
    Ok(Access { url: url.parse()?, key: key.trim().into() })
}

/// Runs the sandbox in this process for as long as the process lives, so that it outlasts the last gateway call.
pub(crate) async fn embed(context: &Context) -> Result<Access> {
    let listen = (Ipv4Addr::LOCALHOST, 0).into();
    let (sandbox, access) =
        start(&context.shop.data_dir, listen, None, Some(http::own_url(context.shop.address))).await?;
    tokio::spawn(async move {
        let _running = sandbox;
        std::future::pending::<()>().await;
    });
    Ok(access)
}
