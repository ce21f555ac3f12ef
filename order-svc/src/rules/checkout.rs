//! What callers send about a basket, and the checks that it passes before any order exists.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use shared_events::{Cents, Currency, DEFAULT_HUB, Delivery, Line, Locale, Metadata, Order, OrderId, Status, Time};
use svc_runtime::http::{Problem, check};
use utoipa::ToSchema;
use uuid::Uuid;

use super::Policy;

const MOST_LINES: usize = 500;
const MOST_UNITS: u32 = 10_000;
const LARGEST_METADATA: usize = 8192;
const DEEPEST_METADATA: usize = 8;

/// Fields that are left out do not count in the fingerprint, so adding one does not change those that are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(description = "A basket to check out.")]
pub struct CheckoutRequest {
    #[schema(min_length = 1, max_length = 128)]
    pub user_id: String,
    #[schema(min_items = 1, max_items = 500)]
    pub items: Vec<Item>,
    /// A Stripe PaymentMethod id, or `qris` or `gopay`. Never a card number.
    #[schema(pattern = "^(pm_[A-Za-z0-9_]{1,250}|qris|gopay)$", example = "pm_card_visa")]
    pub payment_method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = Email, max_length = 254)]
    pub email: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locale: Option<Locale>,
    /// `main` when left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 64)]
    pub hub_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 64)]
    pub coupon_code: Option<String>,
    /// Left out for pick-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryRequest>,
    /// Seconds. It can only shorten the order's life.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = Int64, minimum = 1, maximum = 4294967295.0)]
    pub expires_in: Option<u32>,
    /// Comes back on the order and its events. At most 8192 bytes as JSON, nested at most 8 deep.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Item {
    #[schema(min_length = 1, max_length = 64)]
    pub product_id: String,
    #[schema(minimum = 1, maximum = 10000)]
    pub quantity: u32,
    /// The price that the shopper saw. A different catalogue price cancels the order.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<i64>, minimum = 0, maximum = 1e12)]
    pub price_cents: Option<Cents>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryRequest {
    #[schema(min_length = 1, max_length = 1000)]
    pub address: String,
    /// Left out for as soon as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 64)]
    pub slot_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 200)]
    pub recipient: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 40)]
    pub phone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 1000)]
    pub instructions: Option<String>,
}

/// How many units of a product were really picked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pick {
    #[schema(min_length = 1, max_length = 64)]
    pub product_id: String,
    #[schema(maximum = 10000)]
    pub quantity: u32,
}

impl CheckoutRequest {
    /// Refuses what makes no sense, and merges lines of the same product.
    pub fn checked(mut self, currency: Currency) -> Result<Self, Problem> {
        check::text("user_id", &self.user_id, 128)?;
        self.items = merged(self.items, currency)?;
        check_payment_method(&self.payment_method)?;
        self.email.iter().try_for_each(|email| check_email(email))?;
        self.hub_id.iter().try_for_each(|id| check::id("hub_id", id))?;
        self.hub_id.take_if(|id| id == DEFAULT_HUB);
        // A form whose coupon field was left empty.
        self.coupon_code.take_if(|code| code.trim().is_empty());
        self.coupon_code.iter().try_for_each(|code| check::text("coupon_code", code.trim(), check::LONGEST_ID))?;
        self.coupon_code = self.coupon_code.map(|code| code.trim().into());
        if let Some(delivery) = &self.delivery {
            check::paragraph("delivery.address", &delivery.address, 1000)?;
            delivery.slot_id.iter().try_for_each(|id| check::id("delivery.slot_id", id))?;
            delivery.recipient.iter().try_for_each(|name| check::text("delivery.recipient", name, 200))?;
            delivery.phone.iter().try_for_each(|phone| check::text("delivery.phone", phone, 40))?;
            delivery.instructions.iter().try_for_each(|text| check::paragraph("delivery.instructions", text, 1000))?;
        }
        check::require("expires_in", self.expires_in != Some(0), "must be at least 1 second")?;
        self.metadata.iter_mut().try_for_each(check_metadata)?;
        Ok(self)
    }

    /// The same for two checked requests that mean the same, however they were spaced or ordered as JSON.
    pub fn fingerprint(&self) -> Uuid {
        let digest = Sha256::digest(serde_json::to_vec(self).expect("a request is plain data"));
        Uuid::from_bytes(std::array::from_fn(|index| digest[index]))
    }

    pub(super) fn order(&self, order_id: OrderId, policy: &Policy, now: Time) -> Order {
        let request = self.clone();
        let life =
            request.expires_in.map_or(policy.timeout, |secs| policy.timeout.min(Duration::from_secs(secs.into())));
        let line = |Item { product_id, quantity, price_cents }| Line {
            product_id: product_id.into(),
            quantity,
            price_cents,
            ..Line::default()
        };
        let delivery = |DeliveryRequest { address, slot_id, recipient, phone, instructions }| Delivery {
            address,
            slot_id,
            recipient,
            phone,
            instructions,
            window: None,
        };
        Order {
            order_id,
            user_id: request.user_id,
            status: Status::Created,
            currency: policy.currency,
            hub_id: request.hub_id.unwrap_or_else(|| DEFAULT_HUB.into()),
            items: request.items.into_iter().map(line).collect(),
            subtotal_cents: None,
            discount_cents: None,
            delivery_cents: None,
            total_cents: None,
            payment_method: request.payment_method,
            email: request.email,
            locale: request.locale,
            coupon_code: request.coupon_code,
            delivery: request.delivery.map(delivery),
            metadata: request.metadata,
            cancel_reason: None,
            cancel_detail: None,
            next_action: None,
            missing_cents: Cents::ZERO,
            created_at: now,
            expires_at: now + life,
            paid_at: None,
            fulfilled_at: None,
            cancelled_at: None,
        }
    }
}

