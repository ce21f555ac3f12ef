//! Counts the outside calls in flight. There is no queue here: work that finds no room waits in the database.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;

pub struct Workers {
    limit: usize,
    running: AtomicUsize,
    /// Set while due timers wait for room, so that new events do not overtake them for ever.
    pub queued: AtomicBool,
    pub freed: Notify,
}

/// Held from the start of a job until its result is committed.
pub struct Slot(Arc<Workers>);

impl Workers {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, running: AtomicUsize::new(0), queued: AtomicBool::new(false), freed: Notify::new() })
    }

    pub fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.running())
    }

    pub fn occupy(self: &Arc<Self>) -> Slot {
        self.running.fetch_add(1, Relaxed);
        Slot(self.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Relaxed);
        self.0.freed.notify_one();
    }
}
