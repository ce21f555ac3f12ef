//! Finds out whether the broker came back without events that it had acknowledged.
//!
//! Orders would settle without this, since order-svc announces until it is answered. It makes that quicker, and it
//! restores the events that nobody asks for again, for saga_log and for outside subscribers.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use shared_events::Envelope;
use sqlx::PgPool;
use uuid::Uuid;

use crate::db::in_time;
use crate::journal;

/// nats-server syncs every two minutes by default, so it loses less than this in a power cut.
const LONGEST_TAIL: Duration = Duration::from_mins(3);

/// Walks back through the journal in doubling steps to a page that the stream still has, and republishes from there.
pub async fn republish_lost_tail(stream: &Stream, pool: &PgPool) -> Result<()> {
    let Some((newest, last_event)) = in_time(journal::last_published(pool, Uuid::max())).await? else { return Ok(()) };
    if is_accounted_for(stream, newest, &last_event).await? {
        return Ok(());
    }
    let mut step = Duration::from_secs(1);
    let from = loop {
        let below = journal::first_id_at(journal::time_of(newest) - step);
        match in_time(journal::last_published(pool, below)).await? {
            Some((id, event)) if step < LONGEST_TAIL && !is_accounted_for(stream, id, &event).await? => {
                step = LONGEST_TAIL.min(step * 2);
            }
            _ => break below,
        }
    };
    let pages = journal::republish_from(pool, from).await?;
    tracing::warn!(pages, "the broker has lost events; publishing the recent journal again");
    Ok(())
}

/// Whether the stream has the event, or has trimmed it.
async fn is_accounted_for(stream: &Stream, page: Uuid, event: &str) -> Result<bool> {
    let state = &stream.cached_info().state;
    let is_older_than_stream = journal::time_of(page).timestamp() <= state.first_timestamp.unix_timestamp();
    let Ok(Some(envelope)) = Envelope::read(event.as_bytes()) else { return Ok(true) };
    if state.first_sequence > 1 && state.messages > 0 && is_older_than_stream {
        return Ok(true);
    }
    match stream.get_last_raw_message_by_subject(&envelope.subject()).await {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(false),
        Err(error) => Err(error.into()),
    }
}
