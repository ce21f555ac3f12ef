//! Breaks what a round says, and mends it.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use nix::sys::signal::Signal;
use sandbox_gateway::{Fault as Call, FaultPlan, Operation, Rule, WebhookMode};
use tokio::time::sleep;

use super::proxy::Condition;
use super::schedule::{Fault, Kind, Round};
use super::signals::{self, Paused};
use super::site::Site;

/// The most payments that one `gateway-decline` or `gateway-refuse` turns down.
pub const MOST_TURNED_DOWN: u32 = 5;
/// How much of the load an older store lacks, at least.
const BACKUP_AGE: Duration = Duration::from_secs(2);

/// Returns when everything is mended: servers take connections, and service processes have been started.
pub async fn play(site: &mut Site, round: &Round) -> Result<()> {
    let is_rollback = |fault: &&Fault| matches!(fault.kind, Kind::NodeOlderStore | Kind::ClusterOlderStore);
    if let Some(fault) = round.faults.iter().find(is_rollback) {
        site.cluster.back_up(&Vec::from_iter(fault.targets.clone())).await?;
        sleep(BACKUP_AGE).await;
    }
    let mut damage = Damage { site, paused: Paused::default(), plan: FaultPlan::default() };
    for fault in &round.faults {
        sleep(fault.after).await;
        damage.begin(fault).await.with_context(|| format!("cannot begin {fault}"))?;
    }
    sleep(round.lasts).await;
    damage.mend(round).await
}

struct Damage<'a> {
    site: &'a mut Site,
    paused: Paused,
    plan: FaultPlan,
}

impl Damage<'_> {
    async fn begin(&mut self, fault: &Fault) -> Result<()> {
        use Kind::*;
        let (site, mut rng) = (&mut *self.site, Rng::with_seed(fault.seed));
        let slow = Condition::Slow(Duration::from_millis(rng.u64(50..1_000)));
        let (replicas, targets) = (&mut site.replicas, fault.targets.clone());
        let database = |condition| replicas[targets.clone()].iter().for_each(|it| it.database_line.set(condition));
        let broker = |condition| replicas[targets.clone()].iter().for_each(|it| it.broker_line.set(condition));
        let probability = if rng.bool() { 1.0 } else { 0.3 };
        let mut calls = |call| self.plan.rules.push(Rule::new(Operation::Any, call).probability(probability));
        match fault.kind {
            PostgresKill => {
                let (mut postgres, mut family) = (site.postgres.take().context("no server")?, Paused::default());
                family.add_family(postgres.pid()).await?;
                family.kill();
                postgres.exited().await;
            }
            // The postmaster then ends every other child, and recovers from its log.
            PostgresBackendKill => {
                let mut family = Paused::default();
                let children = family.add_family(site.postgres.as_ref().context("no server")?.pid()).await?;
                signals::send(rng.choice(children).context("no backend")?, Signal::SIGKILL);
            }
            PostgresPause => _ = self.paused.add_family(site.postgres.as_ref().context("no server")?.pid()).await?,
            NodePause => self.paused.add(site.cluster.nodes[targets].iter().filter_map(|node| node.pid())),
            NodeKill | NodeOlderStore | NodeNoStore | ClusterKill | ClusterOlderStore | ClusterNoStore => {
                let nodes = &mut site.cluster.nodes[targets];
                futures::future::try_join_all(nodes.iter_mut().map(|node| node.kill())).await?;
                for node in nodes {
                    match fault.kind {
                        NodeOlderStore | ClusterOlderStore => node.restore_backup().await?,
                        NodeNoStore | ClusterNoStore => node.lose_store().await?,
                        _ => {}
                    }
                }
            }
            DatabaseCut => database(Condition::Cut),
            DatabaseSlow => database(slow),
            DatabaseSilent => database(Condition::Silent),
            CommitReplyLost => database(Condition::LosingCommitReplies),
            BrokerCut => broker(Condition::Cut),
            BrokerSlow => broker(slow),
            BrokerSilent => broker(Condition::Silent),
            GatewayCut => site.gateway_line.set(Condition::Cut),
            GatewaySlow => site.gateway_line.set(slow),
            GatewayDecline => {
                self.plan.rules.push(Rule::new(Operation::Confirm, Call::Decline).times(MOST_TURNED_DOWN))
            }
            // A refund that is refused three times rightly goes to a person, so only one is refused.
            GatewayRefuse => self.plan.rules.extend([
                Rule::new(Operation::Confirm, Call::Refuse).times(MOST_TURNED_DOWN),
                Rule::new(Operation::Refund, Call::Refuse).times(1),
                Rule::new(Operation::Cancel, Call::Refuse),
            ]),
            GatewayStall => calls(Call::Stall),
            GatewayStallBefore => calls(Call::StallBefore),
            GatewayDropReply => calls(Call::DropReply),
            GatewayErrorAfter => calls(Call::ErrorAfter),
            GatewayUnavailable => calls(Call::Unavailable),
            GatewayRateLimit => calls(Call::RateLimit),
            GatewayLeavePending => calls(Call::LeavePending),
            WebhooksNone => self.plan.webhooks = WebhookMode::None,
            WebhooksRepeat => self.plan.webhooks = WebhookMode::Repeat,
            WebhooksReorder => self.plan.webhooks = WebhookMode::Reorder,
            WebhooksBeforeReply => self.plan.webhooks = WebhookMode::BeforeReply,
            WebhooksHold => self.plan.webhooks = WebhookMode::Hold,
            ServicePause => self.paused.add(replicas[targets].iter().filter_map(|replica| replica.process.pid())),
            ServiceKill => {
                futures::future::join_all(replicas[targets].iter_mut().map(|replica| replica.process.kill())).await;
            }
        }
        if fault.kind.is_in_the_sandbox() {
            self.plan.seed = fault.seed;
            site.gateway.set_faults(&self.plan).await?;
        }
        Ok(())
    }

    /// What takes a while comes first, so that the faults end at nearly one moment.
    async fn mend(self, round: &Round) -> Result<()> {
        let Self { site, paused, .. } = self;
        if site.postgres.is_none() {
            site.restart_postgres().await?;
        } else if round.faults.iter().any(|fault| fault.kind == Kind::PostgresBackendKill) {
            site.postgres_recovered().await?;
        }
        site.cluster.start_the_dead().await?;
        site.gateway.clear_faults().await?;
        site.gateway_line.set(Condition::Sound);
        drop(paused);
        for (index, replica) in site.replicas.iter_mut().enumerate() {
            replica.database_line.set(Condition::Sound);
            replica.broker_line.set(Condition::Sound);
            if round.faults.iter().any(|fault| fault.kind == Kind::ServiceKill && fault.targets.contains(&index)) {
                replica.process.spawn();
            }
        }
        Ok(())
    }
}
