//! Lays out an e-mail, with the shop's templates where it has them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use serde::Serialize;
use shared_events::{Cents, Locale, Order};

use crate::rules::{Kind, Letter};
use crate::samples;
use crate::wording::{self, Details};

const BUILT_IN: [(&str, &str); 3] = [
    ("kasir/email.subject", include_str!("../../templates/email.subject")),
    ("kasir/email.txt", include_str!("../../templates/email.txt")),
    ("kasir/email.html", include_str!("../../templates/email.html")),
];
const PARTS: [&str; 3] = ["subject", "txt", "html"];
const LOCALES: [Locale; 2] = [Locale::En, Locale::Id];
/// How many instructions one template may run. That ends a runaway loop, and is ample for the largest basket.
const FUEL: u64 = 1_000_000;
const LONGEST_SUBJECT: usize = 200;

pub struct Templates {
    environment: Environment<'static>,
    shop_name: Option<String>,
    sandbox: bool,
}

/// A stored notification's words, with its order.
#[derive(Serialize)]
pub struct Draft<'a> {
    pub kind: Kind,
    pub locale: Locale,
    pub subject: &'a str,
    pub text: &'a str,
    pub order: &'a Order,
}

#[derive(Serialize)]
struct Variables<'a> {
    #[serde(flatten)]
    draft: &'a Draft<'a>,
    #[serde(flatten)]
    details: Details<'a>,
    shop_name: Option<&'a str>,
    sandbox: bool,
}

pub struct Composed {
    pub letter: Letter,
    pub html: String,
}

/// The names that a shop's template may have, most specific first.
fn names(kind: Kind, locale: Locale, part: &str) -> [String; 4] {
    let kind = match kind {
        Kind::Paid => "paid",
        Kind::Cancelled => "cancelled",
        Kind::Missing => "missing",
    };
    [
        format!("{kind}.{locale}.{part}"),
        format!("{kind}.{part}"),
        format!("email.{locale}.{part}"),
        format!("email.{part}"),
    ]
}

impl Templates {
    pub fn new(dir: Option<&Path>, shop_name: Option<String>, sandbox: bool) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_fuel(Some(FUEL));
        environment.set_undefined_behavior(minijinja::UndefinedBehavior::SemiStrict);
        // A shopper should not read "None" where the order has no address, or the shop no name.
        environment.set_formatter(|out, state, value| {
            if value.is_none() { Ok(()) } else { minijinja::escape_formatter(out, state, value) }
        });
        environment.add_filter("money", money_filter);
        for (name, source) in BUILT_IN {
            environment.add_template(name, source)?;
        }
        let mut templates = Self { environment, shop_name, sandbox };
        if let Some(dir) = dir {
            templates.load(dir).with_context(|| format!("KASIR_TEMPLATE_DIR ({})", dir.display()))?;
        }
        Ok(templates)
    }

    /// If the shop's templates fail on this order, the shopper is told with the built-in ones.
    pub fn compose(&self, draft: &Draft) -> Result<Composed> {
        self.render(draft, true).or_else(|error| {
            let template_error = format!("{error:#}");
            tracing::warn!(order_id = %draft.order.order_id, template_error, "using the built-in templates");
            let mut composed = self.render(draft, false)?;
            composed.letter.template_error = Some(template_error);
            Ok(composed)
        })
    }

    fn load(&mut self, dir: &Path) -> Result<()> {
        let orders = [
            (Kind::Paid, samples::paid()),
            (Kind::Missing, samples::short()),
            (Kind::Cancelled, samples::refunded()),
            (Kind::Cancelled, samples::sold_out()),
        ];
        let cases: Vec<_> =
            orders.iter().flat_map(|(kind, order)| LOCALES.map(|locale| (*kind, locale, order))).collect();
        let known: BTreeSet<String> =
            cases.iter().flat_map(|&(kind, locale, _)| PARTS.map(|part| names(kind, locale, part))).flatten().collect();

        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            // A misspelt name would otherwise never be used, and nobody would know.
            ensure!(
                known.contains(&name) || name.starts_with('_'),
                "{name} is not a template's name: write paid, cancelled, missing or email, then .en or .id if it is \
                 for one language, then .subject, .txt or .html; a file that others include starts with _"
            );
            let source = fs::read_to_string(entry.path()).with_context(|| format!("cannot read {name}"))?;
            self.environment.add_template_owned(name, source)?;
        }
        for (kind, locale, order) in cases {
            let (subject, text) = (&wording::subject(kind, order, locale), &wording::summary(kind, order, locale));
            let rendered = self.render(&Draft { kind, locale, subject, text, order }, true);
            rendered.with_context(|| format!("a trial of {} in {locale} failed", kind.event_type()))?;
        }
        Ok(())
    }

    fn render(&self, draft: &Draft, may_use_shops: bool) -> Result<Composed> {
        let details = Details::new(draft.kind, draft.order, draft.locale);
        let variables = Variables { draft, details, shop_name: self.shop_name.as_deref(), sandbox: self.sandbox };
        let variables = Value::from(Serde(&variables));
        let [subject, text, html] = PARTS.map(|part| {
            let names = names(draft.kind, draft.locale, part).into_iter().filter(|_| may_use_shops);
            let mut names = names.chain([format!("kasir/email.{part}")]);
            let template = names.find_map(|name| self.environment.get_template(&name).ok()).context("no template")?;
            let rendered = template.render(variables.clone())?;
            ensure!(!rendered.trim().is_empty(), "{} gave nothing", template.name());
            Ok(rendered)
        });
        Ok(Composed { letter: Letter { subject: one_line(&subject?), text: text?, template_error: None }, html: html? })
    }
}

