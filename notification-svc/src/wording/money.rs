use shared_events::{Cents, Currency, Locale};

/// An amount as a reader of that language expects it: `$1,234.50`, `Rp18.500`.
pub fn money(amount: Cents, currency: Currency, locale: Locale) -> String {
    let (group, point) = match locale {
        Locale::En => (',', '.'),
        Locale::Id => ('.', ','),
    };
    let mut text = match (currency.code(), locale) {
        ("IDR", Locale::Id) => "Rp".into(),
        ("USD", Locale::En) => "$".into(),
        ("USD", Locale::Id) => "US$".into(),
        ("EUR", _) => "€".into(),
        ("GBP", _) => "£".into(),
        (code, _) => format!("{code} "),
    };
    let decimal = currency.decimal(amount);
    let (whole, fraction) = decimal.split_once('.').unwrap_or((&decimal, ""));
    for (index, digit) in whole.char_indices() {
        if index > 0 && (whole.len() - index) % 3 == 0 {
            text.push(group);
        }
        text.push(digit);
    }
    if !fraction.is_empty() {
        text.push(point);
        text.push_str(fraction);
    }
    text
}
