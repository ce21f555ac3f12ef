//! The plan of what should go wrong.

use std::{sync::Mutex, time::Duration};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

const MAX_LATENCY_MS: u64 = 120_000;

/// The body of `PUT /sandbox/faults`. The default plan has no faults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FaultPlan {
    /// Added to every gateway call, before it takes effect.
    pub latency_ms: u64,
    pub webhooks: WebhookMode,
    /// The first rule that fires decides a call's fault.
    pub rules: Vec<Rule>,
    /// Seeds the draws for [`Rule::probability`].
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookMode {
    #[default]
    Normal,
    None,
    /// Each is sent three times.
    Repeat,
    /// Each is followed by the one for the state before it.
    Reorder,
    /// Each is sent, and answered, before the call that caused it is.
    BeforeReply,
    /// They wait until the mode changes.
    Hold,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub operation: Operation,
    pub fault: Fault,
    /// How often the rule may fire; without limit if absent.
    pub times: Option<u32>,
    /// The chance that it fires on a matching call; certain if absent.
    pub probability: Option<f64>,
    pub order_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Create,
    /// Also Midtrans's charge.
    Confirm,
    /// Also the list of intents, and Midtrans's status.
    Retrieve,
    /// Also Midtrans's expire.
    Cancel,
    Refund,
    /// Also retrieving one refund.
    ListRefunds,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Decline the charge.
    Decline,
    /// Take effect, then hold the reply.
    Stall,
    /// Hold, then take effect, even if the caller has hung up.
    StallBefore,
    /// Take effect, then close the connection.
    DropReply,
    /// Take effect, then answer 500.
    ErrorAfter,
    /// Answer 503, with no effect.
    Unavailable,
    /// Answer 429, with no effect.
    RateLimit,
    /// Give a definite no, with no effect.
    Refuse,
    /// Accept a refund, and leave it pending.
    LeavePending,
}

impl Rule {
    /// A rule that fires on every such call.
    pub fn new(operation: Operation, fault: Fault) -> Self {
        Self { operation, fault, times: None, probability: None, order_id: None }
    }

    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }

    pub fn probability(self, probability: f64) -> Self {
        Self { probability: Some(probability), ..self }
    }

    pub fn order(self, order_id: impl ToString) -> Self {
        Self { order_id: Some(order_id.to_string()), ..self }
    }

    fn matches(&self, operation: Operation, order: Option<&str>, is_replay: bool) -> bool {
        // A stored answer can be lost on its way, but cannot become a different answer.
        let possible = match self.fault {
            Fault::Decline => operation == Operation::Confirm && !is_replay,
            Fault::LeavePending => operation == Operation::Refund && !is_replay,
            Fault::Refuse => !is_replay,
            _ => true,
        };
        possible
            && self.times != Some(0)
            && (self.operation == operation || self.operation == Operation::Any)
            && (self.order_id.is_none() || self.order_id.as_deref() == order)
    }
}

impl FaultPlan {
    pub fn rules(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { rules: rules.into_iter().collect(), ..Self::default() }
    }

    pub fn webhooks(webhooks: WebhookMode) -> Self {
        Self { webhooks, ..Self::default() }
    }

    fn check(&self) -> Result<(), String> {
        if self.latency_ms > MAX_LATENCY_MS {
            return Err(format!("latency_ms must be at most {MAX_LATENCY_MS}"));
        }
        for (number, rule) in self.rules.iter().enumerate() {
            if rule.probability.is_some_and(|chance| !(0.0..=1.0).contains(&chance)) {
                return Err(format!("rules[{number}].probability must be between 0 and 1"));
            }
            if rule.fault == Fault::Decline && !matches!(rule.operation, Operation::Confirm | Operation::Any) {
                return Err(format!("rules[{number}].operation must be confirm, since only a charge can be declined"));
            }
        }
        Ok(())
    }
}

/// What the plan has in store for one call.
pub struct Fate {
    pub latency: Duration,
    pub fault: Option<Fault>,
    pub plan_replaced: CancellationToken,
}

struct Active {
    plan: FaultPlan,
    dice: fastrand::Rng,
    replaced: CancellationToken,
}

impl Active {
    fn new(plan: FaultPlan) -> Self {
        Self { dice: fastrand::Rng::with_seed(plan.seed), plan, replaced: CancellationToken::new() }
    }
}

pub struct Faults(Mutex<Active>);

impl Faults {
    pub fn none() -> Self {
        Self(Mutex::new(Active::new(FaultPlan::default())))
    }

    pub fn replace(&self, plan: FaultPlan) -> Result<(), String> {
        plan.check()?;
        std::mem::replace(&mut *self.0.lock().unwrap(), Active::new(plan)).replaced.cancel();
        Ok(())
    }

    pub fn draw(&self, operation: Operation, order: Option<&str>, is_replay: bool) -> Fate {
        let Active { plan, dice, replaced } = &mut *self.0.lock().unwrap();
        let fired = plan.rules.iter_mut().find(|rule| {
            rule.matches(operation, order, is_replay) && rule.probability.is_none_or(|chance| dice.f64() < chance)
        });
        let fault = fired.map(|rule| {
            rule.times = rule.times.map(|left| left - 1);
            rule.fault
        });
        Fate { latency: Duration::from_millis(plan.latency_ms), fault, plan_replaced: replaced.clone() }
    }

    /// The webhook mode, and a token that is cancelled when it may have changed.
    pub fn webhook_mode(&self) -> (WebhookMode, CancellationToken) {
        let active = self.0.lock().unwrap();
        (active.plan.webhooks, active.replaced.clone())
    }
}
