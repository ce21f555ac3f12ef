//! What lies around each service.

mod callers;
mod mail;
mod money;

use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;

use svc_runtime::hold::{Holds, Resource};

pub use self::callers::Callers;
pub use self::mail::Mail;
pub use self::money::Money;
use crate::row::World;

/// A service that holds something for orders. It deals only in events.
pub struct Holder<R>(PhantomData<R>);

impl<R: Resource<Pool: Eq + Hash>> World for Holder<R> {
    type Rules = Holds<R>;

    const HAS_POOL: bool = true;
}

// Deriving these would ask the same of the resource.
impl<R> Default for Holder<R> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<R> Clone for Holder<R> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<R> PartialEq for Holder<R> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<R> Debug for Holder<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Holder")
    }
}
