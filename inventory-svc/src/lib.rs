//! Products, stock per hub, and holds on that stock.
