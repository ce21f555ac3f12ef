//! What each of Stripe's calls does.

use std::ops::RangeInclusive;

use iso_currency::Currency;

use super::objects::{self, Error, Intent};
use crate::{
    call::{Answer, Call, Outcome, Reply, Trouble},
    faults::{Fault, Operation},
    ledger::Books,
    payment::{Change, Gateway, Method, Millis, Payment, State, Status},
};

pub enum Request {
    Create(NewIntent),
    Retrieve { id: String },
    Confirm { id: String, method: Option<Method> },
    Cancel { id: String },
    List { created: RangeInclusive<i64>, page: Page },
    Refund { id: String, amount: Option<u64>, reason: Option<Box<str>>, metadata: Box<str> },
    RetrieveRefund { id: String },
    ListRefunds { id: String, page: Page },
}

pub struct NewIntent {
    pub amount: u64,
    pub currency: Currency,
    pub method: Option<Method>,
    pub confirm: bool,
    pub order: String,
    pub metadata: Box<str>,
}

pub struct Page {
    pub limit: usize,
    pub after: Option<String>,
}

impl Call for Request {
    const KEEPS_FAILURES: bool = true;

    fn operation(&self) -> Operation {
        match self {
            Self::Create(NewIntent { confirm: false, .. }) => Operation::Create,
            Self::Create(_) | Self::Confirm { .. } => Operation::Confirm,
            Self::Retrieve { .. } | Self::List { .. } => Operation::Retrieve,
            Self::Cancel { .. } => Operation::Cancel,
            Self::Refund { .. } => Operation::Refund,
            Self::RetrieveRefund { .. } | Self::ListRefunds { .. } => Operation::ListRefunds,
        }
    }

    fn order<'a>(&'a self, books: &'a Books) -> Option<&'a str> {
        let payment = match self {
            Self::Create(new) => return Some(&new.order),
            Self::List { .. } => None,
            Self::RetrieveRefund { id } => find_refund(books, id).ok().map(|(payment, _)| payment),
            Self::Retrieve { id }
            | Self::Confirm { id, .. }
            | Self::Cancel { id }
            | Self::Refund { id, .. }
            | Self::ListRefunds { id, .. } => find_intent(books, id).ok(),
        };
        payment.map(|payment| &*payment.order)
    }

    fn decide(&self, books: &Books, fault: Option<Fault>, now: Millis) -> Result<Outcome, Reply> {
        let in_path = |id| find_intent(books, id).map_err(|error| error.param("intent").status(404));
        let in_param = |id| find_intent(books, id).map_err(|error| error.param("payment_intent"));
        let refuse = fault == Some(Fault::Refuse);
        Ok(match self {
            Self::Cancel { id } => cancel(in_path(id)?, refuse, now)?,
            Self::Refund { id, amount, reason, metadata } => {
                let payment = in_param(id)?;
                let amount = refund_amount(payment, *amount, refuse)?;
                Outcome::refunded(payment.with_refund(amount, metadata.clone(), reason.clone(), now), fault)
            }
            _ if refuse => return Err(Error::invalid("The sandbox was told to refuse this request.").into()),
            Self::Create(new) => create(books, new, fault, now)?,
            Self::Confirm { id, method } => confirm(in_path(id)?, *method, fault, now)?,
            Self::Retrieve { id } => {
                in_path(id).map(|found| Outcome::unchanged(Answer::Payment(found.index, found.state)))?
            }
            Self::List { created, page } => list_intents(books, created, page)?.into(),
            Self::RetrieveRefund { id } => {
                let (payment, number) = find_refund(books, id).map_err(|error| error.param("id").status(404))?;
                Reply::new(200, &objects::refund(payment, number, payment.refunds[number].status)).into()
            }
            Self::ListRefunds { id, page } => list_refunds(books, in_param(id)?, page)?.into(),
        })
    }

    fn render(answer: Answer, books: &Books) -> Reply {
        let payment = |index: u32| &books.payments[index as usize];
        match answer {
            Answer::Attempt(index, state) => match Error::of_attempt(state.status) {
                Some(error) => error.intent(Intent::new(payment(index), state)).reply(402),
                None => Reply::new(200, &Intent::new(payment(index), state)),
            },
            Answer::Payment(index, state) => Reply::new(200, &Intent::new(payment(index), state)),
            Answer::Refund { index, number, status } => {
                Reply::new(200, &objects::refund(payment(index), number, status))
            }
            Answer::Verbatim(reply) => *reply,
        }
    }

    fn trouble(trouble: Trouble) -> Reply {
        match trouble {
            Trouble::Internal => Error::new("api_error", "An unknown error occurred.").reply(500),
            Trouble::Unavailable => Error::new("api_error", "The service is temporarily unavailable.").reply(503),
            Trouble::RateLimited => Error::invalid("Too many requests.").code("rate_limit").reply(429),
            Trouble::KeyRunning => Error::invalid("Another request with this key is in progress.")
                .code("idempotency_key_in_use")
                .reply(409),
            Trouble::KeyReused => {
                Error::new("idempotency_error", "This key was first used with other parameters.").reply(400)
            }
        }
    }
}

