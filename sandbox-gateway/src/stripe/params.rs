//! Stripe's form parameters. What is refused here is not kept under its idempotency key.

use std::ops::RangeInclusive;

use axum::http;
use iso_currency::Currency;

use super::{
    objects::Error,
    rules::{NewIntent, Page, Request},
};
use crate::payment::{Gateway, Method};

/// From this version on, Stripe does not know `payment_method_types`.
const ENDIVE: &str = "2026-09-30";

/// Sorted by name. Reading a parameter removes it, so what is left at the end is unknown.
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(form: &[u8]) -> Result<Self, Error> {
        let mut pairs: Vec<_> = serde_urlencoded::from_bytes(form).map_err(|_| Error::invalid("Invalid form."))?;
        pairs.sort();
        Ok(Self(pairs))
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(name, value)| [name.as_str(), value.as_str()])
    }

    pub fn into_request(mut self, method: &http::Method, path: &str, version: &str) -> Result<Request, Error> {
        let segments: Vec<&str> = path.split('/').skip(2).collect();
        let request = match (method.as_str(), segments.as_slice()) {
            ("POST", ["payment_intents"]) => Request::Create(self.new_intent(version)?),
            ("GET", ["payment_intents"]) => Request::List { created: self.created()?, page: self.page()? },
            ("GET", &["payment_intents", id]) => Request::Retrieve { id: id.into() },
            ("POST", &["payment_intents", id, "confirm"]) => Request::Confirm { id: id.into(), method: self.method()? },
            ("POST", &["payment_intents", id, "cancel"]) => {
                self.one_of("cancellation_reason", &["duplicate", "fraudulent", "requested_by_customer", "abandoned"])?;
                Request::Cancel { id: id.into() }
            }
            ("POST", ["refunds"]) => Request::Refund {
                id: self.required("payment_intent")?,
                amount: self.integer("amount", 1..=i64::MAX)?.map(i64::unsigned_abs),
                reason: self.one_of("reason", &["duplicate", "fraudulent", "requested_by_customer"])?.map(Into::into),
                metadata: self.metadata()?,
            },
            ("GET", ["refunds"]) => Request::ListRefunds { id: self.required("payment_intent")?, page: self.page()? },
            ("GET", &["refunds", id]) => Request::RetrieveRefund { id: id.into() },
            _ => return Err(Error::invalid(format!("Unrecognized request URL ({method}: {path}).")).status(404)),
        };
        match self.0.first() {
            Some((name, _)) => {
                let name = name.split('[').next().unwrap_or(name);
                Err(Error::invalid(format!("Received unknown parameter: {name}")).code("parameter_unknown").param(name))
            }
            None => Ok(request),
        }
    }

    fn new_intent(&mut self, version: &str) -> Result<NewIntent, Error> {
        let amount = self.integer("amount", 1..=i64::MAX)?.ok_or_else(|| missing("amount"))?.unsigned_abs();
        let code = self.required("currency")?;
        let currency = Currency::from_code(&code.to_ascii_uppercase())
            .ok_or_else(|| Error::invalid(format!("Invalid currency: {code}.")).param("currency"))?;
        check_amount(amount, currency)?;
        if version < ENDIVE {
            self.one_of("payment_method_types[]", &["card"])?;
            self.one_of("payment_method_types[0]", &["card"])?;
        }
        self.take("description");
        Ok(NewIntent {
            amount,
            currency,
            method: self.method()?,
            confirm: self.one_of("confirm", &["true", "false"])?.is_some_and(|confirm| confirm == "true"),
            order: self.take_metadata("metadata[order_id]")?.unwrap_or_default(),
            metadata: self.metadata()?,
        })
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(found, _)| found == name).last().map(|(_, value)| value)
    }

    fn required(&mut self, name: &str) -> Result<String, Error> {
        self.take(name).ok_or_else(|| missing(name))
    }

    fn one_of(&mut self, name: &str, allowed: &[&str]) -> Result<Option<String>, Error> {
        match self.take(name) {
            Some(value) if !allowed.contains(&value.as_str()) => {
                Err(Error::invalid(format!("Invalid {name}: must be one of {}", allowed.join(", "))).param(name))
            }
            value => Ok(value),
        }
    }

    fn integer(&mut self, name: &str, allowed: RangeInclusive<i64>) -> Result<Option<i64>, Error> {
        let Some(text) = self.take(name) else { return Ok(None) };
        let message = match text.parse() {
            Ok(number) if allowed.contains(&number) => return Ok(Some(number)),
            Ok(number) if number < *allowed.start() => format!("This value must be at least {}.", allowed.start()),
            Ok(_) => format!("This value must be at most {}.", allowed.end()),
            Err(_) => format!("Invalid integer: {text}"),
        };
        Err(Error::invalid(message).code("parameter_invalid_integer").param(name))
    }

    fn method(&mut self) -> Result<Option<Method>, Error> {
        let parse = |name: String| {
            Method::parse(&name, Gateway::Stripe)
                .ok_or_else(|| Error::no_such("PaymentMethod", &name).param("payment_method"))
        };
        self.take("payment_method").map(parse).transpose()
    }

    fn take_metadata(&mut self, name: &str) -> Result<Option<String>, Error> {
        self.take(name).map(|value| check_metadata("", &value).map(|()| value)).transpose()
    }

    /// Form-encoded, without the `metadata[…]` around each name.
    fn metadata(&mut self) -> Result<Box<str>, Error> {
        let mut metadata = Vec::new();
        for (name, value) in self.0.extract_if(.., |(name, _)| name.starts_with("metadata[") && name.ends_with(']')) {
            let name = name["metadata[".len()..name.len() - 1].to_owned();
            check_metadata(&name, &value)?;
            if !value.is_empty() {
                metadata.push((name, value));
            }
        }
        if metadata.len() > 50 {
            return Err(Error::invalid("Metadata can have up to 50 keys.").param("metadata"));
        }
        Ok(serde_urlencoded::to_string(metadata).expect("pairs of strings are a form").into())
    }

    /// In seconds.
    fn created(&mut self) -> Result<RangeInclusive<i64>, Error> {
        let mut bound = |name| self.integer(name, 0..=i64::MAX - 1);
        let from = bound("created[gte]")?.max(bound("created[gt]")?.map(|second| second + 1));
        let until = bound("created[lte]")?.into_iter().chain(bound("created[lt]")?.map(|second| second - 1)).min();
        Ok(from.unwrap_or(0)..=until.unwrap_or(i64::MAX))
    }

    fn page(&mut self) -> Result<Page, Error> {
        Ok(Page { limit: self.integer("limit", 1..=100)?.unwrap_or(10) as usize, after: self.take("starting_after") })
    }
}

