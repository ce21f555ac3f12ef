use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::OrderId;

/// A W3C Trace Context `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl TraceParent {
    /// The trace of an order whose caller sent none. It shares the order's id, so nothing need be stored.
    pub fn of(order_id: OrderId) -> Self {
        Self { trace_id: order_id.0.as_u128(), span_id: order_id.0.as_u64_pair().1, sampled: true }
    }

    /// The span, within this trace, that stands for an event.
    pub fn span_for(self, event_id: Uuid) -> Self {
        Self { span_id: event_id.as_u64_pair().1, ..self }
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        Uuid::from_u128(self.trace_id).simple().encode_lower(&mut text[3..35]);
        let span = Uuid::from_u64_pair(self.span_id, 0).simple();
        text[36..52].copy_from_slice(&span.encode_lower(&mut Uuid::encode_buffer()).as_bytes()[..16]);
        text[54] += u8::from(self.sampled);
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for TraceParent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut fields = text.split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits && !field.starts_with('+'))?;
            u128::from_str_radix(field, 16).ok()
        };
        match (hex(2), hex(32), hex(16), hex(2)) {
            (Some(..0xff), Some(trace_id @ 1..), Some(span_id @ 1..), Some(flags)) => {
                Ok(Self { trace_id, span_id: span_id as u64, sampled: flags & 1 == 1 })
            }
            _ => Err("not a traceparent"),
        }
    }
}

impl Serialize for TraceParent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TraceParent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::parse_text(deserializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_reads_back_as_written() {
        for text in ["00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01", &format!("00-{:032x}-{:016x}-00", 1, 2)]
        {
            assert_eq!(text.parse::<TraceParent>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn zero_ids_and_short_fields_are_refused() {
        for text in [&format!("00-{:032x}-{:016x}-01", 0, 2), "00-abc-def-01", ""] {
            assert!(text.parse::<TraceParent>().is_err(), "{text}");
        }
    }
}
