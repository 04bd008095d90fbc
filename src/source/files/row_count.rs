//! `row_count`: how many records a file's sender says that it has.

use std::io::Read;

use regex::Regex;
use tokio::runtime::Handle;

use super::SourceFolder;
use crate::definition::{CountSource, RowCount};
use crate::error::{Error, Result};
use crate::format::{Outcome, ReadError};

const LAST_NUMBER: &str = r"(\d+)\D*$";
const MAX_MARKER_BYTES: u64 = 1 << 20;

pub struct DeclaredCount {
    from: CountSource,
    pattern: Regex,
}

impl DeclaredCount {
    pub fn new(given: &RowCount) -> Result<Self> {
        match Regex::new(given.pattern.as_deref().unwrap_or(LAST_NUMBER)) {
            Ok(pattern) if pattern.captures_len() > 1 => Ok(Self { from: given.from, pattern }),
            _ => Err(Error::invalid(r"write a regular expression with the number as a group, like 'rows=(\d+)'")
                .at("pattern")),
        }
    }

    /// Returns the number that is declared for a file that has been read, or `None` if `clean_source` has removed its
    /// marker. This function blocks.
    pub fn of(&self, path: &str, outcome: &Outcome, source: &SourceFolder) -> Result<Option<u64>, ReadError> {
        let (CountSource::Marker, Some(name)) = (self.from, &source.scope.marker) else {
            // Each member of an archive has a trailer of its own.
            let counts = outcome.footers.iter().map(|footer| self.number_in(footer)).sum::<Option<u64>>();
            return counts.filter(|_| !outcome.footers.is_empty()).map(Some).ok_or_else(|| self.absent());
        };
        let Some(marker) = Handle::current().block_on(source.version_at(&name.of(path)))? else { return Ok(None) };
        let mut reader = source.open(&marker)?;
        let mut bytes = Vec::new();
        if marker.size > 0 {
            let read = reader.by_ref().take(MAX_MARKER_BYTES).read_to_end(&mut bytes).map_err(ReadError::from);
            reader.with_real_cause(read)?;
        }
        let is_being_written = reader.file().is_some_and(|file| super::local::has_writer(file) == Some(true));
        match self.number_in(encoding_rs::UTF_8.decode(&bytes).0.trim_end()) {
            _ if is_being_written => Err(ReadError::Changed),
            count => count.map(Some).ok_or_else(|| self.absent()),
        }
    }

    /// The cause for which a file with this many records fails, if it does.
    pub fn mismatch(&self, declared: u64, found: u64) -> Option<String> {
        (declared != found)
            .then(|| format!("has {found} record(s), and its {} says {declared}; see `row_count`", self.place()))
    }

    fn number_in(&self, text: &str) -> Option<u64> {
        self.pattern.captures(text)?.get(1)?.as_str().replace([',', '.', '_', ' '], "").parse().ok()
    }

    fn absent(&self) -> ReadError {
        ReadError::Unreadable(format!(
            "its {} gives no count that `row_count` can find; it may be cut short",
            self.place()
        ))
    }

    fn place(&self) -> &'static str {
        if self.from == CountSource::Marker { "marker" } else { "trailer" }
    }
}
