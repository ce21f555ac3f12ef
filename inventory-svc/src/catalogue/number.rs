//! Prices and quantities as people write them, read one way or not at all.
//!
//! `1.250` is a thousand times larger in Jakarta than in London. Most numbers prove their decimal mark by their shape
//! (`19.99`, `1.250.000`), and a file has one mark, so they settle the rest. The currency settles a price only if it
//! has no fractions: `Rp 18.500` must be thousands, but `$19.995` may be a price that nobody rounded.

use shared_events::{Cents, Currency};
use svc_runtime::http::check;

use super::cell;
use super::report::excerpt;

/// These group digits whichever the decimal mark is.
const NEUTRAL_GROUPING: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// The mark before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    /// 1,234.50
    Point,
    /// 1.234,50
    Comma,
}

impl Decimal {
    fn name(self) -> &'static str {
        match self {
            Self::Point => "point",
            Self::Comma => "comma",
        }
    }

    /// The decimal mark, and the one that groups.
    fn marks(self) -> (char, char) {
        match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        }
    }

    /// A price that reads back the same whatever else the file holds.
    pub(super) fn write(self, price: Cents, currency: Currency) -> String {
        // Three decimals could pass for thousands, and four cannot.
        let padding = if currency.exponent() == 3 { "0" } else { "" };
        (currency.decimal(price) + padding).replace('.', self.marks().0.encode_utf8(&mut [0]))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Price,
    Quantity,
}

/// Reads one file's numbers.
pub struct Numbers {
    currency: Currency,
    /// What may stand beside a price, longest first.
    symbols: Vec<String>,
    /// The file's decimal mark, and how that is known.
    decimal: Option<(Decimal, String)>,
}

/// How many of a file's numbers prove each [`Decimal`], and the first that does.
#[derive(Default)]
pub struct Evidence([(usize, String); 2]);

impl Numbers {
    pub fn new(currency: Currency, told: Option<Decimal>) -> Self {
        let (code, symbol) = (currency.code(), currency.symbol());
        let mut symbols = vec![code.into()];
        if currency == Currency::IDR {
            symbols.push("Rp.".into());
        }
        if symbol.ends_with('$') {
            symbols.extend([format!("{}$", &code[..2]), format!("{}$", &code[..1]), "$".into()]);
        }
        symbols.push(symbol);
        symbols.sort_by_key(|symbol| std::cmp::Reverse(symbol.len()));
        Self { currency, symbols, decimal: told.map(|decimal| (decimal, "--decimal".into())) }
    }

    pub fn weigh(&self, evidence: &mut Evidence, row: u32, cell: &str, kind: Kind) {
        if let Some(decimal) = self.proof(self.figure(cell, kind).1, kind) {
            let (count, first) = &mut evidence.0[decimal as usize];
            *count += 1;
            if first.is_empty() {
                *first = format!("\"{}\" in row {row}", excerpt(cell));
            }
        }
    }

    /// Takes the mark that the evidence shows. If it shows both, the fewer numbers are the ones refused.
    pub fn settle(&mut self, Evidence([point, comma]): Evidence) {
        let (decimal, (count, first)) =
            if point.0 >= comma.0 { (Decimal::Point, point) } else { (Decimal::Comma, comma) };
        if count > 0 {
            self.decimal.get_or_insert((decimal, first));
        }
    }

    pub fn quantity(&self, cell: &str) -> Result<i64, String> {
        self.read(cell, Kind::Quantity)?.scaled(0).ok_or_else(|| format!("\"{}\" is not a whole number", excerpt(cell)))
    }

    pub fn price(&self, cell: &str) -> Result<Cents, String> {
        let (currency, price) = (self.currency, self.read(cell, Kind::Price)?.scaled(self.currency.exponent()));
        price.map(Cents).filter(|price| check::amount("price", *price, currency).is_ok()).ok_or_else(|| {
            let (most, step) = (currency.decimal(Cents::MAX_PRICE), currency.decimal(currency.unit()));
            format!("\"{}\" is not a price in {currency}, which is from 0 to {most} in steps of {step}", excerpt(cell))
        })
    }

