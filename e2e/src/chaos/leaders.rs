//! Tells when the cluster serves again. Until JetStream has elected its leaders, nothing can be published or read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Api;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Waits until the cluster, and each stream and consumer that it has, is led. Returns when that began.
///
/// It must hold twice running, because a new leader of the cluster may bring streams back that have none yet.
pub async fn elected(monitors: &[Api]) -> Instant {
    let mut since = None;
    loop {
        let looked = Instant::now();
        match (all_are_led(monitors).await, since) {
            (true, Some(since)) => return since,
            (are_led, _) => since = are_led.then_some(looked),
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// The nodes that the cluster's leader counts as members. Empty while there is no leader.
pub async fn members(monitors: &[Api]) -> Vec<usize> {
    for (number, monitor) in monitors.iter().enumerate() {
        let Ok(answer) = monitor.try_send(monitor.request("GET", "/jsz")).await else { continue };
        let cluster = &answer.body["meta_cluster"];
        if cluster["leader"] == format!("n{number}") {
            let follows = |node: &usize| list(&cluster["replicas"]).any(|it| it["name"] == format!("n{node}"));
            return (0..monitors.len()).filter(follows).chain([number]).collect();
        }
    }
    Vec::new()
}

/// Only a node's word about itself counts, since the others go on naming a leader that has died.
async fn all_are_led(monitors: &[Api]) -> bool {
    let mut led = BTreeMap::from([(String::new(), false)]);
    for (number, monitor) in monitors.iter().enumerate() {
        let Ok(answer) = monitor.try_send(monitor.request("GET", "/jsz?consumers=true")).await else { continue };
        let streams = Vec::from_iter(list(&answer.body["account_details"]).flat_map(|it| list(&it["stream_detail"])));
        let consumers = streams.iter().flat_map(|stream| list(&stream["consumer_detail"]));
        let groups = streams.iter().copied().chain(consumers).map(|it| (it["name"].to_string(), &it["cluster"]));
        for (name, group) in groups.chain([(String::new(), &answer.body["meta_cluster"])]) {
            *led.entry(name).or_default() |= group["leader"] == format!("n{number}");
        }
    }
    led.into_values().all(|is_led| is_led)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
