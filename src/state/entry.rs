//! What is kept under a key, and how it is encoded as a value.

/// The expiry of an entry that no watermark closes.
pub const NEVER: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    /// The watermark at which the entry closes. This never changes once the entry exists.
    pub expires: i64,
    /// These bytes belong to the step.
    pub payload: &'a [u8],
}

impl<'a> Entry<'a> {
    /// An entry that has no payload and never closes is the commonest kind, and makes the largest states, so it is
    /// encoded as no bytes at all.
    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        if self.expires != NEVER {
            out.push(1);
            out.extend(self.expires.to_le_bytes());
        } else if !self.payload.is_empty() {
            out.push(0);
        }
        out.extend_from_slice(self.payload);
    }

    #[inline]
    pub(super) fn decode(value: &'a [u8]) -> Self {
        match value {
            [1, rest @ ..] if let Some((expires, payload)) = rest.split_first_chunk() => {
                Self { expires: i64::from_le_bytes(*expires), payload }
            }
            _ => Self { expires: NEVER, payload: value.get(1..).unwrap_or_default() },
        }
    }

    pub(super) fn is_open(self, watermark: Option<i64>) -> bool {
        Some(self.expires) > watermark
    }
}
