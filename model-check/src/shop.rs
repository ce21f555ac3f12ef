//! The shop under test: its six services' rules, and the little that it has to sell.

use std::time::Duration;

use coupon_svc::rules::{Coupon, CouponBook, Coupons};
use inventory_svc::rules::{Counts, Listing, Shelf, Shelves, Stock};
use notification_svc::rules::PerChannel;
use order_svc::rules::{Checkout, CheckoutRequest, Command, DeliveryRequest, Item};
use shared_events::{
    Cents, CouponTerms, Currency, DEFAULT_HUB, EventType, GatewayName, Locale, OrderId, Percent, Step, Time, Window,
};
use shipping_svc::rules::{Deliveries, Slot, Timetable};
use svc_runtime::hold::Holds;
use svc_runtime::{Anomaly, Input, Rules, Turn};
use uuid::Uuid;

pub const START: Time = Time::UNIX_EPOCH;
/// So long that only the deadline's own move reaches it.
pub const ORDER_LIFE: Duration = Duration::from_hours(24);
const NEVER: Duration = Duration::from_hours(365 * 24);

pub const SCARCE: &str = "durian";
pub const PLENTIFUL: &str = "rice";
pub const COUPON: &str = "HEMAT10";
pub const SLOT: &str = "sat-18";
/// Rp10,000 and Rp5,000 of goods, less a tenth, and Rp2,000 for delivery.
pub const TOTAL: Cents = Cents(1_550_000);

pub type Decide<R> = fn(
    &R,
    &mut Option<<R as Rules>::State>,
    &mut <R as Rules>::Shared,
    &Input<<R as Rules>::Command>,
    &mut Turn<<R as Rules>::Job>,
) -> Result<<R as Rules>::Reply, Anomaly>;

/// A service's rules, called through a function that a test may replace to plant a bug around them.
pub struct Wrapped<R: Rules> {
    pub real: R,
    pub decide: Decide<R>,
}

impl<R: Rules> From<R> for Wrapped<R> {
    fn from(real: R) -> Self {
        Self { real, decide: R::decide }
    }
}

impl<R: Rules> Rules for Wrapped<R> {
    const SOURCE: &'static str = R::SOURCE;

    type State = R::State;
    type Shared = R::Shared;
    type Command = R::Command;
    type Reply = R::Reply;
    type Job = R::Job;

    fn hears(kind: EventType) -> bool {
        R::hears(kind)
    }

    fn step(kind: Option<EventType>) -> Step {
        R::step(kind)
    }

    fn decide(
        &self,
        state: &mut Option<R::State>,
        shared: &mut R::Shared,
        input: &Input<R::Command>,
        turn: &mut Turn<R::Job>,
    ) -> Result<R::Reply, Anomaly> {
        (self.decide)(&self.real, state, shared, input, turn)
    }
}

pub struct Shop {
    pub order: Wrapped<order_svc::rules::Policy>,
    pub inventory: Wrapped<Holds<Stock>>,
    pub coupon: Wrapped<Holds<Coupons>>,
    pub shipping: Wrapped<Holds<Deliveries>>,
    pub payment: Wrapped<payment_svc::rules::Policy>,
    pub notification: Wrapped<notification_svc::rules::Policy>,
}

impl Default for Shop {
    fn default() -> Self {
        let (timeout, alert_after) = (Duration::from_secs(10), NEVER);
        let gateways = vec![GatewayName::Stripe, GatewayName::Midtrans];
        let limits = PerChannel { email: Some(usize::MAX), webhook: None };
        Self {
            order: order_svc::rules::Policy { currency: Currency::IDR, timeout: ORDER_LIFE, alert_after }.into(),
            inventory: Holds(Stock).into(),
            coupon: Holds(Coupons).into(),
            shipping: Holds(Deliveries).into(),
            payment: payment_svc::rules::Policy { gateways, call_timeout: timeout, alert_after }.into(),
            notification: notification_svc::rules::Policy { locale: Locale::En, limits, timeout, alert_after }.into(),
        }
    }
}

pub fn order_id(number: usize) -> OrderId {
    OrderId(Uuid::from_u128(number as u128 + 1))
}

/// A basket with one of each product, the coupon and the slot.
pub fn basket(order_id: OrderId, method: &str) -> CheckoutRequest {
    let item = |product: &str| Item { product_id: product.into(), quantity: 1, price_cents: None };
    CheckoutRequest {
        user_id: order_id.to_string(),
        items: vec![item(SCARCE), item(PLENTIFUL)],
        payment_method: method.into(),
        email: Some("ani@example.com".into()),
        coupon_code: Some(COUPON.into()),
        delivery: Some(DeliveryRequest { slot_id: Some(SLOT.into()), ..DeliveryRequest::default() }),
        ..CheckoutRequest::default()
    }
}

pub fn checkout(key: impl ToString, request: CheckoutRequest) -> Command {
    let fingerprint = request.fingerprint();
    Command::Checkout(Box::new(Checkout { key: key.to_string(), fingerprint, request, trace: None }))
}

pub fn shelves(scarce_units: i64) -> Shelves {
    let shelf = |name: &str, price, on_hand| {
        let listing = Listing { name: name.into(), price: Cents(price), active: true, max_per_order: None };
        (name.into(), Shelf { listing, counts: Counts { on_hand, ..Counts::default() } })
    };
    [(DEFAULT_HUB.into(), [shelf(SCARCE, 1_000_000, scarce_units), shelf(PLENTIFUL, 500_000, 100)].into())].into()
}

pub fn coupons(uses: i32) -> CouponBook {
    let percent_off = Percent::from_basis_points(1000);
    let terms = CouponTerms { code: COUPON.into(), percent_off, ..CouponTerms::default() };
    [(COUPON.into(), Coupon { terms, max_uses: Some(uses), ..Coupon::default() })].into()
}

pub fn timetable(capacity: i32) -> Timetable {
    let (hub_id, later) = (DEFAULT_HUB.into(), START + NEVER);
    let window = Window { starts_at: later, ends_at: later };
    let slot = Slot { hub_id, window, cutoff_at: later, capacity, fee: Cents(200_000), booked: Default::default() };
    Timetable { slots: [(SLOT.into(), slot)].into(), ..Timetable::default() }
}
