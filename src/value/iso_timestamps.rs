//! Parses timestamps as programs write them, like `2024-12-10 10:30:00` or `2024-12-10T10:30:00.250Z`. The result is
//! what `time::iso` leads to in UTC, and takes less time.

use std::cell::Cell;

use super::time;

/// The parser remembers the last date, since neighbouring rows mostly share theirs.
pub struct IsoTimestamps {
    /// A date as it is written, and its midnight in microseconds.
    last: Cell<([u8; 10], i64)>,
}

impl Default for IsoTimestamps {
    fn default() -> Self {
        Self { last: Cell::new((*b"1970-01-01", 0)) }
    }
}

impl IsoTimestamps {
    /// Returns microseconds since the epoch, or `None` for any other spelling.
    #[inline(always)]
    pub fn parse(&self, text: &str) -> Option<i64> {
        let (&date, rest) = text.as_bytes().split_first_chunk()?;
        let (&[b' ' | b'T', ref time @ ..], rest) = rest.split_first_chunk::<9>()? else { return None };
        let fraction = match rest.strip_suffix(b"Z").unwrap_or(rest) {
            [] => 0,
            [b'.', digits @ ..] if (1..=6).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) => {
                time::micros_of(digits)
            }
            _ => return None,
        };
        let seconds = seconds_of(*time)?;
        if date != self.last.get().0 {
            self.last.set((date, time::iso(text.get(..date.len())?)?.micros(None)));
        }
        Some(self.last.get().1 + seconds * 1_000_000 + i64::from(fraction))
    }
}

/// Reads `hh:mm:ss` as one word, in which each byte is checked and converted alongside the others.
#[inline(always)]
fn seconds_of(time: [u8; 8]) -> Option<i64> {
    const ZERO: u64 = u64::from_le_bytes(*b"00:00:00");
    /// Adding this sets the top bit of each byte that is over its limit.
    const HEADROOM: u64 = u64::from_le_bytes([0x7f; 8]) - (u64::from_le_bytes(*b"29:59:59") ^ ZERO);
    let digits = u64::from_le_bytes(time) ^ ZERO;
    if (digits.wrapping_add(HEADROOM) | digits) & u64::from_le_bytes([0x80; 8]) != 0 {
        return None;
    }
    let [hours, _, _, minutes, _, _, seconds, _] = (digits * 10 + (digits >> 8)).to_le_bytes();
    (hours < 24).then_some(i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMESTAMP: &str = r"(1970|2024)-0[12]-(01|29|30)[ T][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\.[0-9]{0,6})?Z?";

    fn in_general(text: &str) -> Option<i64> {
        time::iso(text).map(|moment| moment.micros(None))
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn it_agrees_with_the_general_parser(texts in prop::collection::vec(TIMESTAMP, 20), stray in "[/:;0 Té]") {
            let parser = IsoTimestamps::default();
            for text in texts {
                prop_assert_eq!(parser.parse(&text), in_general(&text), "{}", text);
                for at in 0..text.len() {
                    let damaged = format!("{}{stray}{}", &text[..at], &text[at + 1..]);
                    prop_assert!(parser.parse(&damaged).is_none_or(|micros| Some(micros) == in_general(&damaged)), "{}", damaged);
                }
            }
        }
    }
}
