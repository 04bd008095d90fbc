//! What a file's name and its first bytes say about its format.

use std::io::{Cursor, Read};

use super::ReadError;
use super::compression::compression_of;
use crate::definition::FileCompression;

pub const CSV: &[&str] = &["csv", "tsv"];
pub const JSON: &[&str] = &["json", "jsonl", "ndjson"];
pub const EXCEL: &[&str] = &["xlsx", "xlsm", "xls", "ods"];
const BY_FORMAT: [(&str, &[&str]); 6] =
    [("csv", CSV), ("json", JSON), ("parquet", &["parquet"]), ("orc", &["orc"]), ("excel", EXCEL), ("avro", &["avro"])];

pub fn extension(path: &str) -> String {
    path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default()
}

/// The label of the format that a file's extension names. That of its compression is passed over.
pub fn format_by_name(path: &str) -> Option<&'static str> {
    let is_packed = compression_of(path, None) != FileCompression::None;
    let extension = path.rsplit('.').nth(is_packed.into())?.to_lowercase();
    BY_FORMAT.iter().find(|(_, extensions)| extensions.contains(&extension.as_str())).map(|(format, _)| *format)
}

/// Returns the first bytes, and a reader that still gives all of them.
pub fn peek<R: Read>(mut bytes: R, count: u64) -> std::io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut start = Vec::with_capacity(count as usize);
    bytes.by_ref().take(count).read_to_end(&mut start)?;
    // Not every decoder can be read again once it has ended.
    let rest = bytes.take(if start.len() as u64 == count { u64::MAX } else { 0 });
    Ok((start.clone(), Cursor::new(start).chain(rest)))
}

/// Fails a file that starts like something other than text, with the option that would read it.
pub fn require_text<R: Read>(bytes: R) -> Result<impl Read + use<R>, ReadError> {
    let (start, bytes) = peek(bytes, 10)?;
    let (what, option) = match start[..] {
        [0x1f, 0x8b, ..] => ("compressed with gzip", "`compression` to `gzip`"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", "`compression` to `zstd`"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => {
            ("compressed with bzip2", "`compression` to `bzip2`")
        }
        [b'P', b'K', 3, 4, ..] => ("a workbook or a zip", "`format` to `excel`, or `compression` to `zip`"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("a workbook", "`format` to `excel`"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("Parquet", "`format` to `parquet`"),
        [b'O', b'b', b'j', 1, ..] => ("Avro", "`format` to `avro`"),
        _ => return Ok(bytes),
    };
    Err(ReadError::Unreadable(format!("is {what}, and not text; set {option}, or `glob` to pass over it")))
}
