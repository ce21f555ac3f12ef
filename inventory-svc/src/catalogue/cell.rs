//! Keeps text as text in a spreadsheet.
//!
//! A spreadsheet runs a cell that starts like a formula, and rewrites one that looks like a number or a date: `00123`
//! loses its zeros, and a barcode its last digits. A leading apostrophe stops both. Reading removes an apostrophe only
//! where writing would have added one, so `'Nduja` stays as it is.

use std::borrow::Cow;

/// A spreadsheet that expects the other separator splits a cell at these, quoted or not.
const SEPARATORS: [char; 2] = [',', ';'];
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// A spreadsheet saves a longer number in scientific notation.
const LONGEST_SAFE_NUMBER: usize = 11;

/// The text as it is written to a file.
pub fn guard(text: &str) -> Cow<'_, str> {
    if is_numeric(text) && !is_safe_number(text) {
        return format!("'{text}").into();
    }
    if !text.contains(FORMULA_STARTS) {
        return text.into();
    }
    text.split_inclusive(SEPARATORS).flat_map(|piece| [if is_formula(piece) { "'" } else { "" }, piece]).collect()
}

/// The text that a cell stands for, without its padding. It undoes [`guard`].
pub fn unguard(cell: &str) -> Cow<'_, str> {
    let mut text = cell.trim();
    // Quotes after padding are no quotes to a CSV parser. `="007"` is how other programs keep a cell as text.
    let opening = if cell.starts_with(' ') { "\"" } else { "=\"" };
    if let Some(inner) = text.strip_prefix(opening).and_then(|rest| rest.strip_suffix('"')) {
        text = inner.trim();
    }
    if !text.contains('\'') {
        return text.into();
    }
    if is_numeric(text) {
        return text.strip_prefix('\'').unwrap_or(text).into();
    }
    let pieces = text.split_inclusive(SEPARATORS);
    pieces.map(|piece| piece.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(piece)).collect()
}

/// Whether this is what a spreadsheet makes of a long number, such as `8.99123E+12`. `1E5` may well be an id.
pub fn is_scientific(cell: &str) -> bool {
    let Some((mantissa, exponent)) = cell.trim().split_once(['E', 'e']) else { return false };
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    match (mantissa.split_once(['.', ',']), exponent.strip_prefix('+')) {
        (Some((whole, fraction)), power) => [whole, fraction, power.unwrap_or(exponent)].into_iter().all(is_digits),
        (None, power) => mantissa.len() == 1 && is_digits(mantissa) && power.is_some_and(is_digits),
    }
}

fn is_formula(piece: &str) -> bool {
    piece.trim_start_matches(['\'', '"']).starts_with(FORMULA_STARTS)
}

/// Whether, after any apostrophes, it could pass for a number, a date or a time.
fn is_numeric(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || ".,:/%Ee+-".contains(c))
        && !text.split(SEPARATORS).any(is_formula)
}

fn is_safe_number(text: &str) -> bool {
    text.len() <= LONGEST_SAFE_NUMBER && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}
