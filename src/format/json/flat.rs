//! The fast path for the most common kind of record: one object of scalars, with no escapes. It never rejects a record;
//! whatever it cannot read is left to serde_json.

use wide::u8x16;

const BLOCK: usize = 16;

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    /// The contents of a string, without its quotes.
    Text(&'a str),
    /// A number or a boolean, as it is written.
    Literal(&'a str),
}

/// Calls `take` with each member. Returns `None`, perhaps after some calls, if the record is not flat or if `take`
/// returns `None`.
#[inline]
pub fn members<'a>(json: &'a str, mut take: impl FnMut(&'a str, Scalar<'a>) -> Option<()>) -> Option<()> {
    let mut cursor = Cursor { json, at: 0 };
    cursor.punctuation(b'{')?;
    loop {
        cursor.punctuation(b'"')?;
        let key = cursor.rest_of_string()?;
        cursor.punctuation(b':')?;
        take(key, cursor.scalar()?)?;
        if cursor.punctuation(b',').is_none() {
            cursor.punctuation(b'}')?;
            return (cursor.at == json.len()).then_some(());
        }
    }
}

struct Cursor<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn skip(&mut self, byte: u8) -> bool {
        let is_next = self.json.as_bytes().get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn punctuation(&mut self, byte: u8) -> Option<()> {
        while !self.skip(byte) {
            self.skip(b' ').then_some(())?;
        }
        Some(())
    }

    #[inline(always)]
    fn scalar(&mut self) -> Option<Scalar<'a>> {
        if self.punctuation(b'"').is_some() {
            return self.rest_of_string().map(Scalar::Text);
        }
        let start = self.at;
        match self.json.as_bytes()[start..] {
            [b'n', b'u', b'l', b'l', ..] => {
                self.at += 4;
                return Some(Scalar::Null);
            }
            [b't', b'r', b'u', b'e', ..] => self.at += 4,
            [b'f', b'a', b'l', b's', b'e', ..] => self.at += 5,
            _ => self.number()?,
        }
        self.json.get(start..self.at).map(Scalar::Literal)
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<&'a str> {
        let start = self.at;
        self.advance_to(|block| {
            let is = |byte| block.simd_eq(u8x16::splat(byte));
            (is(b'"') | is(b'\\') | at_most(block, 0x1f)).to_bitmask()
        });
        let text = self.json.get(start..self.at)?;
        self.skip(b'"').then_some(text)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.skip(b'-');
        if !self.skip(b'0') {
            self.digits()?;
        }
        if self.skip(b'.') {
            self.digits()?;
        }
        if self.skip(b'e') || self.skip(b'E') {
            _ = self.skip(b'+') || self.skip(b'-');
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        self.advance_to(|block| (!at_most(block - u8x16::splat(b'0'), 9)).to_bitmask());
        (self.at > start).then_some(())
    }

    /// Advances to the first byte whose bit `stops` sets. `stops` must set the bit of a zero byte, because the last
    /// block is padded with zeros.
    #[inline(always)]
    fn advance_to(&mut self, stops: impl Fn(u8x16) -> u32) {
        loop {
            let rest = &self.json.as_bytes()[self.at..];
            let block = rest.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; BLOCK];
                padded[..rest.len()].copy_from_slice(rest);
                padded
            });
            match stops(u8x16::from_array(block)) {
                0 => self.at += BLOCK,
                found => return self.at += found.trailing_zeros() as usize,
            }
        }
    }
}

#[inline(always)]
fn at_most(block: u8x16, limit: u8) -> u8x16 {
    block.min(u8x16::splat(limit)).simd_eq(block)
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;

    const VALUE: &str =
        r#"null|true|false|"[a-z é,:{}]{0,40}"|-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?([eE][+-]?[0-9])?"#;

    type Members = IndexMap<String, String>;

    fn ours(json: &str) -> Option<Members> {
        let mut found = Members::new();
        members(json, |key, value| {
            let written = match value {
                Scalar::Null => "null".to_owned(),
                Scalar::Text(text) => format!("\"{text}\""),
                Scalar::Literal(literal) => literal.to_owned(),
            };
            found.insert(key.to_owned(), written);
            Some(())
        })?;
        Some(found)
    }

    fn serdes(json: &str) -> Option<Members> {
        let found: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        Some(found.into_iter().map(|(key, value)| (key, value.get().to_owned())).collect())
    }

    fn record() -> impl Strategy<Value = String> {
        let member = ("[a-c é]{0,20}", " {0,2}", VALUE)
            .prop_map(|(key, space, value)| format!("{space}\"{key}\"{space}:{space}{value}{space}"));
        prop::collection::vec(member, 1..4).prop_map(|members| format!("{{{}}}", members.join(",")))
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn members_are_those_that_serde_json_reads(json in record()) {
            prop_assert_eq!(ours(&json), Some(serdes(&json).unwrap()));
        }

        #[test]
        fn a_damaged_record_is_left_or_read_as_serde_json_reads_it(json in record(), stray in r#"[01.eE+\-"\\,:{}\[ \t\x00/é]?"#) {
            for (at, old) in json.char_indices() {
                let (before, after) = json.split_at(at);
                for rest in ["", after, &after[old.len_utf8()..]] {
                    let damaged = format!("{before}{stray}{rest}");
                    if let Some(found) = ours(&damaged) {
                        prop_assert_eq!(Some(found), serdes(&damaged), "{}", damaged);
                    }
                }
            }
        }
    }
}
