//! What an e-mail adds to the summary, ready for a template to lay out.

use serde::Serialize;
use shared_events::{Cents, Line, LineFault, Locale, Order};

use super::{money, reference};
use crate::rules::Kind;

#[derive(Serialize)]
pub struct Details<'a> {
    reference: String,
    /// A sentence for each line that could not be had.
    problems: Vec<String>,
    items: Vec<Item<'a>>,
    /// Empty if the order never had a total.
    sums: Vec<Sum>,
    /// None if nothing is to be delivered.
    address: Option<&'a str>,
    words: Words,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    quantity: u32,
    amount: Option<String>,
}

#[derive(Serialize)]
struct Sum {
    label: String,
    amount: String,
}

#[derive(Serialize)]
struct Words {
    greeting: String,
    order: String,
    deliver_to: String,
    sandbox: String,
}

impl<'a> Details<'a> {
    pub fn new(kind: Kind, order: &'a Order, locale: Locale) -> Self {
        let faults = order.cancel_detail.as_ref().map_or(&[][..], |detail| &detail.lines);
        let item = |line: &'a Line| {
            let name_in_fault = || faults.iter().find(|fault| fault.product_id == line.product_id)?.name.as_deref();
            let amount = line.amount().ok().filter(|_| order.was_confirmed());
            Item {
                name: line.name.as_deref().or_else(name_in_fault).unwrap_or(&line.product_id),
                quantity: line.quantity,
                amount: amount.map(|amount| money(amount, order.currency, locale)),
            }
        };
        Self {
            reference: reference(order),
            problems: faults.iter().map(|fault| problem(fault, order, locale)).collect(),
            items: order.items.iter().map(item).collect(),
            sums: sums(kind, order, locale),
            address: order.delivery.as_ref().filter(|_| kind != Kind::Cancelled).map(|delivery| &*delivery.address),
            words: Words {
                greeting: say!(locale, "Hello,", "Halo,"),
                order: say!(locale, "Order", "Pesanan"),
                deliver_to: say!(locale, "Delivery address", "Alamat pengiriman"),
                sandbox: say!(
                    locale,
                    "This is a test order. No real money was involved.",
                    "Ini pesanan uji coba, tanpa uang sungguhan.",
                ),
            },
        }
    }
}

fn problem(fault: &LineFault, order: &Order, locale: Locale) -> String {
    let name = fault.name.as_ref().unwrap_or(&fault.product_id);
    let price = fault.price_cents.map(|price| money(price, order.currency, locale));
    match (&*fault.code, fault.available, price) {
        ("out_of_stock", Some(0), _) => say!(locale, "{name}: sold out", "{name}: stok habis"),
        ("out_of_stock", Some(left), _) => say!(locale, "{name}: only {left} left", "{name}: tersisa {left}"),
        ("over_limit", Some(most), _) => {
            say!(locale, "{name}: at most {most} per order", "{name}: maksimal {most} per pesanan")
        }
        ("price_changed", _, Some(price)) => say!(locale, "{name}: now {price}", "{name}: sekarang {price}"),
        _ => say!(locale, "{name}: not available", "{name}: tidak tersedia"),
    }
}

fn sums(kind: Kind, order: &Order, locale: Locale) -> Vec<Sum> {
    let discount = order.discount_cents.filter(|discount| !discount.is_zero());
    let fee = order.delivery.as_ref().and(order.delivery_cents);
    let refund = Some(order.missing_cents).filter(|refund| kind == Kind::Missing && !refund.is_zero());
    let sum = |label, sign: &str, amount: Option<Cents>| {
        amount.map(|amount| Sum { label, amount: [sign, &money(amount, order.currency, locale)].concat() })
    };
    let sums = [
        sum(say!(locale, "Subtotal", "Subtotal"), "", discount.or(fee).and(order.subtotal_cents)),
        sum(say!(locale, "Discount", "Diskon"), "-", discount),
        sum(say!(locale, "Delivery", "Ongkos kirim"), "", fee),
        sum(say!(locale, "Total", "Total"), "", order.total_cents),
        sum(say!(locale, "Refund", "Pengembalian dana"), "", refund),
    ];
    sums.into_iter().flatten().collect()
}
