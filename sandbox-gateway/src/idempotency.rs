//! Answers kept under their `Idempotency-Key`.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    call::Answer,
    payment::{Gateway, Millis},
};

/// Beyond this many keys, the oldest are forgotten early.
const CAPACITY: usize = 400_000;

/// Digests stand in for the key and the request, to keep an entry small.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub gateway: Gateway,
    pub name: u64,
    pub request: u64,
}

impl Key {
    pub fn new<'a>(gateway: Gateway, name: &[u8], request: impl IntoIterator<Item = &'a str>) -> Self {
        Self { gateway, name: digest([name]), request: digest(request.into_iter().map(str::as_bytes)) }
    }
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    u64::from_le_bytes(*hash.finalize().first_chunk().expect("SHA-256 gives 32 bytes"))
}

#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub key: Key,
    pub at: Millis,
    pub answer: Answer,
}

pub enum Claim {
    /// The caller now holds the key, and must release it.
    Fresh,
    Running,
    OtherRequest,
    Answered(Answer),
}

/// One gateway's keys.
pub struct Keys {
    lifetime: Millis,
    running: HashSet<u64>,
    answers: HashMap<u64, (u64, Answer)>,
    by_age: VecDeque<(Millis, u64)>,
}

impl Keys {
    pub fn lasting(lifetime: Millis) -> Self {
        Self { lifetime, running: HashSet::new(), answers: HashMap::new(), by_age: VecDeque::new() }
    }

    pub fn claim(&mut self, key: Key, now: Millis) -> Claim {
        self.expire(now);
        match self.answers.get(&key.name) {
            Some((request, answer)) if *request == key.request => Claim::Answered(answer.clone()),
            Some(_) => Claim::OtherRequest,
            None if self.running.insert(key.name) => Claim::Fresh,
            None => Claim::Running,
        }
    }

    pub fn release(&mut self, key: Key) {
        self.running.remove(&key.name);
    }

    pub fn keep(&mut self, kept: Kept) {
        self.expire(kept.at);
        self.answers.insert(kept.key.name, (kept.key.request, kept.answer));
        self.by_age.push_back((kept.at, kept.key.name));
    }

    fn expire(&mut self, now: Millis) {
        while let Some(&(at, name)) = self.by_age.front()
            && (at + self.lifetime <= now || self.by_age.len() > CAPACITY)
        {
            self.by_age.pop_front();
            self.answers.remove(&name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payment::RefundStatus;

    fn kept(name: usize) -> Kept {
        let key = Key { gateway: Gateway::Stripe, name: name as u64, request: 0 };
        Kept { key, at: 0, answer: Answer::Refund { index: 0, number: 0, status: RefundStatus::Succeeded } }
    }

    #[test]
    fn a_key_is_forgotten_at_the_end_of_its_lifetime() {
        let mut keys = Keys::lasting(100);
        keys.keep(kept(1));
        assert!(matches!(keys.claim(kept(1).key, 99), Claim::Answered(_)));
        assert!(matches!(keys.claim(kept(1).key, 100), Claim::Fresh));
    }

    #[test]
    fn the_oldest_key_makes_room_for_a_new_one() {
        let mut keys = Keys::lasting(100);
        (0..=CAPACITY).for_each(|name| keys.keep(kept(name)));
        assert!(matches!(keys.claim(kept(0).key, 0), Claim::Fresh));
        assert!(matches!(keys.claim(kept(1).key, 0), Claim::Answered(_)));
    }
}
