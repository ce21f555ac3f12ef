//! Sends spans to a collector over OTLP/HTTP. Orders never wait for it: a span that finds no room is dropped.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use prometheus::IntCounter;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::counter;
use crate::{Context, http};

const QUEUED_SPANS: usize = 8192;
const SPANS_A_REQUEST: usize = 1024;
/// How long a request that is not full waits for more.
const LINGER: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping service tries to send what is left.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_mins(1);

/// Where traces go, given the collector's base URL. Errors quote the URL, so it may hold no secret.
pub fn collector_url(base: &str) -> Result<Url> {
    let is_usable = |url: &Url| {
        let has_secret = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        matches!(url.scheme(), "http" | "https") && !has_secret
    };
    Url::parse(&format!("{}/v1/traces", base.trim_end_matches('/'))).ok().filter(is_usable).context(
        "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318; \
         credentials go in OTEL_EXPORTER_OTLP_HEADERS",
    )
}

/// One service's spans, on their way out. Dropping it flushes them.
pub struct Queue {
    spans: mpsc::Sender<SpanData>,
    dropped: IntCounter,
    _open: DropGuard,
}

impl Queue {
    pub fn start(context: &Context, service: &'static str, collector: &Url) -> Result<Self> {
        let exporter = SpanExporter::builder().with_http().with_http_client(http::client(collector, REQUEST_TIMEOUT)?);
        let exporter = exporter.with_protocol(Protocol::HttpBinary).with_endpoint(collector.as_str()).build();
        let mut exporter = exporter.context("cannot set up the export of traces")?;
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        exporter.set_resource(&Resource::builder().with_service_name(service).with_attribute(version).build());

        let [exported, dropped] = ["exported", "dropped"].map(|outcome| {
            counter("kasir_spans_total", "Spans by their fate", &[("service", service), ("outcome", outcome)])
        });
        let ((spans, queued), closed) = (mpsc::channel(QUEUED_SPANS), CancellationToken::new());
        let queue = Self { spans, dropped: dropped.clone(), _open: closed.clone().drop_guard() };
        let sending = Sender { service, exporter, exported, dropped }.run(queued);
        context.spawn_to_completion(async move {
            let out_of_time = async {
                closed.cancelled().await;
                tokio::time::sleep(FLUSH_TIMEOUT).await;
            };
            tokio::select! {
                () = sending => {}
                () = out_of_time => tracing::warn!(service, "stopping with spans that the collector has not taken"),
            }
        });
        Ok(queue)
    }

    /// The span is not even built if there is no room for it.
    pub fn push(&self, span: impl FnOnce() -> SpanData) {
        match self.spans.try_reserve() {
            Ok(room) => room.send(span()),
            Err(_) => self.dropped.inc(),
        }
    }
}

struct Sender {
    service: &'static str,
    exporter: SpanExporter,
    exported: IntCounter,
    dropped: IntCounter,
}

impl Sender {
    async fn run(self, mut queued: mpsc::Receiver<SpanData>) {
        let (mut spans, mut warned) = (Vec::new(), None::<Instant>);
        while queued.recv_many(&mut spans, SPANS_A_REQUEST).await > 0 {
            let count = spans.len() as u64;
            match self.exporter.export(std::mem::take(&mut spans)).await {
                Ok(()) => self.exported.inc_by(count),
                Err(error) => {
                    self.dropped.inc_by(count);
                    if warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
                        warned = Some(Instant::now());
                        tracing::warn!(service = self.service, %error, "cannot export spans");
                    }
                }
            }
            if queued.len() < SPANS_A_REQUEST && !queued.is_closed() {
                tokio::time::sleep(LINGER).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_is_an_http_url_without_a_secret() {
        assert_eq!(collector_url("https://example.com/otlp/").unwrap().as_str(), "https://example.com/otlp/v1/traces");
        for refused in ["localhost:4318", "http://ani:hunter2@localhost", "http://localhost?key=hunter2"] {
            assert!(!collector_url(refused).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
