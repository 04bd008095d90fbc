//! Cuts a text into lines, or into the documents and array elements of JSON.

use std::io::{BufRead, BufReader, Read};

use super::{MAX_RECORD_BYTES, ReadError, Records};
use crate::record::Resume;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Splitter<'a> {
    pub records: Records,
    pub emit: &'a mut dyn FnMut(Records) -> Result<(), ReadError>,
}

impl Splitter<'_> {
    pub fn json(
        self,
        mut text: impl Read,
        multi_line: Option<bool>,
        resume: Option<Resume>,
    ) -> Result<Option<Resume>, ReadError> {
        let mut head = Vec::new();
        text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut head)?;
        let text = head.as_slice().chain(text);
        if multi_line.unwrap_or_else(|| resume.is_none_or(|resume| resume.offset == 0) && spans_lines(&head)) {
            self.documents(text).map(|()| None)
        } else {
            self.lines(text, false, resume).map(Some)
        }
    }

    pub fn lines(mut self, text: impl Read, keeps_blank: bool, resume: Option<Resume>) -> Result<Resume, ReadError> {
        let mut text = BufReader::with_capacity(BUFFER_BYTES, text);
        let loaded = resume.map_or(0, |resume| resume.offset);
        let mut gathered = Vec::new();
        let mut end = Resume { offset: 0, unterminated: false, open_quote: None };
        for number in 1.. {
            // Only a line that crosses the end of the buffer has to be copied together.
            let buffered = memchr::memchr(b'\n', text.buffer()).map_or(0, |at| at + 1);
            gathered.clear();
            if buffered == 0 && text.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut gathered)? == 0 {
                break;
            }
            let line = if buffered == 0 { &gathered[..] } else { &text.buffer()[..buffered] };
            if line.len() > MAX_RECORD_BYTES {
                return Err(ReadError::too_long(number, "each line must be one record"));
            }
            let record = line.strip_suffix(b"\n").unwrap_or(line);
            let record = record.strip_suffix(b"\r").unwrap_or(record);
            if end.offset >= loaded && (keeps_blank || !record.trim_ascii().is_empty()) {
                self.push(record, number)?;
            } else if (end.offset + 1..end.offset + record.len() as u64).contains(&loaded) {
                return Err(ReadError::grown(number));
            }
            (end.offset, end.unterminated) = (end.offset + line.len() as u64, !line.ends_with(b"\n"));
            text.consume(buffered);
        }
        self.finish().map(|()| end)
    }

    /// Splits JSON that spans lines into records by following only brackets and quotes. Whether a record is valid JSON
    /// is found out when it is decoded.
    fn documents(mut self, text: impl Read) -> Result<(), ReadError> {
        let mut record = Vec::new();
        let mut nesting = Nesting::default();
        let mut is_in_array = false;
        let mut line = 1;
        let mut first_line = 1;
        let mut text = BufReader::with_capacity(BUFFER_BYTES, text);
        while let buffer @ &[byte, ..] = text.fill_buf()? {
            let mut piece = &buffer[..1];
            let is_between = nesting.is_closed()
                && (byte.is_ascii_whitespace() || byte == b',' || byte == if is_in_array { b']' } else { b'[' });
            if is_between {
                is_in_array ^= matches!(byte, b'[' | b']');
            } else {
                first_line = if record.is_empty() { line } else { first_line };
                piece = &buffer[..nesting.follow_to_close(buffer).map_or(buffer.len(), |last| last + 1)];
                record.extend_from_slice(piece);
            }
            if !record.is_empty() && (is_between || (nesting.is_closed() && piece.ends_with(b"}"))) {
                self.push(&record, first_line)?;
                record.clear();
            }
            if record.len() > MAX_RECORD_BYTES {
                return Err(ReadError::too_long(first_line, "give the records as an array, or one on each line"));
            }
            line += memchr::memchr_iter(b'\n', piece).count() as u64;
            let length = piece.len();
            text.consume(length);
        }
        if is_in_array || !nesting.is_closed() {
            return Err(ReadError::Unreadable(format!(
                "a bracket or quote is still open after line {first_line}, so the file is cut short or damaged; \
                 if each line is one record, set `multi_line: false`"
            )));
        }
        if !record.is_empty() {
            self.push(&record, first_line)?;
        }
        self.finish()
    }

    fn push(&mut self, record: &[u8], line: u64) -> Result<(), ReadError> {
        self.records.push(record, line);
        if self.records.is_full() { (self.emit)(self.records.take()) } else { Ok(()) }
    }

    fn finish(self) -> Result<(), ReadError> {
        if self.records.count() > 0 { (self.emit)(self.records) } else { Ok(()) }
    }
}

/// Whether a text starts with an array of objects, or with an object that does not have its line to itself.
fn spans_lines(head: &[u8]) -> bool {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let second = lines.next().unwrap_or_default();
    let mut nesting = Nesting::default();
    let end = nesting.follow_to_close(first);
    match (head.trim_ascii_start(), end) {
        ([b'[', rest @ ..], _) => matches!(rest.trim_ascii_start().first(), Some(b'{' | b']')),
        // Amazon Data Firehose writes objects one after another, with nothing between them.
        ([b'{', ..], Some(end)) => first[end + 1..].trim_ascii().starts_with(b"{"),
        ([b'{', ..], None) => !nesting.is_quoted && (first.ends_with(b"[") || matches!(second, [b'"' | b',', ..])),
        _ => false,
    }
}

/// Tracks how deeply nested the current byte of a JSON text is.
#[derive(Default)]
pub struct Nesting {
    pub depth: usize,
    pub is_quoted: bool,
    is_escaped: bool,
}

impl Nesting {
    pub fn follow(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_quoted = !self.is_quoted,
            _ if self.is_quoted => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    /// Follows the bytes up to the first one after which no bracket or quote is open, and returns its position.
    fn follow_to_close(&mut self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|&byte| {
            self.follow(byte);
            self.is_closed()
        })
    }

    fn is_closed(&self) -> bool {
        self.depth == 0 && !self.is_quoted
    }
}
