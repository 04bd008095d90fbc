//! Bytes to Arrow.

mod compression;
pub mod csv;

pub use self::compression::compression_of;
use crate::error::Error;

/// Why reading a file stopped.
#[derive(Debug)]
pub enum ReadError {
    /// The file is at fault. It is marked failed, and the stream goes on.
    Unreadable(String),
    /// The file changed or went away while it was read. The next listing will say what it is now.
    Changed,
    /// The head of the file was not enough to tell its types or notation: survey the batch, then read again.
    NeedsSurvey,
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
