//! The contract between kasir's services: events, ids and money.
