mod control;
mod faults;
mod midtrans;
mod restarts;
mod stripe;
mod support;
mod webhooks;
