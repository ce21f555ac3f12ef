//! What each of Midtrans's calls does.

use iso_currency::Currency;
use uuid::Uuid;

use super::{
    objects::{self, error, http_error},
    params::RefundBody,
};
use crate::{
    call::{Answer, Call, Outcome, Reply, Trouble},
    faults::{Fault, Operation},
    ledger::Books,
    payment::{Gateway, Method, Millis, Payment, Status},
};

/// The length of the shop's order id, with which an `order_id` starts.
const ORDER_LENGTH: usize = 36;

pub struct Request {
    pub action: Action,
    /// Status answers are signed.
    pub server_key: String,
}

/// The strings are an `order_id` or a `transaction_id`.
pub enum Action {
    Charge(Charge),
    Status(String),
    Cancel(String),
    Expire(String),
    Refund(String, RefundBody),
}

pub struct Charge {
    pub order_id: String,
    pub amount: u64,
    pub method: Method,
    pub starts: Option<Millis>,
    pub lifetime: Millis,
}

impl Call for Request {
    const KEEPS_FAILURES: bool = false;

    fn operation(&self) -> Operation {
        match self.action {
            Action::Charge(_) => Operation::Confirm,
            Action::Status(_) => Operation::Retrieve,
            Action::Cancel(_) | Action::Expire(_) => Operation::Cancel,
            Action::Refund(..) => Operation::Refund,
        }
    }

    fn order<'a>(&'a self, books: &'a Books) -> Option<&'a str> {
        let (Action::Charge(Charge { order_id: id, .. })
        | Action::Status(id)
        | Action::Cancel(id)
        | Action::Expire(id)
        | Action::Refund(id, _)) = &self.action;
        Some(find(books, id).map_or(split(id).0, |payment| &payment.order))
    }

    fn decide(&self, books: &Books, fault: Option<Fault>, now: Millis) -> Result<Outcome, Reply> {
        let known = |id| find(books, id).ok_or_else(|| error(404, "Transaction doesn't exist."));
        let refuse = fault == Some(Fault::Refuse);
        match &self.action {
            Action::Cancel(id) => end(known(id)?, Status::Cancelled, refuse, now),
            Action::Expire(id) => end(known(id)?, Status::Abandoned, refuse, now),
            Action::Refund(id, body) => refund(known(id)?, body, fault, now),
            _ if refuse => Err(objects::invalid("the sandbox was told to refuse this request")),
            Action::Charge(new) => charge(books, new, fault, now),
            Action::Status(id) => Ok(objects::status(known(id)?, &self.server_key).into()),
        }
    }

    fn render(answer: Answer, books: &Books) -> Reply {
        let payment = |index: u32| &books.payments[index as usize];
        match answer {
            Answer::Attempt(index, state) => objects::charged(&payment(index).rewound(state.status)),
            Answer::Payment(index, _) => objects::ended(payment(index)),
            Answer::Refund { index, number, .. } => objects::refunded(payment(index), number),
            Answer::Verbatim(reply) => *reply,
        }
    }

    fn trouble(trouble: Trouble) -> Reply {
        match trouble {
            Trouble::Internal => http_error(500, "Our system is recovering from unexpected issues."),
            Trouble::Unavailable => http_error(503, "The service is temporarily unavailable."),
            Trouble::RateLimited => http_error(429, "API rate limit exceeded."),
            Trouble::KeyRunning | Trouble::KeyReused => http_error(202, "A request with this key is in progress."),
        }
    }
}

fn split(order_id: &str) -> (&str, &str) {
    order_id.split_at_checked(ORDER_LENGTH).unwrap_or((order_id, ""))
}

fn newest<'a>(books: &'a Books, order_id: &str) -> Option<&'a Payment> {
    let (order, rest) = split(order_id);
    books.of_order(order).find(|payment| payment.gateway == Gateway::Midtrans && *payment.label == *rest)
}

fn find<'a>(books: &'a Books, id: &str) -> Option<&'a Payment> {
    newest(books, id).or_else(|| {
        let (nonce, index) = Uuid::try_parse(id).ok()?.as_u64_pair();
        books.find(Gateway::Midtrans, index, nonce)
    })
}

fn charge(books: &Books, new: &Charge, fault: Option<Fault>, now: Millis) -> Result<Outcome, Reply> {
    if newest(books, &new.order_id).is_some_and(|last| last.is_payable() || last.state.status == Status::Paid) {
        return Err(error(406, "Duplicate order ID. Order ID has already been utilized previously."));
    }
    let (order, rest) = split(&new.order_id);
    let mut payment = books.draft(Gateway::Midtrans, order, new.amount, Currency::IDR, now);
    payment.label = rest.into();
    payment.expires = Some(new.starts.unwrap_or(now) + new.lifetime);
    payment.state.method = Some(new.method);
    let status = if fault == Some(Fault::Decline) { Status::Declined } else { Status::AwaitingShopper };
    Ok(Outcome::changed(Answer::Attempt, payment.moved_to(status, now)))
}

fn unchangeable() -> Reply {
    error(412, "Merchant cannot modify the status of the transaction")
}

fn end(payment: &Payment, status: Status, refuse: bool, now: Millis) -> Result<Outcome, Reply> {
    if refuse || !payment.is_payable() {
        return Err(unchangeable());
    }
    Ok(Outcome::changed(Answer::Payment, payment.moved_to(status, now)))
}

fn refund(payment: &Payment, body: &RefundBody, fault: Option<Fault>, now: Millis) -> Result<Outcome, Reply> {
    let amount = body.amount.unwrap_or(payment.amount);
    let key = body.refund_key.clone().unwrap_or_else(|| Uuid::new_v4().to_string().into());
    if payment.refunds.iter().any(|refund| refund.label == key) {
        Err(error(406, "Duplicate refund ID"))
    } else if payment.state.status != Status::Paid || payment.refundable() == 0 {
        Err(unchangeable())
    } else if !(1..=payment.refundable()).contains(&amount) {
        Err(error(414, "Refund request is rejected due to invalid amount"))
    } else if payment.state.method == Some(Method::Qris) && amount != payment.amount {
        Err(error(412, "This transaction cannot be refunded in part"))
    } else if fault == Some(Fault::Refuse) {
        Err(error(414, "Refund request is rejected due to insufficient funds"))
    } else {
        Ok(Outcome::refunded(payment.with_refund(amount, key, body.reason.clone(), now), fault))
    }
}
