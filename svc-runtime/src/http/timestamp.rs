use chrono::{DateTime, SubsecRound};
use serde::{Deserialize, Deserializer, de};
use shared_events::Time;
use utoipa::ToSchema;

/// An RFC 3339 time. It needs an offset, because kasir does not know the shop's time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime, example = "2030-01-31T18:00:00+07:00")]
pub struct Timestamp(pub Time);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?).map_err(|_| {
            de::Error::custom("must be a date and time with seconds and an offset, such as 2030-01-31T18:00:00+07:00")
        })?;
        Ok(Self(time.to_utc().trunc_subsecs(6)))
    }
}
