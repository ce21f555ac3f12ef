//! A pretend payment gateway that speaks Stripe's and Midtrans's protocols.
