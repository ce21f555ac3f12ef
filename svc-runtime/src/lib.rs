//! What every kasir service runs on: batching, outbox, broker, workers, parking and HTTP.
