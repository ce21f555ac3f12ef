use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// An order's id, which is also its saga's id. Ids sort by time of creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct OrderId(pub Uuid);

impl OrderId {
    pub const MIN: Self = Self(Uuid::nil());
    pub const MAX: Self = Self(Uuid::max());

    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// The id of a source's `version`-th event for this order. It is derived, so a repeat needs no stored id.
    pub fn event_id(self, source: &str, version: u32) -> Uuid {
        Uuid::new_v5(&self.0, &[source.as_bytes(), &version.to_be_bytes()].concat())
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for OrderId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
