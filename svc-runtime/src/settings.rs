//! The settings that every service and command takes. Each is a flag and an environment variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use local_servers::{Nats, Postgres};
use secrecy::{ExposeSecret, SecretString};
use shared_events::Currency;
use url::Url;

use crate::db::Database;
use crate::http::Keys;
use crate::telemetry::collector_url;

/// No duration setting may be longer, so that adding one to a time cannot overflow.
const LONGEST: Duration = Duration::from_hours(10 * 365 * 24);

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub struct Settings {
    /// Where private servers' data and generated secrets are kept
    #[arg(long, env = "KASIR_DATA_DIR", default_value = ".kasir", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// The HTTP address
    #[arg(long, env = "KASIR_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    pub listen: String,
    /// A server on which kasir creates its databases [default: a private server]
    #[arg(long, env = "KASIR_POSTGRES_URL", hide_env_values = true, value_name = "URL")]
    pub postgres_url: Option<SecretString>,
    /// One URL, or several with commas; may carry credentials [default: a private server]
    #[arg(long, env = "KASIR_NATS_URL", hide_env_values = true, value_name = "URLS")]
    pub nats_url: Option<SecretString>,
    /// The bearer key of the shop's backend; several with commas while rotating [default: generated]
    #[arg(long, env = "KASIR_API_KEY", hide_env_values = true, value_name = "KEYS")]
    pub api_key: Option<SecretString>,
    /// The operators' bearer key; several with commas while rotating [default: generated]
    #[arg(long, env = "KASIR_ADMIN_KEY", hide_env_values = true, value_name = "KEYS")]
    pub admin_key: Option<SecretString>,
    /// ISO 4217 code, fixed at first start [default: IDR in the sandbox]
    #[arg(long, env = "KASIR_CURRENCY", value_name = "CODE")]
    pub currency: Option<Currency>,
    /// Use pretend money
    #[arg(long, env = "KASIR_SANDBOX", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    #[arg(hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    pub sandbox: bool,
    /// How long an outage or a silence lasts before it is shown to a person
    #[arg(long, env = "KASIR_ALERT_AFTER", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub alert_after: Duration,
    /// How long published events stay in each service's journal
    #[arg(long, env = "KASIR_JOURNAL_RETENTION", default_value = "7d", value_parser = duration, value_name = "DURATION")]
    pub journal_retention: Duration,
    /// How many of the newest orders the stream keeps the events of
    #[arg(long, env = "KASIR_STREAM_WINDOW", default_value_t = 100_000, value_name = "ORDERS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    pub stream_window: u64,
    /// An OpenTelemetry collector that takes traces over OTLP/HTTP [default: no traces]
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env_values = true, value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

/// What all the services in a process have in common, once it is running.
pub struct Shop {
    pub currency: Currency,
    pub sandbox: bool,
    pub keys: Keys,
    pub data_dir: PathBuf,
    /// The address that HTTP is really served on.
    pub address: SocketAddr,
    pub alert_after: Duration,
    pub journal_retention: Duration,
    pub stream_window: u64,
    /// Where spans are posted.
    pub collector: Option<Url>,
}

impl Shop {
    pub fn mode(&self) -> &'static str {
        if self.sandbox { "sandbox" } else { "live" }
    }
}

/// Reads the command line and the environment, or exits with what is wrong in them.
pub fn read(mut command: Command) -> ArgMatches {
    let matches = command.get_matches_mut();
    let settings = std::iter::once(&command).chain(command.get_subcommands()).flat_map(Command::get_arguments);
    let known: Vec<_> = settings.filter_map(|setting| setting.get_env()?.to_str()).collect();
    let mut variables = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    if let Some((meant, name)) = variables.find_map(|name| Some((meant_by(&name, &known)?, name))) {
        let message = format!("{name} is not a setting; did you mean {meant}?");
        command.error(ErrorKind::UnknownArgument, message).exit();
    }
    matches
}

