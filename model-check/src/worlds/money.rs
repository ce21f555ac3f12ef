//! payment-svc's workers, the network to the gateway, the shopper who pays there, and the operator who refunds.

use payment_svc::rules::call::{Call, Job, Outcome, Reach, RefundStanding};
use payment_svc::rules::{Charge, Command, Policy, Refund, RefundStage};
use shared_events::{Event, GatewayName, Step};
use svc_runtime::Input;

use crate::gateway::{Gateway, Stage, code, key_of, outage, refusal};
use crate::moves::Move;
use crate::row::{InputOf, Row, World};
use crate::{Fault, Promise, Scenario};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Money {
    pub gateway: Gateway,
    workers: Vec<Worker>,
    /// Requests that got no answer, and may yet take effect.
    delayed: Vec<Job>,
    /// The gateway has undone what it had reported as final. It sends that webhook until it gets through.
    owes_webhook: bool,
    is_busy: bool,
    /// A person who retried for ever would count attempts for ever.
    has_retried: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Worker {
    job: Job,
    /// All that its ticket's number means.
    is_awaited: bool,
    result: Option<Outcome>,
}

impl World for Money {
    type Rules = Policy;

    fn moves(row: &Row<Self>, scenario: &Scenario) -> Vec<Move> {
        let world = &row.world;
        let mut moves = row.gateway_moves();
        for (worker, index) in world.workers.iter().zip(0..) {
            moves.push(if worker.result.is_some() { Move::Report(index) } else { Move::Call(index) });
            moves.extend(row.faults_of(worker).into_iter().map(|fault| Move::Fault(fault, index)));
        }
        for index in 0..world.delayed.len() as u8 {
            moves.extend([Move::RequestLands(index), Move::RequestVanishes(index)]);
        }
        if world.is_busy {
            moves.push(Move::WorkersFreed);
        } else if world.workers.is_empty() {
            moves.push(Move::Fault(Fault::Busy, 0));
        }
        if row.notes.is_parked {
            moves.push(Move::OperatorPaysByHand);
            moves.extend((!world.has_retried).then_some(Move::OperatorRetries));
        }
        moves.extend(scenario.operator_refunds.iter().copied().map(Move::OperatorRefunds));
        moves
    }

    /// The shopper does nothing, and a person acts only where the rules can go no further.
    fn calm_move(row: &Row<Self>) -> Option<Move> {
        let Self { gateway, workers, delayed, owes_webhook, is_busy, .. } = &row.world;
        if let Some(worker) = workers.first() {
            return Some(if worker.result.is_some() { Move::Report(0) } else { Move::Call(0) });
        }
        let stage = row.newest().map(|(_, stage)| stage);
        let awaits_shopper = stage == Some(Stage::AwaitingShopper)
            && row.state().is_some_and(|payment| matches!(payment.charge, Charge::AwaitingShopper(_)))
            && !(row.notes.is_overdue || row.notes.knows_of_cancellation);
        let pending = gateway.refunds.iter().position(|refund| refund.standing == RefundStanding::Pending);
        let moves = [
            (*is_busy, Move::WorkersFreed),
            (!delayed.is_empty(), Move::RequestLands(0)),
            (stage == Some(Stage::Processing), Move::Pays),
            (pending.is_some(), Move::RefundSucceeds(pending.unwrap_or_default() as u8)),
            (*owes_webhook, Move::Webhook { says_paid: false }),
            (awaits_shopper, Move::Deadline),
            (row.notes.is_parked, Move::OperatorPaysByHand),
            (row.has_spent_a_partial_refunds_key(), Move::OperatorRetries),
        ];
        moves.into_iter().find_map(|(is_due, step)| is_due.then_some(step))
    }

    fn make(row: &mut Row<Self>, step: Move, _: &Scenario) -> Option<InputOf<Self>> {
        let command = |command| Some(Input::Command(command));
        let world = &mut row.world;
        match step {
            Move::OperatorRefunds(amount) => {
                return command(Command::Refund { key: "key".into(), amount, reason: "goodwill".into() });
            }
            Move::OperatorRetries => {
                (world.gateway.refuses_refunds, world.has_retried) = (false, true);
                return Some(Input::Retry(Step::RefundPayment));
            }
            Move::OperatorPaysByHand => return command(Command::RefundedByHand { id: None, note: "cash".into() }),
            Move::Webhook { says_paid } => {
                world.owes_webhook &= says_paid;
                let seen = row.world.gateway.seen(row.newest()?.0, true);
                let (gateway, reference) = (row.state()?.gateway?, seen.reference.clone());
                return command(Command::Hint { gateway, reference, paid: says_paid.then_some(seen) });
            }
            Move::Report(worker) => {
                let Worker { job, result, .. } = world.workers.remove(worker.into());
                return command(Command::Result { ticket: job.ticket, call: job.call, outcome: result? });
            }
            Move::Fault(Fault::Stall, _) => return Some(Input::Timer),
            Move::Fault(Fault::Busy, _) | Move::WorkersFreed => world.is_busy = !world.is_busy,
            Move::RequestLands(index) => world.land(index.into()),
            Move::RequestVanishes(index) => _ = world.delayed.remove(index.into()),
            Move::RefundSucceeds(index) => {
                world.gateway.refunds[usize::from(index)].standing = RefundStanding::Succeeded;
            }
            Move::Fault(Fault::RefundFails, index) => {
                let standing = &mut world.gateway.refunds[usize::from(index)].standing;
                world.owes_webhook |= *standing == RefundStanding::Succeeded;
                *standing = RefundStanding::Failed("no".into());
            }
            Move::Fault(Fault::LatePayment, _) => {
                world.owes_webhook = true;
                row.move_newest_to(Stage::Paid);
            }
            Move::Pays => row.move_newest_to(Stage::Paid),
            Move::Declines => row.move_newest_to(Stage::Declined),
            Move::CodeExpires => row.move_newest_to(Stage::Ended),
            Move::Call(worker) => row.call(worker.into(), None),
            Move::Fault(fault, worker) => row.call(worker.into(), Some(fault)),
            _ => unreachable!("{step:?} was not offered"),
        }
        None
    }

    fn start(row: &mut Row<Self>, jobs: Vec<Job>) {
        let may_charge = !row.notes.knows_of_cancellation && !row.notes.is_overdue;
        row.require(Promise::NoChargeOnceCancelled, may_charge || jobs.iter().all(|job| job.call != Call::Charge));
        let awaited = row.state().and_then(|payment| payment.flight).map(|flight| flight.ticket);
        let workers = &mut row.world.workers;
        workers.extend(jobs.into_iter().map(|job| Worker { job, is_awaited: true, result: None }));
        workers.iter_mut().for_each(|worker| worker.is_awaited = Some(worker.job.ticket) == awaited);
    }

    fn is_working(&self) -> bool {
        !self.workers.is_empty()
    }

    fn has_room(&self) -> bool {
        !self.is_busy
    }
}

impl Money {
    fn land(&mut self, index: usize) {
        let job = self.delayed.remove(index);
        if self.gateway.remembered(&job) == Some(&outage(Reach::KeySpent)) {
            self.gateway.act(&job, RefundStanding::Succeeded);
        } else {
            self.gateway.perform(&job);
        }
    }
}

impl Row<Money> {
    /// Whether the shopper could still part with money.
    pub fn is_payable(&self) -> bool {
        self.world.gateway.payments.iter().enumerate().any(|(index, payment)| match payment.stage {
            Stage::AwaitingShopper | Stage::Declined => self.has_shown(index),
            stage => stage == Stage::Processing,
        })
    }

    fn has_shown(&self, index: usize) -> bool {
        self.said.iter().any(|said| matches!(&said.event, Event::PaymentPending(it) if it.next_action == code(index)))
    }

    fn is_stripe(&self) -> bool {
        self.state().is_some_and(|payment| payment.gateway == Some(GatewayName::Stripe))
    }

    /// The last payment that was charged under.
    fn newest(&self) -> Option<(usize, Stage)> {
        let stages = self.world.gateway.payments.iter().map(|payment| payment.stage);
        stages.enumerate().rfind(|(_, stage)| *stage != Stage::Unconfirmed)
    }

    fn move_newest_to(&mut self, stage: Stage) {
        let (index, _) = self.newest().expect("the move was offered");
        self.world.gateway.payments[index].stage = stage;
    }

    /// The rules may not change its key, so it is raised by age, and a person vouches that it was not made.
    fn has_spent_a_partial_refunds_key(&self) -> bool {
        let (Some(payment), gateway) = (self.state(), &self.world.gateway) else { return false };
        let is_spent = |refund: &Refund| {
            gateway.keys.contains(&((Call::Refund(refund.key()), refund.round), outage(Reach::KeySpent)))
                && matches!(refund.stage, RefundStage::Unsent | RefundStage::Sent)
        };
        let is_stuck = |refund: &Refund| refund.amount != payment.amount && !gateway.has_refund(refund.key());
        payment.refunds.iter().any(|refund| is_spent(refund) && is_stuck(refund))
    }

    fn gateway_moves(&self) -> Vec<Move> {
        let Some((index, stage)) = self.newest() else { return Vec::new() };
        let (is_stripe, is_shown) = (self.is_stripe(), self.has_shown(index));
        let is_undecided = stage == Stage::Processing || (stage == Stage::AwaitingShopper && is_shown);
        let mut moves = vec![
            (true, Move::Webhook { says_paid: false }),
            (is_stripe && stage == Stage::Paid, Move::Webhook { says_paid: true }),
            (is_undecided || (stage == Stage::Declined && is_shown), Move::Pays),
            (is_stripe && is_undecided, Move::Declines),
            (!is_stripe && stage == Stage::AwaitingShopper && self.notes.is_overdue, Move::CodeExpires),
            (!is_stripe && stage == Stage::Ended && is_shown, Move::Fault(Fault::LatePayment, 0)),
        ];
        for (refund, index) in self.world.gateway.refunds.iter().zip(0..) {
            let is_pending = refund.standing == RefundStanding::Pending;
            let can_fail = is_pending || (is_stripe && refund.standing == RefundStanding::Succeeded);
            moves.push((is_pending, Move::RefundSucceeds(index)));
            moves.push((can_fail, Move::Fault(Fault::RefundFails, index)));
        }
        moves.into_iter().filter_map(|(is_possible, step)| is_possible.then_some(step)).collect()
    }

    fn faults_of(&self, Worker { job, result, .. }: &Worker) -> Vec<Fault> {
        use Fault::*;
        if result.is_some() || self.clock > job.start_by {
            return vec![Stall];
        }
        let is_refund = matches!(job.call, Call::Refund(_));
        let has_key = is_refund || matches!(job.call, Call::Open | Call::Charge);
        let is_remembered = self.world.gateway.remembered(job).is_some();
        let is_first = has_key && !is_remembered && self.world.delayed.iter().all(|other| key_of(other) != key_of(job));
        let is_stripe = self.is_stripe();
        let special = [
            (is_first, Refusal),
            (is_first && is_stripe, ServerError),
            (is_first && is_stripe && is_refund, SlowRefund),
            (is_remembered && !is_stripe, KeyForgotten),
        ];
        let special = special.into_iter().filter_map(|(is_possible, fault)| is_possible.then_some(fault));
        special.chain([Unreachable, Timeout, Crash, Stall]).collect()
    }

    fn call(&mut self, worker: usize, fault: Option<Fault>) {
        let world = &mut self.world;
        let job = world.workers[worker].job.clone();
        if self.clock > job.start_by || fault == Some(Fault::Unreachable) {
            let reach = if fault.is_some() { Reach::NoEffect } else { Reach::NotTried };
            return world.workers[worker].result = Some(outage(reach));
        }
        // A gateway does not let a request overtake an earlier sending of itself.
        if let Some(earlier) = world.delayed.iter().position(|other| key_of(other) == key_of(&job)) {
            world.land(earlier);
        }
        let gateway = &mut world.gateway;
        let result = match fault {
            Some(Fault::ServerError) => {
                gateway.keys.push((key_of(&job), outage(Reach::KeySpent)));
                outage(Reach::KeySpent)
            }
            Some(Fault::Timeout | Fault::Crash) => outage(Reach::Unknown),
            Some(Fault::SlowRefund) => gateway.perform_as(&job, RefundStanding::Pending),
            Some(Fault::Refusal) if !matches!(job.call, Call::Refund(_)) => refusal(),
            _ => {
                gateway.refuses_refunds |= fault == Some(Fault::Refusal);
                gateway.keys.retain(|_| fault != Some(Fault::KeyForgotten));
                gateway.perform(&job)
            }
        };
        let is_unanswered = match fault {
            Some(Fault::Timeout | Fault::Crash) => gateway.remembered(&job).is_none(),
            fault => fault == Some(Fault::ServerError),
        };
        if is_unanswered && !matches!(job.call, Call::Look | Call::ListRefunds) {
            world.delayed.push(job);
        }
        world.workers[worker].result = Some(result);
        if fault == Some(Fault::Crash) {
            world.workers.remove(worker);
        }
    }
}
