//! Reads CSV. One thread opens a file, decides how it is laid out and cuts it into chunks; any thread decodes them.

mod binding;
mod column;
mod decode;
mod dialect;
mod fields;
mod header;
mod infer;
mod inference;
mod layout;
mod messages;
mod options;
mod quoting;
mod reading;
mod records;
mod separator;
mod split;
mod suggestion;
mod text;
mod tokenize;

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;

use self::binding::Binding;

use self::fields::Fields;
use self::infer::Findings;
use self::layout::Layout;
pub use self::options::Options;
use self::reading::Reading;

pub use self::inference::SchemaInference;
use self::split::{Piece, Splitter};
use self::tokenize::{Index, QuoteFault, sample, tokenize};
use super::compression::{compression_of, unpack};
use super::{CHUNK_BYTES, FolderColumn, Input, MAX_RECORD_BYTES, Outcome, ReadError, names, spelling};
use crate::definition::{FileCompression, OnNewColumns};
use crate::record::{InputSchema, Resume};

/// Reads the files of one attempt at a batch.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub options: &'a Options,
    pub schema: &'a InputSchema,
    /// The result of schema inference over the whole batch, if that was needed.
    pub inference: Option<&'a SchemaInference>,
    /// Whether this reader is running the schema inference pass.
    pub is_inferring: bool,
}

/// One text (a file, or a member of an archive) and the decisions about how to read it.
pub struct Part {
    pub file: usize,
    member: usize,
    pub member_name: Option<String>,
    pub layout: Layout,
    folders: Vec<FolderColumn>,
    binding: Binding,
    readings: Vec<Reading>,
    /// Whether the records are independent messages, so that a fault in one must not fail the others.
    is_messages: bool,
}

/// Returns the last lines of `text` that are not blank.
fn last_lines(text: &[u8], count: usize) -> String {
    let lines = text.rsplit(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.trim_ascii().is_empty());
    let mut last = Vec::from_iter(lines.take(count).map(String::from_utf8_lossy));
    last.reverse();
    last.join("\n")
}

pub type Emit<'a> = dyn FnMut(Chunk) -> Result<(), ReadError> + 'a;

