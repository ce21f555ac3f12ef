//! What an order may take from the shelves: every line, or none.

use std::collections::BTreeMap;

use shared_events::facts::HoldStage;
use shared_events::{
    CancelDetail, CancelReason, Cents, Empty, Event, HeldStock, Line, LineFault, Order, Refusal, Step, Time, source,
};
use smol_str::SmolStr;
use svc_runtime::hold::{Answer, Resource};
use svc_runtime::{Anomaly, Turn};

pub struct Stock;

/// By hub, then by product. A product that the catalogue does not know is absent.
pub type Shelves = BTreeMap<String, BTreeMap<SmolStr, Shelf>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shelf {
    pub listing: Listing,
    pub counts: Counts,
}

/// A product as one hub offers it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listing {
    pub name: SmolStr,
    pub price: Cents,
    pub active: bool,
    pub max_per_order: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counts {
    pub on_hand: i64,
    pub reserved: i64,
    pub committed: i64,
    /// How far below zero a count left [`Counts::available`].
    pub shortfall: i64,
}

impl Counts {
    pub fn available(&self) -> i64 {
        self.on_hand - self.reserved - self.committed
    }

    /// The counts after the shelf is found to hold this many. Holds stay, even if they now exceed it.
    pub fn recounted(self, on_hand: i64) -> Self {
        let counts = Self { on_hand, ..self };
        Self { shortfall: (-counts.available()).max(0), ..counts }
    }

    fn add(&mut self, stage: HoldStage, units: i64) {
        match stage {
            HoldStage::Reserved => self.reserved += units,
            HoldStage::Committed => self.committed += units,
            // What was missing goes too: it was not on the shelf. A count may have written it off already.
            HoldStage::Consumed => self.on_hand = (self.on_hand - units).max(0),
            HoldStage::Rejected | HoldStage::Released => {}
        }
    }
}

impl Resource for Stock {
    const SOURCE: &'static str = source::INVENTORY;
    const STEPS: [Step; 3] = [Step::ReserveStock, Step::CommitStock, Step::DeductStock];

    type Terms = HeldStock;
    type Pool = Shelves;

    fn concerns(_: &Order) -> bool {
        true
    }

    fn reserve(shelves: &mut Shelves, order: &Order, _: Time) -> Result<HeldStock, Refusal> {
        let hub = shelves.entry(order.hub_id.clone()).or_default();
        let faults: Vec<_> = order.items.iter().filter_map(|line| fault(line, hub.get(&*line.product_id))).collect();
        if !faults.is_empty() {
            return Err(refusal(faults));
        }
        // order-svc has merged lines of the same product, so checking each alone was enough.
        let take = |line: &Line| {
            let Shelf { listing, counts } = hub.get_mut(&*line.product_id)?;
            counts.add(HoldStage::Reserved, line.quantity.into());
            Some(Line { name: Some(listing.name.clone()), price_cents: Some(listing.price), ..line.clone() })
        };
        Ok(HeldStock { hub_id: order.hub_id.clone(), items: order.items.iter().filter_map(take).collect() })
    }

    fn shift(
        shelves: &mut Shelves,
        _: &Order,
        held: &HeldStock,
        from: HoldStage,
        to: HoldStage,
    ) -> Result<(), Anomaly> {
        for line in &held.items {
            let shelf = shelves.get_mut(&held.hub_id).and_then(|hub| hub.get_mut(&*line.product_id));
            let broken = || Anomaly::new("stock_mismatch", format!("the stock of {} lacks this hold", line.product_id));
            let counts = &mut shelf.ok_or_else(broken)?.counts;
            counts.add(from, -i64::from(line.quantity));
            counts.add(to, line.quantity.into());
            counts.shortfall = counts.shortfall.min((-counts.available()).max(0));
            if counts.reserved < 0 || counts.committed < 0 {
                return Err(broken());
            }
        }
        Ok(())
    }

    fn announce(answer: Answer<HeldStock>, _: &Order, turn: &mut Turn<!>) {
        turn.answer(match answer {
            Answer::Reserved(held) => Event::StockReserved(held.clone()),
            Answer::Rejected(refusal) => Event::StockRejected(refusal.clone()),
            Answer::Committed(_) => Event::StockCommitted(Empty {}),
            Answer::Consumed => Event::StockDeducted(Empty {}),
            Answer::Released => Event::StockReleased(Empty {}),
        });
    }
}

/// In order of precedence: the first that any line has is the order's `cancel_reason`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Unknown,
    Delisted,
    OutOfStock { available: u32 },
    OverLimit { limit: u32 },
    PriceChanged { price: Cents },
}

fn fault(line: &Line, shelf: Option<&Shelf>) -> Option<(Fault, LineFault)> {
    let fault = match shelf {
        None => Fault::Unknown,
        Some(Shelf { listing, counts }) => {
            let available = u32::try_from(counts.available().max(0)).unwrap_or(u32::MAX);
            match listing.max_per_order {
                _ if !listing.active => Fault::Delisted,
                Some(limit) if line.quantity > limit && limit <= available => Fault::OverLimit { limit },
                _ if line.quantity > available => Fault::OutOfStock { available },
                _ if line.price_cents.is_some_and(|seen| seen != listing.price) => {
                    Fault::PriceChanged { price: listing.price }
                }
                _ => return None,
            }
        }
    };
    let (code, available, price_cents) = match fault {
        Fault::Unknown => ("unknown_product", None, None),
        Fault::Delisted => ("delisted", None, None),
        Fault::OutOfStock { available } => ("out_of_stock", Some(available), None),
        Fault::OverLimit { limit } => ("over_limit", Some(limit), None),
        Fault::PriceChanged { price } => ("price_changed", None, Some(price)),
    };
    let detail = LineFault {
        product_id: line.product_id.to_string(),
        name: shelf.map(|shelf| shelf.listing.name.to_string()),
        code: code.into(),
        requested: line.quantity,
        available,
        short_by: available.map(|available| line.quantity - available),
        price_cents,
    };
    Some((fault, detail))
}

fn refusal(faults: Vec<(Fault, LineFault)>) -> Refusal {
    let (fault, line) = faults.iter().min_by_key(|(fault, _)| *fault).expect("a refusal has a fault");
    let (product, wanted) = (line.name.as_ref().unwrap_or(&line.product_id), line.requested);
    let (reason, mut message) = match fault {
        Fault::Unknown => (CancelReason::UnknownProduct, format!("{product} is not in the catalogue")),
        Fault::Delisted => (CancelReason::UnknownProduct, format!("{product} is no longer sold")),
        Fault::OutOfStock { available } => {
            (CancelReason::OutOfStock, format!("{product}: {wanted} wanted, {available} available"))
        }
        Fault::OverLimit { limit } => {
            (CancelReason::OutOfStock, format!("{product}: {wanted} wanted, at most {limit} an order"))
        }
        Fault::PriceChanged { .. } => (CancelReason::PriceChanged, format!("the price of {product} has changed")),
    };
    if faults.len() > 1 {
        message += &format!(" (and {} more)", faults.len() - 1);
    }
    let detail = CancelDetail::new(&line.code, message);
    Refusal { reason, detail: CancelDetail { lines: faults.into_iter().map(|(_, line)| line).collect(), ..detail } }
}
