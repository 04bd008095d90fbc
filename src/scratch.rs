//! Room on the temporary disk for what outgrows memory. The files have no names, so even a killed process leaves nothing
//! behind.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// One temporary file, which is created when it is first needed, and is freed with the last of its extents.
#[derive(Default)]
pub struct Scratch(Mutex<Option<Extent>>);

/// A part of a temporary file.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    pub length: u64,
}

impl Scratch {
    pub fn allot(&self, length: u64) -> Result<Extent> {
        let mut last = self.0.lock();
        let (file, start) = match &*last {
            Some(last) => (Arc::clone(&last.file), last.start + last.length),
            None => (Arc::new(tempfile::tempfile().map_err(failed)?), 0),
        };
        Ok(last.insert(Extent { file, start, length }).clone())
    }

    pub fn store(&self, bytes: &[u8]) -> Result<Extent> {
        let extent = self.allot(bytes.len() as u64)?;
        extent.write(0, bytes).map(|()| extent)
    }
}

impl Extent {
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, self.start + offset).map_err(failed)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        read_range(&self.file, self.start + range.start..self.start + range.end).map_err(failed)
    }
}

pub fn read_range(file: &File, range: Range<u64>) -> std::io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
}

pub fn failed(cause: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::transient(format!(
        "cannot use the temporary folder {}: {cause}; make room there, or set TMPDIR",
        folder.display()
    ))
}