/// Only a near miss counts, because other services' settings and a platform's own variables share the prefix.
fn meant_by<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let ours = known.iter().copied().filter(|known| known.starts_with("KASIR_"));
    let (slips, nearest) = ours.map(|known| (strsim::osa_distance(name, known), known)).min()?;
    (1..=2).contains(&slips).then_some(nearest)
}

/// Parses a duration setting, such as `30m` or `2s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() || duration > LONGEST => {
            Err("must be above zero and within ten years".into())
        }
        parsed => parsed.map_err(|error| format!("{error}; write it like 30m or 2s")),
    }
}

pub fn database_name(service: &str) -> String {
    format!("kasir_{service}")
}

fn database_flag(service: &str) -> String {
    format!("{service}-database-url")
}

pub(crate) fn database_arg(service: &str) -> Arg {
    Arg::new(database_flag(service))
        .long(database_flag(service))
        .env(format!("KASIR_{}_DATABASE_URL", service.to_uppercase()))
        .hide_env_values(true)
        .value_name("URL")
        .help_heading("Settings")
        .help(format!("An existing database for {service}-svc"))
}

impl Settings {
    pub fn currency(&self) -> Result<Currency> {
        let default = self.sandbox.then_some(Currency::IDR);
        self.currency.or(default).context("set KASIR_CURRENCY to the shop's ISO 4217 currency code, such as IDR or USD")
    }

    pub(crate) fn collector(&self) -> Result<Option<Url>> {
        self.otlp_endpoint.as_deref().filter(|base| !base.is_empty()).map(collector_url).transpose()
    }

    /// The keys that are set, or else those generated in the data folder.
    pub fn keys(&self) -> Result<Keys> {
        let keys = |set: &Option<SecretString>, file| match set {
            Some(keys) => Ok(keys.expose_secret().to_owned()),
            None => self.generated_secret(file),
        };
        Keys::new(&keys(&self.api_key, "api-key")?, &keys(&self.admin_key, "admin-key")?)
    }

    pub fn postgres_dir(&self) -> PathBuf {
        self.data_dir.join("postgres")
    }

    pub fn nats_dir(&self) -> PathBuf {
        self.data_dir.join("nats")
    }

    pub fn generated_secret(&self, file: &str) -> Result<String> {
        local_servers::secret(&self.data_dir.join(file))
    }

    /// A service's database, if the settings name one.
    pub fn given_database(&self, matches: &ArgMatches, service: &str) -> Result<Option<Database>> {
        let own = matches.get_one::<String>(&database_flag(service));
        let database = match (own, &self.postgres_url) {
            (Some(url), _) => Database::existing(url).with_context(|| format!("--{}", database_flag(service)))?,
            (None, Some(url)) => {
                Database::on_server(url.expose_secret(), &database_name(service)).context("KASIR_POSTGRES_URL")?
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(database))
    }

    /// A service's database: the one that the settings name, or else the one on the running private server.
    pub fn database(&self, matches: &ArgMatches, service: &str) -> Result<Database> {
        if let Some(database) = self.given_database(matches, service)? {
            return Ok(database);
        }
        let private = Postgres::find(&self.postgres_dir())?;
        let url = private.as_ref().and_then(|urls| urls.database(&database_name(service)));
        Database::existing(url.with_context(|| self.not_running("PostgreSQL", "KASIR_POSTGRES_URL"))?)
    }

    /// The broker's URLs: those that are set, or else the running private server's, as one of `nats.conf`'s users.
    pub fn broker_urls(&self, user: &str) -> Result<String> {
        match &self.nats_url {
            Some(urls) => Ok(urls.expose_secret().into()),
            None => Nats::find(&self.nats_dir())?
                .and_then(|urls| urls.user(user).or_else(|| urls.user("admin")))
                .with_context(|| self.not_running("nats-server", "KASIR_NATS_URL")),
        }
    }

    fn not_running(&self, server: &str, variable: &str) -> String {
        format!("no private {server} is running in {}: start `kasir up`, or set {variable}", self.data_dir.display())
    }
}