    fn read<'a>(&self, cell: &'a str, kind: Kind) -> Result<Number<'a>, String> {
        let (is_negative, figure) = self.figure(cell, kind);
        let refuse = |why: &str| Err(format!("\"{}\" {why}", excerpt(cell)));
        let (proved, known) = (self.proof(figure, kind), self.decimal.as_ref());
        if let (Some(proved), Some((known, source))) = (proved, known)
            && proved != *known
        {
            let (proved, known) = (proved.name(), known.name());
            return refuse(&format!(
                "belongs in a file with a decimal {proved}, but {source} says that this one has a decimal {known}; \
                 write all numbers one way"
            ));
        }
        let decimal = proved.or(known.map(|(decimal, _)| *decimal));
        match Number::parse(figure, decimal.unwrap_or(Decimal::Point)) {
            None if cell::is_scientific(figure) => {
                refuse("is in scientific notation, which drops digits; format the column as a number")
            }
            None if kind == Kind::Price => refuse(&format!("is not a plain amount in {}", self.currency)),
            None => refuse("is not a plain number"),
            Some(_) if decimal.is_none() && figure.contains(['.', ',']) => refuse(
                "can be read two ways; pass --decimal point if this file's numbers look like 1,234.50, or \
                 --decimal comma if like 1.234,50",
            ),
            Some(number) => Ok(Number { is_negative, ..number }),
        }
    }

    /// The decimal mark without which this figure makes no sense.
    fn proof(&self, figure: &str, kind: Kind) -> Option<Decimal> {
        if !figure.contains(['.', ',']) {
            return None;
        }
        let has_no_fractions = kind == Kind::Price && self.currency.unit().0 == 10_i64.pow(self.currency.exponent());
        match (Number::parse(figure, Decimal::Point), Number::parse(figure, Decimal::Comma)) {
            (Some(_), None) => Some(Decimal::Point),
            (None, Some(_)) => Some(Decimal::Comma),
            (Some(number), Some(_)) if has_no_fractions && number.fraction.is_empty() => Some(Decimal::Point),
            (Some(_), Some(_)) if has_no_fractions => Some(Decimal::Comma),
            _ => None,
        }
    }

    /// Whether it is negative, and its digits and marks without sign or currency.
    fn figure<'a>(&self, cell: &'a str, kind: Kind) -> (bool, &'a str) {
        let (is_negative, mut figure) = without_sign(cell);
        if kind == Kind::Quantity || figure.bytes().all(|byte| byte.is_ascii_digit()) {
            return (is_negative, figure);
        }
        figure = self.symbols.iter().find_map(|symbol| without_symbol(figure, symbol)).unwrap_or(figure).trim();
        // `Rp 18.500,-` has a dash for its zero cents.
        figure = figure.strip_suffix(",-").or(figure.strip_suffix(".-")).unwrap_or(figure);
        if is_negative { (true, figure) } else { without_sign(figure) }
    }
}

fn without_sign(text: &str) -> (bool, &str) {
    let negative = text.strip_prefix(['-', '−']).or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    (negative.is_some(), negative.or(text.strip_prefix('+')).unwrap_or(text))
}

fn without_symbol<'a>(text: &'a str, symbol: &str) -> Option<&'a str> {
    let leading = text.split_at_checked(symbol.len());
    let trailing = text.split_at_checked(text.len().checked_sub(symbol.len())?).map(|(rest, end)| (end, rest));
    let found = [leading, trailing].into_iter().flatten().find(|(found, _)| found.eq_ignore_ascii_case(symbol));
    found.map(|(_, rest)| rest)
}

struct Number<'a> {
    is_negative: bool,
    /// With its grouping.
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    fn parse(figure: &'a str, decimal: Decimal) -> Option<Self> {
        let (mark, grouping) = decimal.marks();
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = match figure.split_once(mark) {
            Some((whole, fraction)) if is_digits(fraction) => (whole, fraction),
            None if !figure.is_empty() => (figure, ""),
            _ => return None,
        };
        let is_grouped = || {
            let groups: Vec<_> = whole.split(|c| c == grouping || NEUTRAL_GROUPING.contains(&c)).collect();
            let [first, middle @ .., last] = &groups[..] else { return false };
            // In India, 12,34,567.
            let fits = |size| first.len() <= size && middle.iter().all(|group| group.len() == size);
            groups.iter().all(|group| is_digits(group))
                && !first.starts_with('0')
                && last.len() == 3
                && (fits(3) || fits(2))
        };
        (whole.is_empty() || is_digits(whole) || is_grouped()).then_some(Self { is_negative: false, whole, fraction })
    }

    /// The number times ten to this power, unless that leaves a fraction. It saturates, far beyond any limit.
    fn scaled(&self, places: u32) -> Option<i64> {
        let fraction = self.fraction.trim_end_matches('0');
        let padding = std::iter::repeat_n(b'0', (places as usize).checked_sub(fraction.len())?);
        let digits = self.whole.bytes().filter(u8::is_ascii_digit).chain(fraction.bytes()).chain(padding);
        let size = digits.fold(0_i64, |size, digit| size.saturating_mul(10).saturating_add((digit - b'0').into()));
        Some(if self.is_negative { -size } else { size })
    }
}
