//! End-to-end tests of kasir on real servers.
