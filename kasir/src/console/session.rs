//! A login, as a cookie signed with the admin key that was given.
//!
//! Nothing is stored, so every replica that has the key honours the cookie, and none does once the key is withdrawn.

use chrono::TimeDelta;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use shared_events::Time;
use subtle::ConstantTimeEq;
use uuid::Uuid;

pub const LIFE: TimeDelta = TimeDelta::hours(12);

pub struct Session {
    /// What its forms carry. Another site can neither read it nor work it out.
    pub form_token: String,
}

impl Session {
    /// The cookie's value: its expiry, a nonce and their signature.
    pub fn issue(key: &str, now: Time) -> String {
        let claim = format!("{}.{}", (now + LIFE).timestamp(), Uuid::new_v4().simple());
        format!("{claim}.{}", sign(key, "cookie", &claim))
    }

    pub fn verify(cookie: &str, keys: &[String], now: Time) -> Option<Self> {
        let (claim, signature) = cookie.rsplit_once('.')?;
        let key = keys.iter().find(|key| is_equal(&sign(key, "cookie", claim), signature))?;
        let expiry: i64 = claim.split_once('.')?.0.parse().ok()?;
        (now.timestamp() < expiry).then(|| Self { form_token: sign(key, "form", claim) })
    }

    pub fn accepts(&self, form_token: &str) -> bool {
        is_equal(&self.form_token, form_token)
    }
}

fn sign(key: &str, purpose: &str, claim: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    hex::encode(mac.chain_update(format!("kasir console {purpose} {claim}")).finalize().into_bytes())
}

fn is_equal(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_ends_after_its_life_and_cannot_be_extended() {
        let (now, keys) = (svc_runtime::now(), ["key".to_owned()]);
        let cookie = Session::issue("key", now);
        assert!(Session::verify(&cookie, &keys, now + LIFE - TimeDelta::seconds(1)).is_some());
        assert!(Session::verify(&cookie, &keys, now + LIFE).is_none());
        assert!(Session::verify(&format!("9{cookie}"), &keys, now + LIFE).is_none());
    }
}
