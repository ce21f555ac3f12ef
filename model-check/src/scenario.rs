//! The bounds of one search.

use shared_events::{Cents, EventType};

use crate::{Service, Sight};

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// One or two. There is one unit of stock, one use of the coupon and one place in the slot.
    pub orders: usize,
    /// What a checkout may pay with. [`crate::gateway`] lists them.
    pub methods: &'static [&'static str],
    /// The services whose events, to and from order-svc, are repeated, reordered and lost. The others hear, work and
    /// are heard at once.
    pub unreliable: &'static [Service],
    /// Whether order-svc hears at once that a hold is committed, consumed or released.
    pub prompt_endings: bool,
    /// How many [`crate::Fault`]s each order may meet in payment-svc, and again in notification-svc.
    pub faults: u8,
    pub deadline: bool,
    /// By the shop until it is paid, and by an operator after.
    pub cancels: bool,
    /// In full, or with a line missing.
    pub fulfilment: bool,
    /// An operator may refund one of these amounts.
    pub operator_refunds: &'static [Cents],
    /// What the search must come across, so that it cannot pass by reaching nothing.
    pub sights: &'static [Sight],
}

impl Scenario {
    pub(crate) fn is_reliable(&self, service: Service) -> bool {
        !self.unreliable.contains(&service)
    }

    /// Whether such an event between order-svc and this partner is heard at once.
    pub(crate) fn is_prompt(&self, kind: EventType, partner: Service) -> bool {
        use EventType::*;
        let is_ending = matches!(
            kind,
            StockCommitted
                | StockDeducted
                | StockReleased
                | CouponRedeemed
                | CouponReleased
                | DispatchRequested
                | DispatchCancelled
                | DeliveryReleased
        );
        (self.prompt_endings && is_ending) || self.is_reliable(partner)
    }
}
