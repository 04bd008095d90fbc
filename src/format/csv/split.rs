//! Cuts a stream of text into chunks of whole records, which any thread can then decode.

use std::io::Read;

use bytes::{Buf, Bytes, BytesMut};

use super::dialect::Dialect;
use super::tokenize::{Index, tokenize};
use super::{CHUNK_BYTES, MAX_RECORD_BYTES, ReadError};

pub struct Splitter<'a> {
    text: &'a mut dyn Read,
    buffer: BytesMut,
    /// How many bytes to read at once. It starts near the file's size, so that a small file gets a small buffer.
    step: usize,
    pub is_drained: bool,
    /// The byte offset in the text at which the buffer starts.
    pub offset: u64,
    pub line: u64,
}

pub struct Piece {
    pub bytes: Bytes,
    /// The piece's index, if it had to be tokenised to find its end.
    pub index: Option<Index>,
    pub first_line: u64,
    /// How many line breaks the piece holds.
    pub lines: u64,
    pub is_last: bool,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a mut dyn Read, size_hint: u64) -> Self {
        let step = (size_hint as usize).saturating_add(64);
        Self { text, buffer: BytesMut::new(), step, is_drained: false, offset: 0, line: 1 }
    }

    pub fn buffered(&self) -> &[u8] {
        &self.buffer
    }

    pub fn fill(&mut self, wanted: usize) -> Result<(), ReadError> {
        let mut filled = self.buffer.len();
        while filled < wanted && !self.is_drained {
            if filled == self.buffer.len() {
                self.buffer.resize(wanted.min(filled.saturating_add(self.step)), 0);
                self.step = self.step.saturating_mul(4);
            }
            let count = self.text.read(&mut self.buffer[filled..])?;
            filled += count;
            self.is_drained = count == 0;
        }
        self.buffer.truncate(filled);
        Ok(())
    }

    /// Doubles the buffer, for a record that does not end within it.
    pub fn grow(&mut self, reserve: usize) -> Result<(), ReadError> {
        // The buffer may grow a little past the record limit, so that the tokenizer can give up on a quote that opens
        // early in the record.
        let most = MAX_RECORD_BYTES + CHUNK_BYTES + reserve;
        if self.buffer.len() >= most {
            return Err(ReadError::too_long(self.line, "if lines end in something unusual, set `line_sep`"));
        }
        self.fill((self.buffer.len() * 2).min(most))
    }

    pub fn skip_to(&mut self, offset: u64, dialect: &Dialect) -> Result<(), ReadError> {
        while self.offset < offset {
            self.fill(CHUNK_BYTES)?;
            let mut count = self.buffer.len().min((offset - self.offset) as usize);
            if count == 0 {
                return Err(ReadError::Changed);
            }
            // A CRLF must not be counted in two halves.
            count -= usize::from(count > 1 && count == self.buffer.len() && self.buffer[count - 1] == b'\r');
            self.line += dialect.count_lines(&self.buffer[..count]);
            self.offset += count as u64;
            self.buffer.advance(count);
        }
        self.fill(CHUNK_BYTES)
    }

    /// Returns the next piece. The last one is at least `reserve` bytes long, so that a file's footer is not split.
    pub fn next(&mut self, dialect: &Dialect, reserve: usize) -> Result<Option<Piece>, ReadError> {
        self.fill(CHUNK_BYTES + 2 * reserve)?;
        let (length, index) = loop {
            if self.is_drained && self.buffer.len() <= CHUNK_BYTES + 2 * reserve {
                // The last piece is tokenised here to learn whether it ends inside quotes, which matters if the file
                // grows later.
                break (
                    self.buffer.len(),
                    dialect.has_quotes(&self.buffer).then(|| tokenize(&self.buffer, dialect, usize::MAX, true)),
                );
            }
            if let Some(end) = dialect.evident_end(&self.buffer[..CHUNK_BYTES]) {
                break (end, None);
            }
            let visible = if self.is_drained { &self.buffer[..] } else { &self.buffer[..self.buffer.len() - reserve] };
            let index = tokenize(visible, dialect, CHUNK_BYTES, self.is_drained);
            if index.length > 0 {
                break (index.length, Some(index));
            }
            self.grow(reserve)?;
        };
        let bytes = self.buffer.split_to(length).freeze();
        let first_line = self.line;
        let lines = dialect.count_lines(&bytes);
        self.line += lines;
        self.offset += length as u64;
        Ok((length > 0).then(|| Piece {
            bytes,
            index,
            first_line,
            lines,
            is_last: self.is_drained && self.buffer.is_empty(),
        }))
    }
}