impl Reader<'_> {
    pub fn read(&self, raw: &mut dyn Read, input: &Input, emit: &mut Emit) -> Result<Outcome, ReadError> {
        let compression = compression_of(input.path, self.options.compression);
        let mut outcome = Outcome::default();
        let mut members = 0..;
        let extensions = if self.options.sheet.is_some() { names::EXCEL } else { names::CSV };
        let passed_over = unpack(raw, compression, extensions, |bytes, name| {
            let mut text: Box<dyn Read> = match &self.options.sheet {
                Some(sheet) => Box::new(sheet.text(bytes)?),
                None => Box::new(spelling::decoded(names::require_text(bytes)?, self.options.encoding)),
            };
            let splitter = Splitter::new(&mut text, input.size);
            self.read_text(splitter, input, (members.next().unwrap_or(0), name), &mut outcome, emit)
        })?;
        outcome.warnings.extend(passed_over);
        let is_packed = compression != FileCompression::None || self.options.sheet.is_some();
        if is_packed || self.options.given.skip_footer.is_some_and(|lines| lines > 0) {
            outcome.resume = None;
        }
        Ok(outcome)
    }

    fn read_text(
        &self,
        mut splitter: Splitter,
        input: &Input,
        member: (usize, Option<&str>),
        outcome: &mut Outcome,
        emit: &mut Emit,
    ) -> Result<(), ReadError> {
        let Some(part) = self.open(&mut splitter, input, member, outcome)? else {
            outcome.resume = Some(Resume { offset: 0, unterminated: false, open_quote: None });
            return Ok(());
        };
        let part = Arc::new(part);
        let options = self.options;
        let dialect = &part.layout.dialect;
        splitter.skip_to(part.layout.data_start as u64, dialect)?;
        let first_line = splitter.line;
        let mut unterminated = false;
        if let Some(resume) = input.resume.filter(|resume| resume.offset > splitter.offset) {
            splitter.skip_to(resume.offset, dialect)?;
            unterminated = resume.unterminated;
            let next_line = splitter.buffered().split(|&byte| byte == b'\n').next().unwrap_or_default();
            let closes_a_quote = next_line.iter().filter(|&&byte| Some(byte) == dialect.quote).count() % 2 == 1;
            let is_continued = unterminated && dialect.line_break(splitter.buffered()).is_none();
            if closes_a_quote && let Some(line) = resume.open_quote {
                return Err(ReadError::grown(line));
            }
            if is_continued {
                return Err(ReadError::grown(splitter.line));
            }
        }
        let reserve = (16 + 4 * options.given.skip_footer.unwrap_or(0)) << 10;
        let mut number = 0;
        let mut open_quote = None;
        while let Some(piece) = splitter.next(dialect, reserve)? {
            unterminated = !dialect.ends_line(&piece.bytes);
            if let Some(count) = options.given.skip_footer.filter(|_| piece.is_last) {
                outcome.footers.push(last_lines(&piece.bytes, count));
            }
            let unclosed = match &piece.index {
                Some(index) if piece.is_last && dialect.multi_line => {
                    index.records.iter().rfind(|record| record.fault == Some(QuoteFault::Unclosed))
                }
                _ => None,
            };
            open_quote =
                unclosed.map(|record| piece.first_line + dialect.count_lines(&piece.bytes[..record.start as usize]));
            emit(Chunk { part: Arc::clone(&part), is_first: piece.first_line == first_line, piece, number })?;
            number += 1;
        }
        if number == 0 {
            // A file that has only a header still adds its columns, so it emits an empty chunk.
            let piece = Piece { bytes: Bytes::new(), index: None, first_line: splitter.line, lines: 0, is_last: true };
            emit(Chunk { part: Arc::clone(&part), is_first: false, piece, number })?;
        }
        outcome.resume = Some(Resume { offset: splitter.offset, unterminated, open_quote });
        Ok(())
    }

    /// Decides how to read a text from its first lines. Returns `None` if the text is empty.
    fn open(
        &self,
        splitter: &mut Splitter,
        input: &Input,
        (member, member_name): (usize, Option<&str>),
        outcome: &mut Outcome,
    ) -> Result<Option<Part>, ReadError> {
        splitter.fill(CHUNK_BYTES)?;
        let layout = loop {
            let head = head(splitter, self.options)?;
            match Layout::find(head, splitter.is_drained, self.options, self.schema).map_err(ReadError::Unreadable)? {
                Some(layout) => break layout,
                None if splitter.is_drained => return Ok(None),
                None => splitter.grow(0)?,
            }
        };
        let binding =
            Binding::new(&layout, &input.folders, self.schema, self.options).map_err(ReadError::Unreadable)?;
        let adds_fields = self.schema.columns.is_empty() || self.options.new_columns() == OnNewColumns::Add;
        if !self.is_inferring && (!binding.new_folders.is_empty() || (adds_fields && !binding.new_fields.is_empty())) {
            return Err(match self.inference {
                None => ReadError::NeedsInference,
                Some(_) => ReadError::Unreadable("brings more columns than the schema has room for".to_owned()),
            });
        }
        let inferred = self.inference.and_then(|inference| inference.findings(input.file, member));
        let findings = match inferred.filter(|findings| findings.len() == layout.names.len()) {
            Some(findings) => findings.to_vec(),
            None => self.sample_findings(
                &head(splitter, self.options)?[layout.data_start..],
                &layout,
                &binding,
                splitter.is_drained,
            ),
        };
        let mut earlier = self.schema.hints.clone();
        if let Some(inference) = self.inference {
            earlier += inference.hints();
        }
        let (readings, hints) = inference::readings(&binding, self.schema, &findings, &layout.dialect.sep, &earlier);
        outcome.hints += &hints;
        outcome.warnings.extend_from_slice(&binding.warnings);
        outcome.warnings.extend(layout.warnings());
        let member_name = member_name.map(String::from);
        let folders = input.folders.clone();
        Ok(Some(Part { file: input.file, member, member_name, layout, folders, binding, readings, is_messages: false }))
    }

    fn sample_findings(&self, text: &str, layout: &Layout, binding: &Binding, is_final: bool) -> Vec<Findings> {
        let width = layout.names.len();
        let mut findings = vec![Findings::default(); width];
        let questions = inference::questions(binding, self.schema, width);
        if questions.iter().any(Option::is_some) {
            let mut index = sample(text, &layout.dialect, is_final);
            index.records.retain(|record| {
                record.fault.is_none() && (width..=layout.max_fields).contains(&(record.fields as usize))
            });
            let fields = Fields { text, index: &index, dialect: &layout.dialect };
            inference::observe(fields, &index.records, &questions, self.options, &mut findings);
        }
        findings
    }
}

