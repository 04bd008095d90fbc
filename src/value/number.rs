//! Parses numbers, including grouped digits, decimal commas, accounting signs and exact decimals.

use std::borrow::Cow;

const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The decimal mark and the digit-grouping mark that a number is written with.
#[derive(Clone, Copy, Debug)]
pub struct Notation {
    pub decimal: char,
    /// With `None`, any of `GROUP_MARKS` may group the digits.
    pub group: Option<char>,
}

impl Notation {
    pub fn with_point(point: bool) -> Self {
        Self { decimal: if point { '.' } else { ',' }, group: None }
    }

    /// Respells a number plainly, like `-1234.5e3`, or gives `None` if it is not one in this notation.
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        if is_plain(text) && (self.decimal == '.' || !text.contains('.')) {
            return Some(Cow::Borrowed(text));
        }
        // Excel's accounting format writes zero as `$ -`.
        if text != "-" && without_currency(text) == "-" {
            return Some(Cow::Borrowed("0"));
        }
        let (negative, text) = without_sign(without_currency(text));
        let text = without_currency(text);
        let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let (whole, fraction) = mantissa.split_once(self.decimal).unwrap_or((mantissa, ""));
        let mut plain = String::from(if negative { "-" } else { "" });
        match whole.chars().find(|character| !character.is_ascii_digit()) {
            None => plain.push_str(whole),
            Some(mark) if self.is_grouped(whole, mark) => plain.extend(whole.split(mark)),
            Some(_) => return None,
        }
        if !fraction.is_empty() {
            plain.extend([".", fraction]);
        }
        plain.push_str(exponent);
        is_plain(&plain).then_some(Cow::Owned(plain))
    }

    /// Whether `mark` splits `whole` into groups of three digits, or, in the Indian style, groups of two before a last
    /// three.
    fn is_grouped(self, whole: &str, mark: char) -> bool {
        let is_mark = self.group.map_or(GROUP_MARKS.contains(&mark), |group| group == mark);
        if !is_mark || whole.starts_with('0') {
            return false;
        }
        let Some((first, rest)) = whole.split_once(mark) else { return false };
        let (middle, last) = rest.rsplit_once(mark).map_or((None, rest), |(middle, last)| (Some(middle), last));
        let groups_of = |size: usize| {
            (1..=size).contains(&first.len()) && middle.is_none_or(|m| m.split(mark).all(|group| group.len() == size))
        };
        last.len() == 3 && (groups_of(3) || (mark == ',' && groups_of(2)))
    }
}

pub fn currency_in(text: &str) -> Option<char> {
    text.chars().find(|character| CURRENCIES.contains(character))
}

fn without_currency(text: &str) -> &str {
    let bare = text.strip_prefix(CURRENCIES).or_else(|| text.strip_suffix(CURRENCIES));
    bare.map_or(text, str::trim)
}

fn without_sign(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '−', '–']).or_else(bracketed).or_else(|| text.strip_suffix('-')) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Whether text is a plain number: digits with an optional sign, point and exponent.
pub fn is_plain(text: &str) -> bool {
    fn skip_sign(bytes: &[u8]) -> &[u8] {
        if let [b'-' | b'+', rest @ ..] = bytes { rest } else { bytes }
    }

    fn skip_digits(bytes: &[u8]) -> (usize, &[u8]) {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count, &bytes[count..])
    }
    let (whole, rest) = skip_digits(skip_sign(text.as_bytes()));
    let (fraction, rest) = if let [b'.', rest @ ..] = rest { skip_digits(rest) } else { (0, rest) };
    whole + fraction > 0
        && match rest {
            [] => true,
            [b'e' | b'E', exponent @ ..] => matches!(skip_digits(skip_sign(exponent)), (1.., [])),
            _ => false,
        }
}

/// Whether text can be stored as a number without losing anything. Leading zeros, a currency sign and the `+` of a
/// phone number would be lost.
pub fn is_only_a_number(text: &str) -> bool {
    let (_, unsigned) = without_sign(text);
    // An accountant's `(3.00)` and `3.00-` are negative; `(3)` may be a footnote, and `3-` a grade.
    let is_doubtful = text.ends_with([')', '-']) && !text.contains(['.', ',']);
    let is_address = (13..=15).contains(&text.len()) && text.parse::<std::net::Ipv4Addr>().is_ok();
    let unsigned = unsigned.as_bytes();
    let is_phone = text.starts_with('+') && unsigned.len() >= 7 && !text.contains(['.', ',']);
    matches!(unsigned.first(), Some(b'0'..=b'9' | b'.'))
        && !matches!(unsigned, [b'0', b'0'..=b'9', ..])
        && unsigned.last().is_some_and(u8::is_ascii_digit)
        && !(is_phone || is_doubtful || is_address)
}

