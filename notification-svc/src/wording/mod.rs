//! Every sentence that a shopper reads, with its languages side by side. None shows a code or lays blame.

/// Formats the English or the Indonesian text.
macro_rules! say {
    ($locale:expr, $en:literal, $id:literal $(,)?) => {
        match $locale {
            Locale::En => format!($en),
            Locale::Id => format!($id),
        }
    };
}

mod details;
mod money;
#[cfg(test)]
mod tests;

use shared_events::{CancelReason, Cents, Locale, Order};

pub use self::details::Details;
pub use self::money::money;
use crate::rules::Kind;

/// The end of the order's id. Its start is a time, which many orders share.
fn reference(order: &Order) -> String {
    format!("{:08x}", order.order_id.0.as_u128() as u32)
}

pub fn subject(kind: Kind, order: &Order, locale: Locale) -> String {
    let number = reference(order);
    match kind {
        Kind::Paid => say!(locale, "Your order {number} is paid", "Pesanan {number} sudah dibayar"),
        Kind::Cancelled => say!(locale, "Your order {number} was cancelled", "Pesanan {number} dibatalkan"),
        Kind::Missing => say!(
            locale,
            "Some items in your order {number} were unavailable",
            "Ada barang yang tidak tersedia di pesanan {number}",
        ),
    }
}

/// What happened, and what it means for the shopper's money.
pub fn summary(kind: Kind, order: &Order, locale: Locale) -> String {
    match kind {
        Kind::Paid => thanks(order, locale),
        Kind::Cancelled => [why_cancelled(order, locale), money_after_cancelling(order, locale)].join(" "),
        Kind::Missing => [what_was_missing(order, locale), money_for_missing(order, locale)].join(" "),
    }
}

fn thanks(order: &Order, locale: Locale) -> String {
    match payable(order.total_cents, order, locale) {
        Some(total) => say!(
            locale,
            "Thank you. We have received your payment of {total}.",
            "Terima kasih. Pembayaran Anda sebesar {total} sudah kami terima.",
        ),
        None => say!(
            locale,
            "Thank you. We have your order, and there is nothing to pay.",
            "Terima kasih. Pesanan Anda sudah kami terima, dan tidak ada yang perlu dibayar.",
        ),
    }
}

/// The detail's message and the decline code are for the shop: they can hold an operator's note, or say "stolen card".
fn why_cancelled(order: &Order, locale: Locale) -> String {
    let code = order.cancel_detail.as_ref().map_or("", |detail| &detail.code);
    match (order.cancel_reason, code) {
        (Some(CancelReason::OutOfStock), "over_limit") => say!(
            locale,
            "We are sorry: your order was cancelled because one of its items has a limit per order.",
            "Mohon maaf, pesanan Anda dibatalkan karena ada barang yang jumlah pembeliannya dibatasi.",
        ),
        (Some(CancelReason::OutOfStock), _) => say!(
            locale,
            "We are sorry: your order was cancelled because we do not have enough in stock.",
            "Mohon maaf, pesanan Anda dibatalkan karena stok kami tidak mencukupi.",
        ),
        (Some(CancelReason::UnknownProduct), _) => say!(
            locale,
            "We are sorry: your order was cancelled because one of its items is not available.",
            "Mohon maaf, pesanan Anda dibatalkan karena ada barang yang tidak tersedia.",
        ),
        (Some(CancelReason::PriceChanged), _) => say!(
            locale,
            "We are sorry: your order was cancelled because a price changed while you were shopping.",
            "Mohon maaf, pesanan Anda dibatalkan karena ada harga yang berubah saat Anda berbelanja.",
        ),
        (Some(CancelReason::CouponRejected), "minimum_not_met") => say!(
            locale,
            "We are sorry: your order was cancelled because the coupon is for larger orders.",
            "Mohon maaf, pesanan Anda dibatalkan karena minimum belanja untuk kupon belum terpenuhi.",
        ),
        (Some(CancelReason::CouponRejected), _) => say!(
            locale,
            "We are sorry: your order was cancelled because the coupon could not be applied.",
            "Mohon maaf, pesanan Anda dibatalkan karena kupon tidak dapat digunakan.",
        ),
        (Some(CancelReason::DeliveryUnavailable), _) => say!(
            locale,
            "We are sorry: your order was cancelled because the chosen delivery is not available.",
            "Mohon maaf, pesanan Anda dibatalkan karena pengiriman yang dipilih tidak tersedia.",
        ),
        (Some(CancelReason::PaymentFailed), _) => say!(
            locale,
            "We are sorry: your order was cancelled because the payment did not go through.",
            "Mohon maaf, pesanan Anda dibatalkan karena pembayaran tidak berhasil.",
        ),
        (Some(CancelReason::Timeout), _) if order.was_confirmed() => say!(
            locale,
            "We are sorry: your order was cancelled because the payment was not confirmed in time.",
            "Mohon maaf, pesanan Anda dibatalkan karena pembayaran belum terkonfirmasi hingga batas waktu.",
        ),
        (Some(CancelReason::Timeout), _) => say!(
            locale,
            "We are sorry: your order was cancelled because we could not process it in time.",
            "Mohon maaf, pesanan Anda dibatalkan karena tidak dapat kami proses tepat waktu.",
        ),
        // The shopper may have asked for it, or the shop.
        (Some(CancelReason::Requested) | None, _) => {
            say!(locale, "Your order has been cancelled.", "Pesanan Anda telah dibatalkan.")
        }
    }
}

fn money_after_cancelling(order: &Order, locale: Locale) -> String {
    match (payable(order.total_cents, order, locale), order.paid_at) {
        (None, _) => say!(locale, "You have not been charged.", "Anda tidak dikenai biaya apa pun."),
        (Some(total), Some(_)) => say!(
            locale,
            "Your payment of {total} will be refunded in full.",
            "Pembayaran Anda sebesar {total} akan kami kembalikan seluruhnya.",
        ),
        // Payment was asked for, and money can still arrive after the cancellation.
        (Some(total), None) => say!(
            locale,
            "If you were charged {total} for it, you will be refunded in full.",
            "Jika dana Anda sebesar {total} sudah terpotong, dana tersebut akan kami kembalikan seluruhnya.",
        ),
    }
}

fn what_was_missing(order: &Order, locale: Locale) -> String {
    let missing = order.items.iter().filter_map(|line| {
        let units = line.quantity.checked_sub(line.picked?).filter(|units| *units > 0)?;
        Some(format!("{units} × {}", line.name.as_ref().unwrap_or(&line.product_id)))
    });
    let list = missing.collect::<Vec<_>>().join(", ");
    say!(
        locale,
        "We are sorry: these were unavailable when we packed your order: {list}.",
        "Mohon maaf, barang berikut tidak tersedia saat pesanan Anda kami siapkan: {list}.",
    )
}

fn money_for_missing(order: &Order, locale: Locale) -> String {
    match payable(Some(order.missing_cents), order, locale) {
        Some(amount) => say!(locale, "We will refund you {amount}.", "Dana sebesar {amount} akan kami kembalikan."),
        None => say!(locale, "You were not charged for them.", "Anda tidak dikenai biaya untuk barang tersebut."),
    }
}

/// None for no money at all.
fn payable(amount: Option<Cents>, order: &Order, locale: Locale) -> Option<String> {
    amount.filter(|amount| !amount.is_zero()).map(|amount| money(amount, order.currency, locale))
}