fn find_token<'a>(books: &'a Books, token: &str) -> Option<&'a Payment> {
    let (index, nonce) = token.split_at_checked(8)?;
    books.find(Gateway::Stripe, u64::from_str_radix(index, 16).ok()?, u64::from_str_radix(nonce, 16).ok()?)
}

fn find_intent<'a>(books: &'a Books, id: &str) -> Result<&'a Payment, Error> {
    id.strip_prefix("pi_")
        .and_then(|token| find_token(books, token))
        .ok_or_else(|| Error::no_such("payment_intent", id))
}

fn find_refund<'a>(books: &'a Books, id: &str) -> Result<(&'a Payment, usize), Error> {
    let find = || {
        let (token, number) = id.strip_prefix("re_")?.split_once('R')?;
        let (payment, number) = (find_token(books, token)?, number.parse().ok()?);
        (number < payment.refunds.len()).then_some((payment, number))
    };
    find().ok_or_else(|| Error::no_such("refund", id))
}

fn create(books: &Books, new: &NewIntent, fault: Option<Fault>, now: Millis) -> Result<Outcome, Error> {
    let mut payment = books.draft(Gateway::Stripe, &new.order, new.amount, new.currency, now);
    payment.label = new.metadata.clone();
    payment.state.method = new.method;
    if new.confirm {
        return confirm(&payment, None, fault, now);
    }
    Ok(Outcome::changed(Answer::Payment, Change { payment, topics: Vec::new() }))
}

fn confirm(payment: &Payment, method: Option<Method>, fault: Option<Fault>, now: Millis) -> Result<Outcome, Error> {
    let State { status, method: attached, .. } = payment.state;
    if !payment.is_payable() {
        return Err(unexpected_state(Intent::new(payment, payment.state), "confirm"));
    }
    // A failed attempt detaches its payment method.
    let Some(method) = method.or(attached.filter(|_| !status.is_failure())) else {
        return Err(unexpected_state(Intent::new(payment, payment.state), "confirm"));
    };
    let status = match method {
        _ if fault == Some(Fault::Decline) => Status::Declined,
        Method::Declined => Status::Declined,
        Method::InsufficientFunds => Status::InsufficientFunds,
        Method::ThreeDSecure => Status::AwaitingShopper,
        _ => Status::Paid,
    };
    let mut change = payment.moved_to(status, now);
    change.payment.state.method = Some(method);
    let loses_reply = method == Method::LostReply && status == Status::Paid;
    if loses_reply {
        change.topics.clear();
    }
    Ok(Outcome { loses_reply, ..Outcome::changed(Answer::Attempt, change) })
}

fn cancel(payment: &Payment, refuse: bool, now: Millis) -> Result<Outcome, Error> {
    if !payment.is_payable() {
        return Err(unexpected_state(Intent::new(payment, payment.state), "cancel"));
    }
    if refuse {
        return Err(unexpected_state(Intent::new(payment, payment.state).processing(), "cancel"));
    }
    Ok(Outcome::changed(Answer::Payment, payment.moved_to(Status::Cancelled, now)))
}

fn unexpected_state(intent: Intent, verb: &str) -> Error {
    Error::invalid(format!("You cannot {verb} this PaymentIntent because it has a status of {}.", intent.status))
        .code("payment_intent_unexpected_state")
        .intent(intent)
}

fn refund_amount(payment: &Payment, asked: Option<u64>, refuse: bool) -> Result<u64, Error> {
    let left = payment.refundable();
    let amount = asked.unwrap_or(left);
    if payment.state.status != Status::Paid {
        Err(Error::invalid("This PaymentIntent does not have a successful charge to refund."))
    } else if left == 0 {
        Err(Error::invalid("The charge has already been refunded.").code("charge_already_refunded"))
    } else if amount > left {
        Err(Error::invalid(format!("Refund amount ({amount}) is greater than the unrefunded amount ({left})."))
            .param("amount"))
    } else if refuse {
        Err(Error::invalid("Your balance is too low to make this refund.").code("balance_insufficient"))
    } else {
        Ok(amount)
    }
}

fn list_intents(books: &Books, created: &RangeInclusive<i64>, page: &Page) -> Result<Reply, Error> {
    let after = page.after.as_ref().map(|id| find_intent(books, id).map_err(|error| error.param("starting_after")));
    let before_index = after.transpose()?.map_or(u32::MAX, |payment| payment.index);
    let payment = |index: &u32| &books.payments[*index as usize];
    let end = books.intents.partition_point(|i| *i < before_index && payment(i).created / 1000 <= *created.end());
    let newest_first = books.intents[..end].iter().rev().map(payment);
    let wanted = newest_first.take_while(|payment| payment.created / 1000 >= *created.start());
    Ok(objects::list("/v1/payment_intents", wanted.map(|payment| Intent::new(payment, payment.state)), page.limit))
}

fn list_refunds(books: &Books, payment: &Payment, page: &Page) -> Result<Reply, Error> {
    let after = page.after.as_ref().map(|id| find_refund(books, id).map_err(|error| error.param("starting_after")));
    let end = after.transpose()?.map_or(usize::MAX, |(_, number)| number).min(payment.refunds.len());
    let newest_first = (0..end).rev().map(|number| objects::refund(payment, number, payment.refunds[number].status));
    Ok(objects::list("/v1/refunds", newest_first, page.limit))
}
