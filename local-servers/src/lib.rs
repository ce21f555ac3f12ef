//! A private PostgreSQL and nats-server, run as children.