/// Below this, a double holds every whole number.
pub const EXACT_FLOATS: f64 = (1_u64 << 53) as f64;

/// Whether a double keeps every digit of a plain number. Up to 15 significant digits always fit, and up to 17 are
/// accepted if the number looks like a double that a program printed.
pub fn fits_double(plain: &str) -> bool {
    if plain.len() <= 15 {
        return true;
    }
    let mantissa = plain.split(['e', 'E']).next().unwrap_or(plain);
    let digits = mantissa.trim_matches(['-', '+', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    match mantissa.split_once('.') {
        // A number with at most four decimals and no exponent is an amount, not a double that was printed in full.
        Some((_, fraction)) if fraction.len() > 4 || mantissa.len() < plain.len() => digits <= 17,
        _ => digits <= 15,
    }
}

/// Parses a plain number whose value is whole, even if it is written as `12.0` or `1e3`.
pub fn integer(plain: &str) -> Option<i64> {
    lexical_core::parse(plain.as_bytes()).ok().or_else(|| match scaled(plain, 0)? {
        (value, true) => value.try_into().ok(),
        (_, false) => None,
    })
}

/// Parses a plain number as a decimal's unscaled value, rounded half up. Returns `None` if it exceeds `precision`.
pub fn decimal(plain: &str, precision: u8, scale: i8) -> Option<i128> {
    scaled(plain, scale.into()).map(|(value, _)| value).filter(|value| value.abs() < 10_i128.pow(precision.into()))
}

/// Returns the number multiplied by ten to the power of `scale`, and whether that result is exact.
fn scaled(plain: &str, scale: i64) -> Option<(i128, bool)> {
    let (mantissa, exponent) = match plain.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (plain, 0),
    };
    let unsigned = mantissa.trim_start_matches(['-', '+']);
    let mut places_left = unsigned.find('.').unwrap_or(unsigned.len()) as i64 + i64::from(exponent) + scale;
    let mut value = 0_i128;
    let mut exact = true;
    for digit in unsigned.bytes().filter(|&byte| byte != b'.').map(|byte| i128::from(byte - b'0')) {
        if places_left > 0 {
            value = value.checked_mul(10)?.checked_add(digit)?;
        } else {
            value = value.checked_add(i128::from(places_left == 0 && digit >= 5))?;
            exact &= digit == 0;
        }
        places_left -= 1;
    }
    if places_left > 0 && value != 0 {
        value = value.checked_mul(10_i128.checked_pow(places_left.try_into().ok()?)?)?;
    }
    Some((if mantissa.starts_with('-') { -value } else { value }, exact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notation_reads_only_its_own_spellings() {
        for (text, with_point, with_comma) in [
            ("12", Some("12"), Some("12")),
            ("1,234", Some("1234"), Some("1.234")),
            ("1.234", Some("1.234"), Some("1234")),
            ("0,125", None, Some("0.125")),
            ("1.234,50", None, Some("1234.50")),
            ("-1,234,567.5", Some("-1234567.5"), None),
            ("12,34,567", Some("1234567"), None),
            ("1 234,5", None, Some("1234.5")),
            ("($1,200.00)", Some("-1200.00"), None),
            ("12,5 €", None, Some("12.5")),
            ("1,5E-3", None, Some("1.5E-3")),
            ("1,23,4", None, None),
            ("18.00.00", None, None),
            ("--1", None, None),
            ("1e", None, None),
            ("-", None, None),
        ] {
            assert_eq!(Notation::with_point(true).plain(text).as_deref(), with_point, "{text}");
            assert_eq!(Notation::with_point(false).plain(text).as_deref(), with_comma, "{text}");
        }
    }

    #[test]
    fn decimals_round_half_up_and_never_overflow_silently() {
        for (plain, cents) in [
            ("1.239", Some(124)),
            ("-1.235", Some(-124)),
            (".004", Some(0)),
            ("5e-3", Some(1)),
            ("5e-4", Some(0)),
            ("1e2", Some(10_000)),
            ("999999.994", Some(99_999_999)),
            ("999999.995", None),
            ("1e400", None),
        ] {
            assert_eq!(decimal(plain, 8, 2), cents, "{plain}");
        }
    }

    #[test]
    fn an_integer_is_never_cut() {
        assert_eq!(["12.0", "1e3", "+7"].map(integer), [Some(12), Some(1000), Some(7)]);
        assert_eq!(["12.5", "9223372036854775808"].map(integer), [None, None]);
    }
}
