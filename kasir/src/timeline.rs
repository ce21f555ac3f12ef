//! An order's story, as text.

use order_svc::progress::Progress;
use shared_events::{Order, StepStatus};

use crate::output::table;

pub fn render(order: &Order, progress: &Progress) -> String {
    let rows: Vec<_> = (progress.log.iter())
        .map(|entry| {
            let mark = match entry.status {
                StepStatus::Started => "…",
                StepStatus::Succeeded => "✓",
                StepStatus::Failed => "✗",
                StepStatus::Compensated => "↩",
            };
            let elapsed = elapsed((entry.created_at - order.created_at).as_seconds_f64());
            [
                format!("{elapsed:>11}"),
                entry.source.clone(),
                format!("{mark} {}", entry.r#type),
                entry.detail.clone().unwrap_or_default(),
            ]
        })
        .collect();
    let mut text = format!("Order {}: {}\n{}", order.order_id, summary(order, progress), table(&rows));
    if let Some(reason) = &progress.needs_human {
        text += &format!("\nNeeds a person: {reason}");
    }
    text
}

fn summary(order: &Order, progress: &Progress) -> String {
    let mut parts = vec![order.status.to_string()];
    parts.extend(order.cancel_reason.map(|reason| reason.to_string()));
    parts.extend(order.fulfilled_at.map(|_| "fulfilled".into()));
    parts.extend(order.total_cents.map(|total| order.currency.show(total)));
    let at_rest = if progress.needs_human.is_some() { "waiting for a person" } else { "settled" };
    parts.push(progress.current_step.map_or(at_rest.into(), |step| format!("waiting for {step}")));
    parts.join(", ")
}

pub fn elapsed(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:+.1} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:+.2} s"),
        ..7200.0 => format!("{:+.1} min", seconds / 60.0),
        _ => format!("{:+.1} h", seconds / 3600.0),
    }
}
