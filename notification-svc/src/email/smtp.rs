//! The mail server, and the connections to it.
//!
//! lettre's own pool takes back a connection whose sender gave up half-way, and its next user would read the wrong
//! replies. Attempts here do give up, so only a connection that has finished a message is kept.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lettre::Message;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use svc_runtime::http::is_loopback;
use url::Url;

use crate::rules::Outcome;

/// Routers forget idle connections without a word, and an attempt on one would wait out its whole time.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
const LONGEST_REPLY: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Security {
    None,
    StartTls,
    Tls,
}

/// What a URL says.
struct Endpoint {
    host: String,
    port: u16,
    security: Security,
    credentials: Option<Credentials>,
}

impl Endpoint {
    /// No error quotes the URL, which may hold a password.
    fn parse(url: &str) -> Result<Self> {
        const ENCODE: &str = "percent-encode any of @ : / ? # in the user's name or password";
        let url = Url::parse(url).with_context(|| format!("write it like smtps://user:password@host, and {ENCODE}"))?;
        ensure!(matches!(url.scheme(), "smtp" | "smtps"), "must start with smtp:// or smtps://");
        let host = url.host_str().context("names no host")?.trim_matches(['[', ']']).to_owned();
        ensure!(url.path().len() <= 1 && url.fragment().is_none(), "must have no path; {ENCODE}");
        let (security, usual_port) = match (url.scheme(), url.query()) {
            ("smtps", None | Some("tls=required")) => (Security::Tls, SUBMISSIONS_PORT),
            ("smtp", Some("tls=none")) => (Security::None, SMTP_PORT),
            ("smtp", None) if is_loopback(&url) => (Security::None, SMTP_PORT),
            ("smtp", None | Some("tls=required")) => (Security::StartTls, SUBMISSION_PORT),
            _ => bail!("the only options are ?tls=required, and ?tls=none with smtp://"),
        };
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from);
        let credentials = match (url.username(), url.password()) {
            ("", None) => None,
            ("", Some(_)) | (_, None) => bail!("needs both a user and a password, or neither"),
            (user, Some(password)) => Some(Credentials::new(decode(user)?, decode(password)?)),
        };
        ensure!(
            credentials.is_none() || security != Security::None || is_loopback(&url),
            "tls=none would send the password in clear to another machine"
        );
        Ok(Self { host, port: url.port().unwrap_or(usual_port), security, credentials })
    }
}

pub struct Smtp {
    endpoint: Endpoint,
    tls: Option<TlsParameters>,
    hello: ClientId,
    idle: Mutex<Vec<(Instant, AsyncSmtpConnection)>>,
}

impl Smtp {
    /// `domain` is the name that kasir greets the server with.
    pub fn new(url: &str, domain: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url)?;
        let tls =
            (endpoint.security != Security::None).then(|| TlsParameters::new(endpoint.host.clone())).transpose()?;
        Ok(Self { endpoint, tls, hello: ClientId::Domain(domain.into()), idle: Mutex::default() })
    }

    pub async fn send(&self, message: &Message) -> Result<(), Outcome> {
        let explain = |error: &Error| error.to_string().chars().take(LONGEST_REPLY).collect::<String>();
        // A refused login or certificate is no fault of this message. It goes out once the settings are mended.
        let connected = self.connection().await;
        let mut connection =
            connected.map_err(|error| Outcome::outage(format!("cannot connect: {}", explain(&error))))?;
        match connection.send(message.envelope(), &message.formatted()).await {
            Ok(_) => {
                self.idle.lock().expect("nothing panics with the lock").push((Instant::now(), connection));
                Ok(())
            }
            Err(error) if error.is_permanent() || error.is_client() => Err(Outcome::Refused(explain(&error))),
            Err(error) => Err(Outcome::outage(explain(&error))),
        }
    }

    async fn connection(&self) -> Result<AsyncSmtpConnection, Error> {
        if let Some(mut connection) = self.take_idle()
            && connection.test_connected().await
        {
            return Ok(connection);
        }
        let Endpoint { host, port, security, credentials } = &self.endpoint;
        let tls_for = |wanted| self.tls.clone().filter(|_| *security == wanted);
        let mut connection =
            AsyncSmtpConnection::connect_tokio1((&**host, *port), None, &self.hello, tls_for(Security::Tls), None)
                .await?;
        if let Some(tls) = tls_for(Security::StartTls) {
            connection.starttls(tls, &self.hello).await?;
        }
        if let Some(credentials) = credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials).await?;
        }
        Ok(connection)
    }

    fn take_idle(&self) -> Option<AsyncSmtpConnection> {
        let mut idle = self.idle.lock().expect("nothing panics with the lock");
        idle.retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
        idle.pop().map(|(_, connection)| connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mail_to_another_machine_is_encrypted_unless_the_url_says_otherwise() {
        for (url, host, port, security) in [
            ("smtps://mail.example", "mail.example", 465, Security::Tls),
            ("smtp://ani:secret@mail.example", "mail.example", 587, Security::StartTls),
            ("smtp://mail.example?tls=none", "mail.example", 25, Security::None),
            ("smtp://ani:secret@localhost:1025", "localhost", 1025, Security::None),
            ("smtp://[::1]/?tls=required", "::1", 587, Security::StartTls),
        ] {
            let endpoint = Endpoint::parse(url).unwrap();
            assert_eq!((&*endpoint.host, endpoint.port, endpoint.security), (host, port, security), "{url}");
        }
    }

    #[test]
    fn a_url_that_is_unsafe_or_unclear_is_refused_without_showing_its_password() {
        for (url, clue) in [
            ("smtp://ani:secret@mail.example?tls=none", "in clear"),
            ("smtp://ani:secret@mail.example?tls=opportunistic", "tls=required"),
            ("smtp://ani:secret#1@mail.example", "percent-encode"),
            ("smtp://ani:123/secret@mail.example", "percent-encode"),
            ("smtp://secret@mail.example", "both a user and a password"),
            ("https://ani:secret@mail.example", "smtps://"),
        ] {
            let error = format!("{:#}", Endpoint::parse(url).err().expect(url));
            assert!(error.contains(clue) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
