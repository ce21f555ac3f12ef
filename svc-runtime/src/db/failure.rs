use crate::Anomaly;

/// Why a transaction failed, sorted by what happens next.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Another replica wrote the same row first. Load and decide again.
    #[error("lost a race: {0}")]
    Race(sqlx::Error),
    /// The batch waited too long for a lock, needed too much time or memory, or met a damaged row. A smaller one may get through.
    #[error("too slow: {0}")]
    Slow(sqlx::Error),
    /// Some input in the batch is at fault.
    #[error(transparent)]
    Own(Anomaly),
    /// Never a message's fault. Wait it out.
    #[error(transparent)]
    Outage(sqlx::Error),
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let own = |error: &dyn ToString| Self::Own(Anomaly::new("database", error.to_string()));
        match &error {
            sqlx::Error::Database(database) => match database.code().unwrap_or_default().as_bytes() {
                b"23505" | b"40001" | b"40P01" => Self::Race(error),
                b"55P03" | b"57014" | b"53200" | [b'X', b'X', ..] => Self::Slow(error),
                // Cardinality, bad data, a constraint, a program limit, a trigger's exception.
                [b'2', b'1'..=b'3', ..] | [b'5', b'4', ..] | [b'P', b'0', ..] => own(&database.message()),
                _ => Self::Outage(error),
            },
            sqlx::Error::Encode(_) | sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } => own(&error),
            _ => Self::Outage(error),
        }
    }
}
