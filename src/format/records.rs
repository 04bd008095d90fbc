//! A chunk of records whose boundaries are already known: lines, JSON documents or Kafka messages.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::decoded::Malformed;
use super::{CHUNK_BYTES, Envelope, FolderColumn, ReadError, spelling};

/// A chunk holds at most this many records, however short they are, because each takes a cell in every column.
const MAX_RECORDS: usize = 8192;
pub const NOT_UTF8: &str = "it is not UTF-8 text; `record` spells such bytes \\xNN";

#[derive(Default)]
pub struct Records {
    /// The position of the records' file or partition in the batch.
    pub(super) file: usize,
    pub(super) member: Option<String>,
    pub(super) folders: Vec<FolderColumn>,
    pub(super) envelopes: Vec<Envelope>,
    /// This is `Some` for quarantined records that came from a file. The inner value is the file's CSV header, if it
    /// had one.
    pub(super) header: Option<Option<Arc<str>>>,
    /// For records from the quarantine, the position of each in the batch that first read it.
    pub(super) positions: Vec<u64>,
    bytes: Vec<u8>,
    /// Where each record ends, and its line or offset.
    ends: Vec<(usize, u64)>,
}

/// Splits a message in the framing of Confluent's Schema Registry into its schema's id and its body.
pub(super) fn unframed(message: &[u8]) -> Option<(u32, &[u8])> {
    let ([0, id @ ..], body) = message.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes(*id), body))
}

impl Records {
    pub fn new(file: usize) -> Self {
        Self { file, ..Self::default() }
    }

    /// Starts a chunk of records from the quarantine. `folders` is `Some` if they came from a file.
    pub fn replayed(file: usize, header: Option<Arc<str>>, folders: Option<Vec<FolderColumn>>) -> Self {
        Self { header: folders.is_some().then_some(header), folders: folders.unwrap_or_default(), ..Self::new(file) }
    }

    pub fn push_replayed(&mut self, record: &[u8], line: u64, position: u64, envelope: Envelope) {
        self.positions.push(position);
        self.push_message(record, line, envelope);
    }

    pub fn push_message(&mut self, value: &[u8], offset: u64, envelope: Envelope) {
        self.push(value, offset);
        self.envelopes.push(envelope);
    }

    pub(super) fn push(&mut self, record: &[u8], line: u64) {
        self.bytes.extend_from_slice(record);
        self.ends.push((self.bytes.len(), line));
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn text_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// How many times as large as its first records the chunk is, both in records and in bytes.
    pub(super) fn times_as_large_as_first(&self, count: u32) -> usize {
        let (bytes, _) = self.ends[count as usize - 1];
        (self.count() / count as usize).min(self.bytes.len() / bytes.max(1))
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= CHUNK_BYTES || self.count() >= MAX_RECORDS
    }

    /// Returns the records so far, and leaves an empty chunk of the same file in their place.
    pub(super) fn take(&mut self) -> Self {
        let bytes = Vec::with_capacity(if self.is_full() { CHUNK_BYTES + (16 << 10) } else { 0 });
        let next = Self { member: self.member.clone(), folders: self.folders.clone(), bytes, ..Self::new(self.file) };
        std::mem::replace(self, next)
    }

    pub(super) fn in_parts(mut self, most: usize) -> Vec<Self> {
        if self.count() <= most {
            return vec![self];
        }
        let mut envelopes = std::mem::take(&mut self.envelopes).into_iter();
        let part = |first: usize| {
            let mut part = Self {
                member: self.member.clone(),
                folders: self.folders.clone(),
                header: self.header.clone(),
                ..Self::new(self.file)
            };
            for origin in first..self.count().min(first + most) {
                part.push(self.bytes_of(origin as u32), self.line_of(origin as u32));
                part.envelopes.extend(envelopes.next());
                part.positions.extend(self.positions.get(origin));
            }
            part
        };
        (0..self.count()).step_by(most).map(part).collect()
    }

    #[inline]
    pub(super) fn bytes_of(&self, origin: u32) -> &[u8] {
        let start = origin.checked_sub(1).map_or(0, |before| self.ends[before as usize].0);
        &self.bytes[start..self.ends[origin as usize].0]
    }

    /// The record, without the framing that Confluent's serializers put before JSON.
    #[inline]
    pub(super) fn body_of(&self, origin: u32) -> &[u8] {
        let bytes = self.bytes_of(origin);
        match unframed(bytes) {
            Some((_, body)) if !self.envelopes.is_empty() && body.trim_ascii_start().starts_with(b"{") => body,
            _ => bytes,
        }
    }

    pub(super) fn line_of(&self, origin: u32) -> u64 {
        self.ends[origin as usize].1
    }

    pub(super) fn tombstones(&self) -> Vec<u32> {
        (0..).zip(&self.envelopes).filter(|(_, envelope)| envelope.is_tombstone).map(|(origin, _)| origin).collect()
    }

    /// Fails a whole file that is not in the expected encoding. A message fails alone, when its text is asked for.
    pub(super) fn checked(&self, encoding: Option<&'static Encoding>) -> Result<TextRecords<'_>, ReadError> {
        let line_at = |at: usize| self.ends[self.ends.partition_point(|(end, _)| *end <= at)].1;
        let text = if self.envelopes.is_empty() {
            spelling::checked(&self.bytes, encoding, line_at)?
        } else {
            simdutf8::basic::from_utf8(&self.bytes).unwrap_or_default()
        };
        Ok(TextRecords { records: self, text })
    }

    /// The origins of all records but the tombstones.
    pub(super) fn origins(&self) -> impl Iterator<Item = u32> {
        (0..self.count() as u32)
            .filter(|&origin| self.envelopes.get(origin as usize).is_none_or(|envelope| !envelope.is_tombstone))
    }
}

/// Records whose encoding has been checked all at once, which is several times faster than checking each.
#[derive(Clone, Copy)]
pub(super) struct TextRecords<'a> {
    pub records: &'a Records,
    /// The bytes of all records. It is empty if some message is not UTF-8, and then each is checked alone.
    text: &'a str,
}

impl<'a> TextRecords<'a> {
    /// Every record but the tombstones, with its origin.
    pub fn iter(self) -> impl Iterator<Item = (u32, Result<&'a str, Malformed>)> {
        self.records.origins().map(move |origin| {
            let body = self.records.body_of(origin);
            let (end, _) = self.records.ends[origin as usize];
            let text = self.text.get(end - body.len()..end).or_else(|| simdutf8::basic::from_utf8(body).ok());
            (origin, text.ok_or_else(|| Malformed::record(NOT_UTF8)))
        })
    }
}

/// Returns bytes as text. Bytes that are not UTF-8 are written as `\xNN`, so that none is lost.
pub fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    let spelled = |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    std::str::from_utf8(bytes).map_or_else(|_| bytes.utf8_chunks().map(spelled).collect(), Cow::Borrowed)
}