/// The start of a text, up to its last whole character.
fn head<'a>(splitter: &'a Splitter, options: &Options) -> Result<&'a str, ReadError> {
    let bytes = splitter.buffered();
    // A stray NUL is text. UTF-16 has one in most characters, and other binary files are not UTF-8.
    let start = &bytes[..bytes.len().min(8 << 10)];
    let nuls = memchr::memchr_iter(0, start).count();
    let is_not_utf8 = || std::str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    if nuls > 1 && (nuls * 8 > start.len() || is_not_utf8()) && !options.dialect.sep.contains('\0') {
        return Err(ReadError::Unreadable(
            "is a binary file, not CSV. If it is UTF-16 text, set `encoding`; if it is compressed, `compression`; \
             to pass over such files, `glob`"
                .to_owned(),
        ));
    }
    let whole = match simdutf8::compat::from_utf8(bytes) {
        Ok(text) => return Ok(text),
        Err(error) if error.error_len().is_none() && !splitter.is_drained => error.valid_up_to(),
        Err(_) => bytes.len(),
    };
    checked(&bytes[..whole], 1, options)
}

fn checked<'a>(bytes: &'a [u8], first_line: u64, options: &Options) -> Result<&'a str, ReadError> {
    spelling::checked(bytes, options.encoding, |at| first_line + options.dialect.count_lines(&bytes[..at]))
}

/// A run of whole records from one text.
pub struct Chunk {
    pub part: Arc<Part>,
    piece: Piece,
    number: u64,
    /// Whether the chunk starts right below the header.
    is_first: bool,
}

impl Chunk {
    pub fn text_bytes(&self) -> usize {
        self.piece.bytes.len()
    }

    /// Splits the chunk into parts of `most` records. The last part also takes the remainder, so that a file's footer
    /// is not split.
    pub fn in_parts(self, most: usize) -> Vec<Self> {
        let Self { part, piece, number, is_first } = &self;
        if piece.lines < 2 * most as u64 {
            return vec![self];
        }
        let dialect = &part.layout.dialect;
        let records = tokenize(&piece.bytes, dialect, usize::MAX, true).records;
        let cuts = records.iter().step_by(most).take(records.len() / most).skip(1).map(|record| record.start as usize);
        let mut start = 0;
        let mut first_line = piece.first_line;
        let up_to = |end: usize| {
            let bytes = piece.bytes.slice(std::mem::replace(&mut start, end)..end);
            let lines = dialect.count_lines(&bytes);
            let is_last = piece.is_last && end == piece.bytes.len();
            first_line += lines;
            Self {
                part: Arc::clone(part),
                piece: Piece { bytes, index: None, first_line: first_line - lines, lines, is_last },
                number: *number,
                is_first: *is_first && first_line - lines == piece.first_line,
            }
        };
        cuts.chain([piece.bytes.len()]).map(up_to).collect()
    }

    pub fn tokenized(self, options: &Options) -> Result<Text, ReadError> {
        let Piece { bytes, index, first_line, is_last, .. } = self.piece;
        checked(&bytes, first_line, options)?;
        let dialect = &self.part.layout.dialect;
        let index = index.unwrap_or_else(|| tokenize(&bytes, dialect, usize::MAX, true));
        Ok(Text {
            has_quotes: dialect.has_quotes(&bytes),
            part: self.part,
            bytes,
            index,
            first_line,
            is_first: self.is_first,
            is_last,
        })
    }

    /// Whether schema inference examines this chunk. The sampled chunks are spread evenly, starting with the first.
    fn is_sampled(&self, ratio: f64) -> bool {
        (self.number as f64 * ratio).fract() < ratio
    }
}

/// A chunk that is known to be UTF-8, with its records found.
pub struct Text {
    pub part: Arc<Part>,
    bytes: Bytes,
    index: Index,
    first_line: u64,
    is_first: bool,
    is_last: bool,
    has_quotes: bool,
}

impl Text {
    fn fields(&self) -> Fields<'_> {
        // SAFETY: `Chunk::tokenized` and `decode_messages` make every `Text`, and have checked these bytes.
        let text = unsafe { std::str::from_utf8_unchecked(&self.bytes) };
        Fields { text, index: &self.index, dialect: &self.part.layout.dialect }
    }

    /// Returns a record's text as it arrived.
    pub fn record(&self, origin: u32) -> &str {
        self.fields().whole(&self.index.records[origin as usize])
    }

    /// Returns the number of the line on which each of these records starts. `origins` must ascend.
    pub fn lines(&self, origins: impl IntoIterator<Item = u32>) -> Vec<u64> {
        let mut at = 0;
        let mut line = self.first_line;
        let line_of = |origin: u32| {
            let start = self.index.records[origin as usize].start as usize;
            line += self.part.layout.dialect.count_lines(&self.bytes[std::mem::replace(&mut at, start)..start]);
            line
        };
        origins.into_iter().map(line_of).collect()
    }
}
