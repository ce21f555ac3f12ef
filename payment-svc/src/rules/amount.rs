//! Amounts as each gateway counts them, which is not always ISO 4217's minor unit.

use shared_events::{Cents, Currency, GatewayName};

/// The number to send, or why the gateway cannot take this amount. Its minimum and maximum depend on the account, so
/// those are left for it to refuse.
pub fn at_gateway(gateway: GatewayName, amount: Cents, currency: Currency) -> Result<i64, String> {
    // What to multiply by, what to divide by, and what the amount must be a multiple of.
    let (times, over, step) = match (gateway, currency.code(), currency.exponent()) {
        (GatewayName::Midtrans, "IDR", _) => (1, 100, 100),
        (GatewayName::Stripe, "ISK" | "UGX", _) => (100, 1, 1),
        (GatewayName::Stripe, "MGA", _) => (1, 100, 100),
        (GatewayName::Stripe, "BHD" | "JOD" | "KWD" | "OMR" | "TND", _) => (1, 1, 10),
        (GatewayName::Stripe, _, 0 | 2) => (1, 1, 1),
        _ => return Err(format!("{gateway} cannot charge {currency}")),
    };
    if amount.0 % step != 0 {
        let (amount, step) = (currency.show(amount), currency.show(Cents(step)));
        return Err(format!("{gateway} cannot move {amount}: it takes only multiples of {step}"));
    }
    (amount.0 / over).checked_mul(times).ok_or_else(|| format!("{} is too large", currency.show(amount)))
}

#[cfg(test)]
mod tests {
    use shared_events::GatewayName::{Midtrans, Stripe};

    use super::*;

    fn sent(gateway: GatewayName, code: &str, cents: i64) -> Result<i64, String> {
        at_gateway(gateway, Cents(cents), code.parse().unwrap())
    }

    #[test]
    fn each_gateway_gets_its_own_unit() {
        assert_eq!(sent(Stripe, "JPY", 80), Ok(80));
        assert_eq!(sent(Stripe, "USD", 1999), Ok(1999));
        assert_eq!(sent(Stripe, "IDR", 1_000_000), Ok(1_000_000));
        assert_eq!(sent(Midtrans, "IDR", 1_000_000), Ok(10_000));
        assert_eq!(sent(Stripe, "ISK", 5), Ok(500));
        assert_eq!(sent(Stripe, "UGX", 5), Ok(500));
        assert_eq!(sent(Stripe, "MGA", 50_000), Ok(500));
        assert_eq!(sent(Stripe, "KWD", 5120), Ok(5120));
    }

    #[test]
    fn an_amount_is_never_rounded_to_fit() {
        assert!(sent(Stripe, "KWD", 5124).unwrap_err().contains("multiples of KWD 0.010"));
        assert!(sent(Stripe, "MGA", 50_050).is_err());
        assert_eq!(sent(Midtrans, "USD", 100), Err("midtrans cannot charge USD".into()));
        assert_eq!(sent(Stripe, "IQD", 1000), Err("stripe cannot charge IQD".into()));
    }
}
