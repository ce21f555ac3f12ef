use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// An amount in the currency's ISO 4217 minor unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Cents(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an amount of money is out of range")]
pub struct Overflow;

impl Cents {
    pub const ZERO: Self = Self(0);
    /// The largest price, fee or discount. The largest basket at this price still sums within an `i64`.
    pub const MAX_PRICE: Self = Self(1_000_000_000_000);

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    pub fn plus(self, other: Self) -> Result<Self, Overflow> {
        self.0.checked_add(other.0).map(Self).ok_or(Overflow)
    }

    /// Money is never negative, so taking more than there is overflows too.
    pub fn minus(self, other: Self) -> Result<Self, Overflow> {
        self.0.checked_sub(other.0).filter(|left| *left >= 0).map(Self).ok_or(Overflow)
    }

    pub fn times(self, quantity: u32) -> Result<Self, Overflow> {
        self.0.checked_mul(quantity.into()).map(Self).ok_or(Overflow)
    }

    pub fn sum(amounts: impl IntoIterator<Item = Self>) -> Result<Self, Overflow> {
        amounts.into_iter().try_fold(Self::ZERO, Self::plus)
    }

    /// `part / whole` of this amount, rounded down to a multiple of `step`.
    pub fn share(self, part: i64, whole: i64, step: Self) -> Result<Self, Overflow> {
        let exact = (i128::from(self.0) * i128::from(part)).checked_div(whole.into()).ok_or(Overflow)?;
        i64::try_from(exact - exact % i128::from(step.0)).map(Self).map_err(|_| Overflow)
    }
}

/// An ISO 4217 currency code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ToSchema)]
#[schema(value_type = String, example = "IDR")]
pub struct Currency(iso_currency::Currency);

impl Currency {
    pub const IDR: Self = Self(iso_currency::Currency::IDR);
    pub const USD: Self = Self(iso_currency::Currency::USD);

    pub fn code(self) -> &'static str {
        self.0.code()
    }

    /// The sign that is written beside an amount, such as `Rp` or `$`.
    pub fn symbol(self) -> String {
        self.0.symbol().symbol
    }

    /// How many decimal places the minor unit has.
    pub fn exponent(self) -> u32 {
        self.0.exponent().unwrap_or_default().into()
    }

    /// Every price is a multiple of this. ISO 4217 gives the rupiah cents, but nobody can pay them.
    pub fn unit(self) -> Cents {
        Cents(if self == Self::IDR { 100 } else { 1 })
    }

    /// Discounts are multiples of this, so that they never make a total that a gateway cannot charge.
    pub fn chargeable_step(self) -> Cents {
        match (self.code(), self.exponent()) {
            ("MGA", _) => Cents(100),
            (_, 3) => Cents(10),
            _ => self.unit(),
        }
    }

    /// The amount in major units with a decimal point and no grouping: `19.99`, or `18500` for rupiah.
    pub fn decimal(self, amount: Cents) -> String {
        let (places, sign) = (self.exponent() as usize, if amount.0 < 0 { "-" } else { "" });
        let scale = 10_u64.pow(self.exponent());
        let (major, minor) = (amount.0.unsigned_abs() / scale, amount.0.unsigned_abs() % scale);
        if minor == 0 && self.unit().0.unsigned_abs() == scale {
            format!("{sign}{major}")
        } else {
            format!("{sign}{major}.{minor:0places$}")
        }
    }

    /// The amount for an operator: `USD 19.99`.
    pub fn show(self, amount: Cents) -> String {
        format!("{self} {}", self.decimal(amount))
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl FromStr for Currency {
    type Err = String;

    fn from_str(code: &str) -> Result<Self, String> {
        iso_currency::Currency::from_code(&code.to_ascii_uppercase())
            .filter(|currency| currency.exponent().is_some())
            .map(Self)
            .ok_or_else(|| format!("{code:?} is not an ISO 4217 currency code"))
    }
}

impl Serialize for Currency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> Deserialize<'de> for Currency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::parse_text(deserializer)
    }
}

/// A percentage above 0 and up to 100, with at most two decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ToSchema)]
#[schema(value_type = f64, example = 12.5)]
pub struct Percent(u16);

impl Percent {
    pub const WHOLE: u16 = 10_000;

    pub fn from_basis_points(points: u16) -> Option<Self> {
        (1..=Self::WHOLE).contains(&points).then_some(Self(points))
    }

    pub fn basis_points(self) -> u16 {
        self.0
    }
}

impl Serialize for Percent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 100 {
            0 => serializer.serialize_u16(self.0 / 100),
            _ => serializer.serialize_f64(f64::from(self.0) / 100.0),
        }
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let points = f64::deserialize(deserializer)? * 100.0;
        Self::from_basis_points(points.round() as u16)
            .filter(|_| (points - points.round()).abs() < 1e-6)
            .ok_or_else(|| de::Error::custom("must be above 0 and at most 100, with at most two decimals"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_written_in_each_currencys_own_places() {
        let show = |code: &str, cents| code.parse::<Currency>().unwrap().show(Cents(cents));
        assert_eq!(show("usd", 1905), "USD 19.05");
        assert_eq!(show("USD", 500), "USD 5.00");
        assert_eq!(show("JPY", 80), "JPY 80");
        assert_eq!(show("IDR", 1_000_000), "IDR 10000");
        assert_eq!(show("KWD", 1250), "KWD 1.250");
    }

    #[test]
    fn gold_is_not_a_currency_to_sell_in() {
        assert!("XAU".parse::<Currency>().is_err());
    }

    #[test]
    fn money_never_wraps_or_goes_negative() {
        assert_eq!(Cents(i64::MAX).plus(Cents(1)), Err(Overflow));
        assert_eq!(Cents(i64::MAX).times(2), Err(Overflow));
        assert_eq!(Cents(1).minus(Cents(2)), Err(Overflow));
    }

    #[test]
    fn a_percentage_has_at_most_two_decimals() {
        let points = |json| serde_json::from_str::<Percent>(json).ok().map(Percent::basis_points);
        assert_eq!([points("10"), points("12.35"), points("100")], [Some(1000), Some(1235), Some(10_000)]);
        assert_eq!([points("0"), points("-5"), points("100.01"), points("0.125"), points("1e9")], [None; 5]);
    }
}
