//! Decodes file formats into Arrow, and encodes Arrow for output. When reading, one thread cuts its input into chunks,
//! and any thread decodes them.

mod archive;
mod avro;
mod columnar;
mod compression;
mod context;
mod csv;
mod decoded;
mod envelope;
mod excel;
mod json;
mod names;
mod options;
mod originals;
mod packing;
mod parquet;
mod reader;
mod records;
mod spelling;
mod split;
mod type_hints;
pub mod write;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::columnar::{LegacyCalendar, parquet_metadata};
pub use self::compression::compression_of;
pub use self::decoded::Decoded;
pub use self::envelope::Envelope;
pub use self::names::format_by_name;
pub use self::options::Options;
pub use self::originals::Originals;
pub use self::parquet::{ParquetWriter, RowGroup};
pub use self::reader::{Chunk, Reader, SchemaInference};
pub use self::records::{NOT_UTF8, Records, as_text};
use crate::error::Error;
use crate::record::{FormatHints, Resume};

/// The chunk size is chosen so that a chunk, its index and its arrays fit in one core's cache together.
pub const CHUNK_BYTES: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 32 << 20;

/// A file to read.
pub struct Input<'a> {
    /// The file's position in the batch.
    pub file: usize,
    pub path: &'a str,
    pub size: u64,
    pub folders: Vec<FolderColumn>,
    pub resume: Option<Resume>,
    /// A handle to the same bytes, if they are on disk and so can be read in any order.
    pub on_disk: Option<std::fs::File>,
}

/// A `key=value` folder on a file's path.
#[derive(Clone, Debug)]
pub struct FolderColumn {
    pub name: String,
    pub value: Option<String>,
}

/// What reading a file gives beside its chunks.
#[derive(Default)]
pub struct Outcome {
    pub resume: Option<Resume>,
    pub warnings: Vec<String>,
    pub hints: FormatHints,
    /// The lines that `skip_footer` covers, for each text in the file.
    pub footers: Vec<String>,
}

/// Why reading a file stopped.
#[derive(Debug)]
pub enum ReadError {
    /// The file is at fault. It is marked failed, and the stream goes on.
    Unreadable(String),
    /// The file changed or went away while it was read. The next listing will say what it is now.
    Changed,
    /// The start of the file was not enough to tell its types or notation. The caller must run schema inference on the
    /// batch, and then read it again.
    NeedsInference,
    /// The batch cannot go on.
    Batch(Error),
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Batch(error)
    }
}

impl From<std::io::Error> for ReadError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(format!(
            "cannot be decompressed ({error}): it is cut short or damaged, or `compression` or its extension is wrong"
        ))
    }
}

/// Runs `read`, and reports a panic as an unreadable file. The libraries for Parquet, ORC and workbooks all panic on some
/// damaged files.
fn catching_panics<T>(
    format: &str,
    read: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T, ReadError> {
    let outcome = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err("it is damaged, or holds a value that the reader cannot".into()));
    outcome.map_err(|cause| {
        ReadError::Unreadable(format!("cannot be read as {format} ({cause}); to pass over other files, set `glob`"))
    })
}

impl ReadError {
    fn too_long(line: u64, advice: &str) -> Self {
        Self::Unreadable(format!("line {line}: a record is over {} MiB, the limit; {advice}", MAX_RECORD_BYTES >> 20))
    }

    fn grown(line: u64) -> Self {
        Self::Unreadable(format!(
            "line {line} grew after it was loaded, so the table holds only its start. Correct that row, and send \
             the rest under a new name; write files under a name that ends in .tmp until they are whole"
        ))
    }
}
