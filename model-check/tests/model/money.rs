//! Whatever the basket, the coupon and the currency, every amount sums, from the catalogue to the last refund.

use std::collections::VecDeque;

use model_check::gateway::{GOOD_CARD, Gateway};
use model_check::shop::{self, START, Shop};
use order_svc::rules::{CheckoutRequest, Command as Request, Item, Pick};
use payment_svc::rules::{Command, RefundStage};
use proptest::prelude::*;
use shared_events::{
    Cents, CouponTerms, Currency, DEFAULT_HUB, DeliveryTerms, Envelope, Event, HeldStock, Line, Order, OrderId,
    Percent, Status, TraceParent,
};
use svc_runtime::{Input, Rules};

use crate::store::{Store, cases};

type Orders = order_svc::rules::Policy;
type Payments = payment_svc::rules::Policy;

#[derive(Clone, Debug)]
struct Sale {
    currency: Currency,
    /// Each line's price, how many were ordered, and how many are then found.
    lines: Vec<(Cents, u32, u32)>,
    coupon: CouponTerms,
    fee: Cents,
}

fn amounts(step: Cents) -> impl Strategy<Value = Cents> {
    prop_oneof![0..4_i64, 0..10_000_i64, 0..=Cents::MAX_PRICE.0 / step.0].prop_map(move |steps| Cents(steps * step.0))
}

fn sales() -> impl Strategy<Value = Sale> {
    proptest::sample::select(&["IDR", "USD", "JPY", "KWD", "MGA"][..]).prop_flat_map(|code| {
        use proptest::option::of;
        let currency: Currency = code.parse().unwrap();
        let amount = move || amounts(currency.chargeable_step());
        let counts = prop_oneof![1..4_u32, 1..=10_000_u32]
            .prop_flat_map(|ordered| (Just(ordered), prop_oneof![Just(0), Just(ordered), 0..=ordered]));
        let line = (amount(), counts).prop_map(|(price, (ordered, found))| (price, ordered, found));
        let coupon = (of(1..=Percent::WHOLE), amount(), of(amount())).prop_map(|(points, off, cap)| CouponTerms {
            percent_off: points.and_then(Percent::from_basis_points),
            amount_off_cents: points.is_none().then_some(off),
            max_discount_cents: cap,
            ..CouponTerms::default()
        });
        let lines = proptest::collection::vec(line, 1..8);
        (lines, coupon, amount()).prop_map(move |(lines, coupon, fee)| Sale { currency, lines, coupon, fee })
    })
}

/// order-svc and payment-svc, with a gateway that works.
struct Till {
    id: OrderId,
    orders: (Orders, Store<Orders>),
    payments: (Payments, Store<Payments>),
    gateway: Gateway,
    unheard: VecDeque<Envelope>,
}

impl Till {
    fn paid(sale: &Sale) -> Self {
        let (shop, id) = (Shop::default(), shop::order_id(0));
        let mut till = Self {
            id,
            orders: (Orders { currency: sale.currency, ..shop.order.real }, Store::new(Default::default())),
            payments: (shop.payment.real, Store::new(())),
            gateway: Gateway::default(),
            unheard: VecDeque::new(),
        };
        let item = |(index, &(price, quantity, _)): (usize, &(Cents, u32, u32))| Item {
            product_id: index.to_string(),
            quantity,
            price_cents: Some(price),
        };
        let items = sale.lines.iter().enumerate().map(item).collect();
        till.order_takes(Input::Command(shop::checkout(id, CheckoutRequest { items, ..shop::basket(id, GOOD_CARD) })));
        for event in [
            Event::StockReserved(HeldStock { hub_id: DEFAULT_HUB.into(), items: till.order().items.clone() }),
            Event::CouponReserved(sale.coupon.clone()),
            Event::DeliveryReserved(DeliveryTerms { fee_cents: sale.fee, slot_id: None, window: None }),
        ] {
            let (source, traceparent) = (event.kind().source().into(), TraceParent::of(id));
            let (order_id, id, time) = (id, id.event_id(event.kind().source(), 1), START);
            let held = Envelope { id, source, order_id, time, version: 1, causation_id: None, traceparent, event };
            till.unheard.push_back(held);
        }
        till.settle();
        assert_eq!(till.order().status, Status::Paid);
        till
    }

    fn order(&self) -> &Order {
        &self.orders.1.state(self.id).order
    }

    fn charged(&self) -> i64 {
        self.gateway.takings().map(|amount| amount.0).sum()
    }

    fn fulfil(&mut self, sale: &Sale) {
        let pick =
            |(index, line): (usize, &(Cents, u32, u32))| Pick { product_id: index.to_string(), quantity: line.2 };
        let picked = Some(sale.lines.iter().enumerate().map(pick).collect());
        self.order_takes(Input::Command(Request::Fulfil { picked, at: START }));
        self.settle();
    }

