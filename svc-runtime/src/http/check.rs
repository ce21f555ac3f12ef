//! Checks on what callers send. Each names the field, and none repeats the value.

use std::fmt::Display;
use std::ops::RangeInclusive;

use shared_events::{Cents, Currency};

use super::Problem;

pub const LONGEST_ID: usize = 64;

/// The id of a product, hub, slot or the like.
pub fn id(field: impl Display, value: &str) -> Result<(), Problem> {
    text(&field, value, LONGEST_ID)?;
    require(field, value.trim() == value, "must not start or end with a space")
}

/// One line that is not blank.
pub fn text(field: impl Display, value: &str, longest: usize) -> Result<(), Problem> {
    paragraph(&field, value, longest)?;
    printable(field, value)
}

/// Like [`text`], but it may have line breaks and tabs.
pub fn paragraph(field: impl Display, value: &str, longest: usize) -> Result<(), Problem> {
    require(&field, !value.trim().is_empty(), "must not be empty")?;
    require(&field, value.chars().count() <= longest, format_args!("must have at most {longest} characters"))?;
    value.split(['\n', '\r', '\t']).try_for_each(|line| printable(&field, line))
}

pub fn printable(field: impl Display, value: &str) -> Result<(), Problem> {
    require(field, !value.contains(char::is_control), "must not have control characters")
}

pub fn range<T: PartialOrd + Display>(field: impl Display, value: T, range: RangeInclusive<T>) -> Result<(), Problem> {
    require(field, range.contains(&value), format_args!("must be from {} to {}", range.start(), range.end()))
}

/// A price, fee or discount that can be paid in this currency.
pub fn amount(field: impl Display, value: Cents, currency: Currency) -> Result<(), Problem> {
    range(&field, value.0, 0..=Cents::MAX_PRICE.0)?;
    whole(field, value, currency)
}

pub fn whole(field: impl Display, value: Cents, currency: Currency) -> Result<(), Problem> {
    let unit = currency.unit().0;
    require(field, value.0 % unit == 0, format_args!("must be a multiple of {unit}: {currency} amounts are whole"))
}

pub fn require(field: impl Display, holds: bool, otherwise: impl Display) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::invalid(field.to_string(), otherwise)) }
}