fn merged(items: Vec<Item>, currency: Currency) -> Result<Vec<Item>, Problem> {
    check::require(
        "items",
        (1..=MOST_LINES).contains(&items.len()),
        format_args!("must have 1 to {MOST_LINES} lines"),
    )?;
    let mut lines: Vec<Item> = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        check::id(format_args!("items[{index}].product_id"), &item.product_id)?;
        check::range(format_args!("items[{index}].quantity"), item.quantity, 1..=MOST_UNITS)?;
        check::amount(format_args!("items[{index}].price_cents"), item.price_cents.unwrap_or_default(), currency)?;
        let Some(line) = lines.iter_mut().find(|line| line.product_id == item.product_id) else {
            lines.push(item);
            continue;
        };
        let agrees = line.price_cents.zip(item.price_cents).is_none_or(|(first, second)| first == second);
        check::require(
            format_args!("items[{index}].price_cents"),
            agrees,
            "differs from an earlier line of this product",
        )?;
        (line.quantity, line.price_cents) = (line.quantity + item.quantity, line.price_cents.or(item.price_cents));
        let too_many = format_args!("makes over {MOST_UNITS} units of one product");
        check::require(format_args!("items[{index}].quantity"), line.quantity <= MOST_UNITS, too_many)?;
    }
    Ok(lines)
}

fn check_payment_method(method: &str) -> Result<(), Problem> {
    const FIELD: &str = "payment_method";
    let never = "looks like a card number. Send the PaymentMethod id from Stripe.js; kasir never takes card data";
    check::require(FIELD, !looks_like_card_number(method), never)?;
    let is_token =
        |id: &str| (1..=250).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let is_known = matches!(method, "qris" | "gopay") || method.strip_prefix("pm_").is_some_and(is_token);
    check::require(FIELD, is_known, "must be a Stripe PaymentMethod id (pm_...), qris or gopay")
}

/// Whether some run of digits and separators has a card number's length.
fn looks_like_card_number(text: &str) -> bool {
    text.split(char::is_alphabetic).any(|run| (13..=19).contains(&run.chars().filter(char::is_ascii_digit).count()))
}

fn check_email(email: &str) -> Result<(), Problem> {
    check::text("email", email, 254)?;
    let is_plain = |part: &str| {
        !part.split('.').any(str::is_empty)
            && !part.contains(|c: char| c.is_whitespace() || "@<>()[],;:\"\\".contains(c))
    };
    let is_address = email.split_once('@').is_some_and(|(user, domain)| is_plain(user) && is_plain(domain));
    check::require("email", is_address, "must be one plain address, such as ani@example.com")
}

fn check_metadata(metadata: &mut Metadata) -> Result<(), Problem> {
    fn walk(value: &Value, depth: usize) -> Result<(), Problem> {
        let storable = |text: &str| check::require("metadata", !text.contains('\0'), "must not have a NUL character");
        let fits = depth < DEEPEST_METADATA || !(value.is_array() || value.is_object());
        check::require("metadata", fits, format_args!("must nest at most {DEEPEST_METADATA} deep"))?;
        match value {
            Value::String(text) => storable(text),
            Value::Array(values) => values.iter().try_for_each(|value| walk(value, depth + 1)),
            Value::Object(map) => map.iter().try_for_each(|(key, value)| storable(key).and(walk(value, depth + 1))),
            Value::Null | Value::Bool(_) | Value::Number(_) => Ok(()),
        }
    }
    let mut whole = Value::Object(std::mem::take(metadata));
    whole.sort_all_objects();
    walk(&whole, 0)?;
    let fits = whole.to_string().len() <= LARGEST_METADATA;
    *metadata = whole.as_object_mut().map(std::mem::take).unwrap_or_default();
    check::require("metadata", fits, format_args!("must be at most {LARGEST_METADATA} bytes as JSON"))
}

/// How many units of each of the order's lines were found. A product that the list leaves out was not.
pub fn found(order: &Order, picked: Option<&[Pick]>) -> Result<Vec<u32>, Problem> {
    let Some(picked) = picked else { return Ok(order.items.iter().map(|line| line.quantity).collect()) };
    let positions: HashMap<&str, usize> = order.items.iter().map(|line| &*line.product_id).zip(0..).collect();
    let mut found = vec![0_u32; order.items.len()];
    for (index, pick) in picked.iter().enumerate() {
        let position = positions.get(&*pick.product_id);
        let position =
            *position.ok_or_else(|| Problem::invalid(format!("items[{index}].product_id"), "is not in the order"))?;
        let ordered = order.items[position].quantity;
        found[position] = found[position].saturating_add(pick.quantity);
        let too_many = format_args!("is more than the {ordered} ordered");
        check::require(format_args!("items[{index}].quantity"), found[position] <= ordered, too_many)?;
    }
    Ok(found)
}
