//! Made-up orders, on which a shop's templates are tried at start.

use shared_events::{
    CancelDetail, CancelReason, Cents, Currency, DEFAULT_HUB, Delivery, Line, LineFault, Order, OrderId, Status, Time,
};
use uuid::uuid;

/// Paid, with a discount and delivery.
pub fn paid() -> Order {
    let line = |product_id: &str, name: &str, quantity, price, discount| Line {
        product_id: product_id.into(),
        quantity,
        name: Some(name.into()),
        price_cents: Some(Cents(price)),
        discount_cents: Cents(discount),
        picked: None,
    };
    let address = "Jl. Contoh 1, Jakarta".into();
    Order {
        order_id: OrderId(uuid!("01940000-0000-7000-8000-00009f3c2a1b")),
        user_id: "u17".into(),
        status: Status::Paid,
        currency: Currency::IDR,
        hub_id: DEFAULT_HUB.into(),
        items: vec![line("milk", "Milk", 2, 1_850_000, 370_000), line("rice", "Rice", 1, 7_000_000, 700_000)],
        subtotal_cents: Some(Cents(10_700_000)),
        discount_cents: Some(Cents(1_070_000)),
        delivery_cents: Some(Cents(500_000)),
        total_cents: Some(Cents(10_130_000)),
        payment_method: "qris".into(),
        email: Some("ani@example.com".into()),
        locale: None,
        coupon_code: Some("HEMAT10".into()),
        delivery: Some(Delivery {
            address,
            slot_id: None,
            recipient: None,
            phone: None,
            instructions: None,
            window: None,
        }),
        metadata: None,
        cancel_reason: None,
        cancel_detail: None,
        next_action: None,
        missing_cents: Cents::ZERO,
        created_at: Time::UNIX_EPOCH,
        expires_at: Time::UNIX_EPOCH,
        paid_at: Some(Time::UNIX_EPOCH),
        fulfilled_at: None,
        cancelled_at: None,
    }
}

/// Picked with one unit missing.
pub fn short() -> Order {
    let mut order = Order { missing_cents: Cents(1_665_000), fulfilled_at: Some(Time::UNIX_EPOCH), ..paid() };
    order.items.iter_mut().for_each(|line| line.picked = Some(1));
    order
}

/// Cancelled by an operator after it was paid.
pub fn refunded() -> Order {
    Order {
        status: Status::Cancelled,
        cancel_reason: Some(CancelReason::Requested),
        cancel_detail: Some(CancelDetail::new("operator", "the hub is closed")),
        cancelled_at: Some(Time::UNIX_EPOCH),
        ..paid()
    }
}

/// Cancelled before it had names, prices or a total.
pub fn sold_out() -> Order {
    let fault = LineFault {
        product_id: "milk".into(),
        name: Some("Milk".into()),
        code: "out_of_stock".into(),
        requested: 2,
        available: Some(1),
        short_by: Some(1),
        price_cents: None,
    };
    Order {
        items: vec![Line { product_id: "milk".into(), quantity: 2, ..Line::default() }],
        subtotal_cents: None,
        discount_cents: None,
        delivery_cents: None,
        total_cents: None,
        coupon_code: None,
        delivery: None,
        paid_at: None,
        cancel_reason: Some(CancelReason::OutOfStock),
        cancel_detail: Some(CancelDetail { lines: vec![fault], ..CancelDetail::new("out_of_stock", "2 wanted") }),
        ..refunded()
    }
}
