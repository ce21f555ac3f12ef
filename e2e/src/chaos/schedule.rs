//! What goes wrong and when, from the seed alone.
//!
//! Faults come in rounds. A round's faults begin one after another and end together, so that the time until work
//! resumes is measured with nothing else broken.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use super::cluster::NODES;
use crate::SERVICES;

pub const REPLICAS: usize = 2;
pub const PROCESSES: usize = SERVICES.len() * REPLICAS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    PostgresKill,
    PostgresBackendKill,
    PostgresPause,
    NodeKill,
    NodePause,
    NodeOlderStore,
    NodeNoStore,
    ClusterKill,
    ClusterOlderStore,
    ClusterNoStore,
    DatabaseCut,
    DatabaseSlow,
    DatabaseSilent,
    CommitReplyLost,
    BrokerCut,
    BrokerSlow,
    BrokerSilent,
    GatewayCut,
    GatewaySlow,
    GatewayDecline,
    GatewayRefuse,
    GatewayStall,
    GatewayStallBefore,
    GatewayDropReply,
    GatewayErrorAfter,
    GatewayUnavailable,
    GatewayRateLimit,
    GatewayLeavePending,
    WebhooksNone,
    WebhooksRepeat,
    WebhooksReorder,
    WebhooksBeforeReply,
    WebhooksHold,
    ServicePause,
    ServiceKill,
}

/// What a fault breaks. Two faults in a round never break the same thing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Postgres,
    Nodes,
    DatabaseLines,
    BrokerLines,
    GatewayLine,
    GatewayCalls,
    Webhooks,
    Services,
}

impl Kind {
    fn part(self) -> Part {
        use Kind::*;
        match self {
            PostgresKill | PostgresBackendKill | PostgresPause => Part::Postgres,
            NodeKill | NodePause | NodeOlderStore | NodeNoStore => Part::Nodes,
            ClusterKill | ClusterOlderStore | ClusterNoStore => Part::Nodes,
            DatabaseCut | DatabaseSlow | DatabaseSilent | CommitReplyLost => Part::DatabaseLines,
            BrokerCut | BrokerSlow | BrokerSilent => Part::BrokerLines,
            GatewayCut | GatewaySlow => Part::GatewayLine,
            GatewayDecline | GatewayRefuse | GatewayStall | GatewayStallBefore => Part::GatewayCalls,
            GatewayLeavePending => Part::GatewayCalls,
            GatewayDropReply | GatewayErrorAfter | GatewayUnavailable | GatewayRateLimit => Part::GatewayCalls,
            WebhooksNone | WebhooksRepeat | WebhooksReorder | WebhooksBeforeReply | WebhooksHold => Part::Webhooks,
            ServicePause | ServiceKill => Part::Services,
        }
    }

    pub fn is_in_the_sandbox(self) -> bool {
        matches!(self.part(), Part::GatewayCalls | Part::Webhooks)
    }

    /// Whether it gives a good card a definite no.
    pub fn turns_payments_down(self) -> bool {
        matches!(self, Self::GatewayDecline | Self::GatewayRefuse)
    }

    /// Kinds with many possible targets come up more often.
    fn cards(self) -> usize {
        match self.part() {
            Part::Services => 5,
            Part::DatabaseLines | Part::BrokerLines => 2,
            _ => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// Broker nodes or service processes, whichever the kind strikes.
    pub targets: Range<usize>,
    /// The wait before it begins.
    pub after: Duration,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub faults: Vec<Fault>,
    /// From the last fault's beginning.
    pub lasts: Duration,
}

/// Deals from a shuffled deck, so that every kind comes up before the deck is used again.
pub fn draw(rng: &mut Rng, kinds: &[Kind], mut faults: usize, most_together: usize) -> Vec<Round> {
    let kinds = if kinds.is_empty() { Kind::value_variants() } else { kinds };
    let (mut deck, mut rounds) = (Vec::new(), Vec::new());
    while faults > 0 {
        let mut round = Round { faults: Vec::new(), lasts: length(rng) };
        for _ in 0..rng.usize(1..=most_together).min(faults) {
            if deck.is_empty() {
                deck.extend(kinds);
                if faults > kinds.len() {
                    deck.extend(kinds.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.cards() - 1)));
                }
                rng.shuffle(&mut deck);
            }
            let mut candidates = deck.iter().map(|kind| Fault::draw(*kind, rng)).enumerate();
            if let Some((card, fault)) = candidates.find(|(_, new)| !round.faults.iter().any(|old| old.clashes(new))) {
                deck.remove(card);
                round.faults.push(fault);
            }
        }
        faults -= round.faults.len();
        rounds.push(round);
    }
    rounds
}

/// Mostly short, and now and then longer than every timeout in kasir.
fn length(rng: &mut Rng) -> Duration {
    Duration::from_millis(if rng.u8(..12) == 0 { rng.u64(8_000..13_000) } else { rng.u64(500..3_500) })
}

impl Fault {
    fn draw(kind: Kind, rng: &mut Rng) -> Self {
        let (node, process) = (rng.usize(..NODES), rng.usize(..PROCESSES));
        let first_replica = process - process % REPLICAS;
        let targets = match (kind.part(), rng.u8(..3)) {
            _ if matches!(kind, Kind::ClusterKill | Kind::ClusterOlderStore | Kind::ClusterNoStore) => 0..NODES,
            (Part::Nodes, _) => node..node + 1,
            (Part::DatabaseLines | Part::BrokerLines, 0) => 0..PROCESSES,
            (Part::DatabaseLines | Part::BrokerLines | Part::Services, 1) => first_replica..first_replica + REPLICAS,
            (Part::DatabaseLines | Part::BrokerLines | Part::Services, _) => process..process + 1,
            _ => 0..0,
        };
        Self { kind, targets, after: Duration::from_millis(rng.u64(..300)), seed: rng.u64(..) }
    }

    fn clashes(&self, other: &Self) -> bool {
        let shares_a_target = self.targets.clone().any(|target| other.targets.contains(&target));
        let prevents = |a: &Self, b: &Self| a.kind.part() == Part::Postgres && b.kind == Kind::CommitReplyLost;
        let shares_a_part = self.kind.part() == other.kind.part();
        shares_a_part && (self.kind.part() != Part::Services || shares_a_target)
            || prevents(self, other)
            || prevents(other, self)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, first) = (self.kind, self.targets.start);
        match (kind.part(), self.targets.len()) {
            (Part::Nodes, 1) => write!(f, "{kind} n{first}"),
            (Part::Nodes, _) | (_, 0 | PROCESSES) => write!(f, "{kind}"),
            (_, 1) => write!(f, "{kind} {}/{}", SERVICES[first / REPLICAS], first % REPLICAS),
            _ => write!(f, "{kind} {}", SERVICES[first / REPLICAS]),
        }
    }
}