fn missing(name: &str) -> Error {
    Error::invalid(format!("Missing required param: {name}.")).code("parameter_missing").param(name)
}

fn check_metadata(name: &str, value: &str) -> Result<(), Error> {
    if name.chars().count() > 40 || name.contains(['[', ']']) || value.chars().count() > 500 {
        let message = "Metadata keys can have up to 40 characters and no brackets, and values up to 500 characters.";
        return Err(Error::invalid(message).param("metadata"));
    }
    Ok(())
}

/// Limits are in Stripe's own units, for an account that settles in the currency of the charge.
fn check_amount(amount: u64, currency: Currency) -> Result<(), Error> {
    use Currency::*;

    let least = match currency {
        GBP => 30,
        AED | MYR | PLN | RON => 200,
        DKK => 250,
        NOK | SEK => 300,
        HKD => 400,
        MXN | THB => 1_000,
        CZK => 1_500,
        HUF => 17_500,
        _ => 50,
    };
    let most = if currency == IDR { 999_999_999_999 } else { 99_999_999 };
    let error = if amount < least {
        Error::invalid(format!("Amount must be at least {least}.")).code("amount_too_small")
    } else if amount > most {
        Error::invalid(format!("Amount must be no more than {most}.")).code("amount_too_large")
    } else if matches!(currency, ISK | UGX) && !amount.is_multiple_of(100) {
        Error::invalid("Amounts in this currency must be evenly divisible by 100.")
    } else {
        return Ok(());
    };
    Err(error.param("amount"))
}