/// `cents | money`, in the order's currency and the message's language.
fn money_filter(state: &minijinja::State, cents: i64) -> Result<String, minijinja::Error> {
    fn parse<T: std::str::FromStr>(value: Option<Value>) -> Option<T> {
        value?.as_str()?.parse().ok()
    }
    let currency = parse(state.lookup("order").and_then(|order| order.get_attr("currency").ok()));
    let written = currency.zip(parse(state.lookup("locale"))).filter(|_| cents >= 0);
    let (currency, locale) = written.ok_or_else(|| {
        minijinja::Error::new(ErrorKind::InvalidOperation, "money needs `order`, `locale` and an amount of 0 or more")
    })?;
    Ok(wording::money(Cents(cents), currency, locale))
}

fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_SUBJECT).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_files(files: &[(&str, &str)]) -> Result<Templates> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, source)| fs::write(dir.path().join(name), source).unwrap());
        Templates::new(Some(dir.path()), Some("Toko <Ani>".into()), false)
    }

    fn compose(templates: &Templates, kind: Kind, order: &Order, locale: Locale) -> Composed {
        let (subject, text) = (&wording::subject(kind, order, locale), &wording::summary(kind, order, locale));
        templates.compose(&Draft { kind, locale, subject, text, order }).unwrap()
    }

    #[test]
    fn a_receipt_lists_the_items_the_sums_and_the_address() {
        let Composed { letter, .. } = compose(&with_files(&[]).unwrap(), Kind::Paid, &samples::paid(), Locale::Id);
        assert_eq!(letter.subject, "Pesanan 9f3c2a1b sudah dibayar");
        let expected = "Halo,\n\n\
            Terima kasih. Pembayaran Anda sebesar Rp101.300 sudah kami terima.\n\n\
            Pesanan 01940000-0000-7000-8000-00009f3c2a1b\n- 2 × Milk: Rp37.000\n- 1 × Rice: Rp70.000\n\n\
            Subtotal: Rp107.000\nDiskon: -Rp10.700\nOngkos kirim: Rp5.000\nTotal: Rp101.300\n\n\
            Alamat pengiriman:\nJl. Contoh 1, Jakarta\n\nToko <Ani>\n";
        assert_eq!(letter.text, expected);
    }

    #[test]
    fn a_cancellation_says_which_line_fell_short_and_shows_no_sums_it_never_had() {
        let sandbox = Templates::new(None, None, true).unwrap();
        let expected = "Hello,\n\n\
            We are sorry: your order was cancelled because we do not have enough in stock. You have not been charged.\n\n\
            - Milk: only 1 left\n\nOrder 01940000-0000-7000-8000-00009f3c2a1b\n- 2 × Milk\n\n\
            This is a test order. No real money was involved.\n";
        assert_eq!(compose(&sandbox, Kind::Cancelled, &samples::sold_out(), Locale::En).letter.text, expected);
    }

    #[test]
    fn names_and_addresses_stay_text_in_html() {
        let mut order = samples::short();
        order.items[0].name = Some("<b>Salt & pepper</b> {{ 7 * 7 }}".into());
        order.delivery.as_mut().unwrap().address = "<i>home".into();
        let html = compose(&with_files(&[]).unwrap(), Kind::Missing, &order, Locale::En).html;
        assert!(["<b>", "<i>", "<Ani>"].iter().all(|markup| !html.contains(markup)), "{html}");
        assert!(html.contains("&lt;b&gt;Salt &amp; pepper") && html.contains("{{ 7 * 7 }}"), "{html}");
    }

    #[test]
    fn the_most_specific_template_wins_and_the_rest_stay_built_in() {
        let templates = with_files(&[
            ("email.subject", "any"),
            ("email.id.subject", "any in id"),
            ("paid.subject", "{% include '_sum' %}"),
            ("paid.id.subject", "lunas {% include '_sum' %}"),
            ("_sum", "{{ order.total_cents | money }}"),
            (".hidden", "{%"),
        ])
        .unwrap();
        let letter = |kind, order, locale| compose(&templates, kind, &order, locale).letter;
        assert_eq!(letter(Kind::Paid, samples::paid(), Locale::Id).subject, "lunas Rp101.300");
        assert_eq!(letter(Kind::Paid, samples::paid(), Locale::En).subject, "IDR 101,300");
        assert_eq!(letter(Kind::Missing, samples::short(), Locale::Id).subject, "any in id");
        assert_eq!(letter(Kind::Missing, samples::short(), Locale::En).subject, "any");
        assert!(letter(Kind::Missing, samples::short(), Locale::En).text.contains("Refund: IDR 16,650"));
    }

    #[test]
    fn a_subject_is_one_line_whatever_is_put_in_it() {
        let templates = with_files(&[("paid.subject", "To {{ address }}\n")]).unwrap();
        let mut order = samples::paid();
        order.delivery.as_mut().unwrap().address = "home\r\nBcc: other@example.com".into();
        let subject = compose(&templates, Kind::Paid, &order, Locale::En).letter.subject;
        assert_eq!(subject, "To home Bcc: other@example.com");
    }

    #[test]
    fn what_an_order_lacks_is_written_as_nothing() {
        let templates = with_files(&[("cancelled.subject", "To [{{ address }}]")]).unwrap();
        assert_eq!(compose(&templates, Kind::Cancelled, &samples::sold_out(), Locale::En).letter.subject, "To []");
    }

    #[test]
    fn a_faulty_template_is_named_at_start() {
        for (name, source, clue) in [
            ("paid.html", "\n{% if %}", "paid.html:2"),
            ("paid.txt", "{{ totl }}", "paid.txt:1"),
            ("cancelled.id.txt", "{{ order.total_cents | money }}", "order.cancelled in id"),
            ("email.subject", " ", "email.subject gave nothing"),
            ("payed.txt", "Thanks", "payed.txt is not a template's name"),
            ("email.txt", "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ] {
            let error = format!("{:#}", with_files(&[(name, source)]).err().expect(name));
            assert!(error.contains("KASIR_TEMPLATE_DIR") && error.contains(clue), "{error}");
        }
    }

    #[test]
    fn a_template_that_fails_on_one_order_gives_way_to_the_built_in_one() {
        let source = "{% if order.metadata %}Hi {{ order.metadata.buyer.name }}{% endif %} Thanks";
        let templates = with_files(&[("paid.txt", source)]).unwrap();
        let order = Order { metadata: json!({"cart": 1}).as_object().cloned(), ..samples::paid() };
        let letter = compose(&templates, Kind::Paid, &order, Locale::En).letter;
        assert!(letter.text.contains("We have received your payment"));
        assert!(letter.template_error.unwrap().contains("paid.txt:1"));
    }
}
