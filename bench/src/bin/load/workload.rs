//! What the shoppers buy. Product `n` has the id `p{n}`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;

/// Opening stock of every product: enough that nothing sells out.
pub const ON_HAND: i64 = 100_000_000;
const GROCERIES: usize = 169;
const WIDE_PRODUCTS: usize = 15_000;

/// Lines of (product, quantity), each product at most once.
pub type Basket = Vec<(usize, i64)>;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Baskets of about four lines over 169 products, a few of which are in most. One unit a line.
    Groceries,
    /// Every order is one unit of the same product.
    Flash,
    /// 1-8 lines of 1-3 units, uniform over 15,000 products.
    Wide,
}

pub struct Workload {
    pub products: usize,
    pub baskets: Vec<Basket>,
}

pub fn price_cents(product: usize) -> i64 {
    99 + (product as i64 * 37) % 900
}

impl Workload {
    pub fn new(kind: Kind, groceries: Option<&Path>) -> Result<Self> {
        Ok(match (kind, groceries) {
            (Kind::Flash, _) => Self { products: 1, baskets: vec![vec![(0, 1)]] },
            (Kind::Wide, _) => {
                let mut rng = Rng::with_seed(1);
                Self { products: WIDE_PRODUCTS, baskets: (0..200_000).map(|_| wide_basket(&mut rng)).collect() }
            }
            (Kind::Groceries, None) => {
                let mut rng = Rng::with_seed(1);
                Self { products: GROCERIES, baskets: (0..10_000).map(|_| grocery_basket(&mut rng)).collect() }
            }
            (Kind::Groceries, Some(groceries)) => {
                let csv = std::fs::read_to_string(groceries).with_context(|| groceries.display().to_string())?;
                let mut ids = HashMap::new();
                let mut line = |name| {
                    let next = ids.len();
                    (*ids.entry(name).or_insert(next), 1)
                };
                let baskets = csv.lines().map(|basket| basket.split(',').map(&mut line).collect()).collect();
                Self { products: ids.len(), baskets }
            }
        })
    }
}

fn grocery_basket(rng: &mut Rng) -> Basket {
    let mut basket = Basket::new();
    while basket.is_empty() || (basket.len() < 32 && rng.f64() < 0.79) {
        let product = (rng.f64().powi(3) * GROCERIES as f64) as usize;
        if basket.iter().all(|line| line.0 != product) {
            basket.push((product, 1));
        }
    }
    basket
}

fn wide_basket(rng: &mut Rng) -> Basket {
    let (lines, mut basket) = (rng.usize(1..=8), Basket::new());
    while basket.len() < lines {
        let product = rng.usize(..WIDE_PRODUCTS);
        if basket.iter().all(|line| line.0 != product) {
            basket.push((product, rng.i64(1..=3)));
        }
    }
    basket
}
