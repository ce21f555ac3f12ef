//! notification-svc's workers, and the shopper's mailbox.

use notification_svc::rules::{Attempt, Kind, Outcome, Policy, Report, Ticket};
use shared_events::Step;
use svc_runtime::Input;

use crate::moves::Move;
use crate::row::{InputOf, Row, World};
use crate::{Fault, Promise, Scenario};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mail {
    /// Each with its result, once it has made its attempt.
    workers: Vec<(Ticket, Option<Outcome>)>,
    /// Without repeats.
    pub mailbox: Vec<Kind>,
}

impl World for Mail {
    type Rules = Policy;

    fn moves(row: &Row<Self>, _: &Scenario) -> Vec<Move> {
        use Fault::*;
        let mut moves = Vec::from_iter(row.notes.is_parked.then_some(Move::OperatorRetries));
        for ((_, result), worker) in row.world.workers.iter().zip(0..) {
            let (step, faults): (_, &[_]) = match result {
                None => (Move::Call(worker), &[Unreachable, Timeout, Refusal, Crash, Stall]),
                Some(_) => (Move::Report(worker), &[Crash, Stall]),
            };
            moves.push(step);
            moves.extend(faults.iter().map(|fault| Move::Fault(*fault, worker)));
        }
        moves
    }

    fn calm_move(row: &Row<Self>) -> Option<Move> {
        match row.world.workers.first() {
            Some((_, None)) => Some(Move::Call(0)),
            Some((_, Some(_))) => Some(Move::Report(0)),
            None => (row.notes.is_parked && row.entry.due_at.is_none()).then_some(Move::OperatorRetries),
        }
    }

    fn make(row: &mut Row<Self>, step: Move, _: &Scenario) -> Option<InputOf<Self>> {
        let outage = Outcome::outage("outage");
        let (worker, sends, outcome) = match step {
            Move::OperatorRetries => return Some(Input::Retry(Step::SendNotification)),
            Move::Fault(Fault::Stall, _) => return Some(Input::Timer),
            Move::Report(worker) | Move::Fault(Fault::Crash, worker) => {
                let (ticket, result) = row.world.workers.remove(worker.into());
                let outcome = result.filter(|_| step == Move::Report(worker))?;
                return Some(Input::Command(Report { ticket, outcome }));
            }
            Move::Call(worker) => (worker, true, Outcome::Delivered(None)),
            Move::Fault(Fault::Timeout, worker) => (worker, true, outage.clone()),
            Move::Fault(Fault::Unreachable, worker) => (worker, false, outage.clone()),
            Move::Fault(Fault::Refusal, worker) => (worker, false, Outcome::Refused("no".into())),
            _ => unreachable!("{step:?} was not offered"),
        };
        let (ticket, result) = &mut row.world.workers[usize::from(worker)];
        let (kind, is_in_time) = (ticket.kind, row.clock < ticket.deadline);
        *result = Some(if is_in_time { outcome } else { outage });
        if sends && is_in_time {
            let is_in_order = kind == Kind::Cancelled || !row.world.mailbox.contains(&Kind::Cancelled);
            row.require(Promise::NoPaidAfterCancelled, is_in_order);
            if !row.world.mailbox.contains(&kind) {
                row.world.mailbox.push(kind);
            }
        }
        None
    }

    fn start(row: &mut Row<Self>, attempts: Vec<Attempt>) {
        row.world.workers.extend(attempts.into_iter().map(|attempt| (attempt.ticket, None)));
    }

    fn is_working(&self) -> bool {
        !self.workers.is_empty()
    }
}