    /// Returns what the rules granted.
    fn operator_refunds(&mut self, key: usize, percent: i64) -> i64 {
        let amount = Cents(self.charged()).share(percent, 100, self.order().currency.chargeable_step()).unwrap();
        let before = self.gateway.refunded();
        if !amount.is_zero() {
            self.payment_takes(Input::Command(Command::Refund { key: key.to_string(), amount, reason: "why".into() }));
        }
        let granted = if amount.0 <= self.charged() - before { amount.0 } else { 0 };
        assert_eq!(self.gateway.refunded(), before + granted);
        granted
    }

    fn order_takes(&mut self, input: Input<Request>) {
        let output = self.orders.1.commit(&self.orders.0, START, [vec![(self.id, input)]]);
        assert!(output.replies[0].is_some(), "order-svc parked an input");
        self.unheard.extend(output.events);
    }

    fn payment_takes(&mut self, input: Input<Command>) {
        let output = self.payments.1.commit(&self.payments.0, START, [vec![(self.id, input)]]);
        assert!(output.replies[0].is_some() && output.attention.is_empty(), "payment-svc needs a person");
        self.unheard.extend(output.events);
        for (_, job) in output.jobs {
            let outcome = self.gateway.perform(&job);
            self.payment_takes(Input::Command(Command::Result { ticket: job.ticket, call: job.call, outcome }));
        }
    }

    fn settle(&mut self) {
        while let Some(heard) = self.unheard.pop_front() {
            if Orders::hears(heard.event.kind()) {
                self.order_takes(Input::Event(heard));
            } else if Payments::hears(heard.event.kind()) && Payments::concerns(&heard.event) {
                self.payment_takes(Input::Event(heard));
            }
        }
    }
}

fn wide(amount: Option<Cents>) -> i128 {
    amount.unwrap().0.into()
}

fn paid_for(line: &Line) -> i128 {
    wide(line.price_cents) * i128::from(line.quantity) - i128::from(line.discount_cents.0)
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn the_lines_and_the_fee_sum_to_what_is_charged(sale in sales()) {
        let till = Till::paid(&sale);
        let (order, step) = (till.order(), i128::from(sale.currency.chargeable_step().0));
        let goods: i128 = sale.lines.iter().map(|line| i128::from(line.0.0) * i128::from(line.1)).sum();
        let offered = match sale.coupon.percent_off {
            Some(percent) => goods * i128::from(percent.basis_points()) / 10_000,
            None => wide(sale.coupon.amount_off_cents),
        };
        let off = offered.min(sale.coupon.max_discount_cents.map_or(goods, |cap| cap.0.into())).min(goods) / step * step;

        prop_assert_eq!((wide(order.subtotal_cents), wide(order.discount_cents)), (goods, off));
        prop_assert_eq!(order.items.iter().map(paid_for).sum::<i128>(), goods - off);
        prop_assert!(order.items.iter().all(|line| paid_for(line) >= 0 && line.discount_cents >= Cents::ZERO));
        prop_assert_eq!(wide(order.total_cents), goods - off + i128::from(sale.fee.0));
        prop_assert_eq!(Some(Cents(till.charged())), order.total_cents);
    }

    #[test]
    fn missing_items_are_refunded_what_was_paid_for_them(sale in sales()) {
        let mut till = Till::paid(&sale);
        till.fulfil(&sale);
        let (order, refunded) = (till.order(), i128::from(till.gateway.refunded()));
        let share = |line: &Line| paid_for(line) * i128::from(line.quantity - line.picked.unwrap()) / i128::from(line.quantity);
        let exact: i128 = order.items.iter().map(share).sum();
        let rounding = i128::from(sale.currency.chargeable_step().0 - 1) * order.items.len() as i128;

        prop_assert_eq!(refunded, order.missing_cents.0.into());
        prop_assert!((exact - rounding..=exact).contains(&refunded), "{refunded} of {exact}");
        if sale.lines.iter().all(|line| line.2 == 0) {
            prop_assert_eq!(till.charged() - till.gateway.refunded(), sale.fee.0);
        }
    }

    #[test]
    fn refunds_sum_to_what_is_owed_and_never_exceed_the_charge(
        sale in sales(),
        percents in proptest::collection::vec(1..=100_i64, 0..4),
        is_cancelled: bool,
    ) {
        let mut till = Till::paid(&sale);
        let granted: i64 = percents.iter().enumerate().map(|(key, percent)| till.operator_refunds(key, *percent)).sum();
        if is_cancelled {
            till.order_takes(Input::Command(Request::Cancel { is_admin: true, reason: None }));
            till.settle();
        } else {
            till.fulfil(&sale);
        }
        let owed = if is_cancelled { till.charged() } else { till.charged().min(granted + till.order().missing_cents.0) };
        let payment = till.payments.1.state(till.id);

        prop_assert_eq!((till.gateway.refunded(), payment.returned().0), (owed, owed));
        prop_assert!(payment.refunds.iter().all(|refund| refund.stage == RefundStage::Succeeded));
    }
}
