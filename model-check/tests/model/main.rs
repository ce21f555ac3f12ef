mod batches;
mod money;
mod planted;
mod scenarios;
mod store;
