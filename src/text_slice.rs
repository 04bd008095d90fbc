//! Handles short text as a block of fixed size. Comparing or copying a block takes an instruction or two, whereas doing
//! so for a variable length is a function call, with branches on the length that are hard to predict.

use arrow::array::StringArray;

pub const BLOCK_BYTES: usize = 32;
/// UTF-8 never has this byte, so two texts are equal exactly if their padded blocks are.
pub const PADDING: u8 = 0xff;

pub type Block = [u8; BLOCK_BYTES];

/// When flattened, the block at offset `BLOCK_BYTES - n` has `n` zeros, and then padding.
const PADDINGS: [Block; 2] = [[0; BLOCK_BYTES], [PADDING; BLOCK_BYTES]];

/// A piece of UTF-8, with the bytes that follow it in its buffer.
#[derive(Clone, Copy, Default)]
pub struct TextSlice<'a> {
    pub rest: &'a [u8],
    pub length: usize,
}

impl<'a> TextSlice<'a> {
    pub fn whole(text: &'a [u8]) -> Self {
        Self { rest: text, length: text.len() }
    }

    /// Returns a function that gives the text of any row of the array.
    #[inline(always)]
    pub fn of_rows(array: &'a StringArray) -> impl Fn(u32) -> Self + Copy {
        let (offsets, bytes) = (array.value_offsets(), array.value_data());
        #[inline(always)]
        move |row| {
            let (start, end) = (offsets[row as usize] as usize, offsets[row as usize + 1] as usize);
            Self { rest: &bytes[start..], length: end - start }
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    /// Returns the text and the bytes after it, or `None` if the text is longer than a block or the buffer ends sooner.
    #[inline(always)]
    pub fn block(self) -> Option<&'a Block> {
        self.rest.first_chunk().filter(|_| self.length <= BLOCK_BYTES)
    }

    /// Returns the text followed by padding, or `None` if the text is longer than a block.
    #[inline(always)]
    pub fn padded(self) -> Option<Block> {
        let padding: &Block = PADDINGS.as_flattened()[BLOCK_BYTES.checked_sub(self.length)?..].first_chunk()?;
        let mut block = match self.rest.first_chunk() {
            Some(&block) => block,
            None => copy_to_block(self.rest),
        };
        for at in 0..BLOCK_BYTES {
            block[at] |= padding[at];
        }
        Some(block)
    }

    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match self.block() {
            Some(block) => out.extend_from_slice(block),
            None => append_exactly(self.bytes(), out),
        }
        out.truncate(end);
    }

    /// Copies the text to `out` from position `at`. It may overwrite a block's worth of bytes there, and it lengthens
    /// `out` if need be.
    #[inline(always)]
    pub fn write_at(self, at: usize, out: &mut Vec<u8>) {
        match (self.block(), out.get_mut(at..).and_then(<[u8]>::first_chunk_mut)) {
            (Some(block), Some(room)) => *room = *block,
            _ => write_exactly(self.bytes(), at, out),
        }
    }
}

#[cold]
fn copy_to_block(bytes: &[u8]) -> Block {
    let mut block = Block::default();
    block[..bytes.len()].copy_from_slice(bytes);
    block
}

/// If this function or the next were inlined, LLVM would merge it with the copy of a block, and always call `memcpy`.
#[inline(never)]
fn append_exactly(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(bytes);
}

#[inline(never)]
fn write_exactly(bytes: &[u8], at: usize, out: &mut Vec<u8>) {
    let end = at + bytes.len();
    if out.len() < end + BLOCK_BYTES {
        out.resize(end + end / 2 + BLOCK_BYTES, 0);
    }
    out[at..end].copy_from_slice(bytes);
}
