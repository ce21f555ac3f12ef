mod catalogue;
mod saga;
