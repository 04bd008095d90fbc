//! Compresses the pages of one column.

use std::cell::RefCell;

use bytes::Bytes;
use parquet::basic::Compression;

use crate::error::{Error, Result};
use crate::varint;

/// Snappy is slowest on values that it can hardly compress. After a page of such values, this many pages store theirs
/// as uncompressed literals.
const PAGES_TO_SKIP: u8 = 15;
const LONGEST_LITERAL: usize = 1 << 16;

thread_local! {
    static SNAPPY: RefCell<snap::raw::Encoder> = snap::raw::Encoder::new().into();
    static ZSTD: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    static SCRATCH: RefCell<Vec<u8>> = RefCell::default();
}

#[derive(Clone, Copy)]
pub enum PageCompressor {
    Snappy { pages_to_skip: u8 },
    Zstd,
}

impl PageCompressor {
    pub fn of(compression: Compression) -> Option<Self> {
        match compression {
            Compression::SNAPPY => Some(Self::Snappy { pages_to_skip: 0 }),
            Compression::ZSTD(_) => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn compression(self) -> Compression {
        match self {
            Self::Snappy { .. } => Compression::SNAPPY,
            Self::Zstd => Compression::ZSTD(Default::default()),
        }
    }

    /// Compresses a page, whose last `plain_bytes` are plain-encoded values.
    pub fn compress(&mut self, page: &[u8], plain_bytes: usize) -> Result<Bytes> {
        let Self::Snappy { pages_to_skip } = self else { return zstd(page) };
        let (start, values) = page.split_at(page.len() - plain_bytes);
        // After its length prefix, a Snappy stream only refers backwards, so the two parts can be compressed separately
        // and joined.
        let mut packed = Vec::new();
        varint::push(page.len() as u64, &mut packed);
        push_snappy(start, &mut packed)?;
        if *pages_to_skip > 0 && !values.is_empty() {
            *pages_to_skip -= 1;
            push_literals(values, &mut packed);
        } else if push_snappy(values, &mut packed)? * 8 > values.len() * 7 {
            *pages_to_skip = PAGES_TO_SKIP;
        }
        Ok(packed.into())
    }
}

/// Appends `bytes` compressed, without Snappy's length prefix, and returns how many bytes were appended.
fn push_snappy(bytes: &[u8], packed: &mut Vec<u8>) -> Result<usize> {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(snap::raw::max_compress_len(bytes.len())), 0);
        let end = SNAPPY.with_borrow_mut(|encoder| encoder.compress(bytes, scratch)).map_err(Error::fatal)?;
        let length_bytes = 1 + scratch.iter().take_while(|byte| **byte >= 0x80).count();
        packed.reserve_exact(end - length_bytes);
        packed.extend_from_slice(&scratch[length_bytes..end]);
        Ok(end - length_bytes)
    })
}

fn push_literals(bytes: &[u8], packed: &mut Vec<u8>) {
    const LENGTH_IN_TWO_BYTES: u8 = 61 << 2;
    packed.reserve_exact(bytes.len() + 3 * bytes.len().div_ceil(LONGEST_LITERAL));
    for literal in bytes.chunks(LONGEST_LITERAL) {
        packed.push(LENGTH_IN_TWO_BYTES);
        packed.extend_from_slice(&((literal.len() - 1) as u16).to_le_bytes());
        packed.extend_from_slice(literal);
    }
}

fn zstd(page: &[u8]) -> Result<Bytes> {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(zstd::zstd_safe::compress_bound(page.len())), 0);
        let end = ZSTD.with_borrow_mut(|context| context.compress(&mut scratch[..], page, 1));
        Ok(Bytes::copy_from_slice(&scratch[..end.map_err(zstd::zstd_safe::get_error_name).map_err(Error::fatal)?]))
    })
}
