mod catalogue;
mod notifications;
mod saga;
