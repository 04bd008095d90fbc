//! How a command ends: its exit status, and what it says about a failure.

use std::path::Path;

use serde::Serialize;

use crate::definition::locate_in_file;
use crate::error::{Error, ErrorKind, Place, printable};
use crate::record::Totals;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// The command finished, but could not read some file, or did not meet `--strict`.
pub const INCOMPLETE: u8 = 3;

/// Prints an error, and returns the exit status for it. `file` is the definition that the error's place is in.
pub fn report(error: &Error, stream: Option<&str>, file: Option<&Path>) -> u8 {
    let origin = match (error.place.zip(file), stream) {
        (Some((place, file)), _) => format!("{}:{}:{}: ", file.display(), place.line, place.column),
        (None, Some(name)) => format!("{name}: "),
        (None, None) => String::new(),
    };
    eprintln!("error: {}", printable(&format!("{origin}{error}")));
    if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Conflict) { WRONG_USAGE } else { FAILED }
}

/// Finds the error's place in the definition's file, if the command has one.
pub fn located(error: Error, file: Option<&Path>) -> Error {
    match file {
        Some(file) => locate_in_file(error, file),
        None => error,
    }
}

/// The status for several streams together. A failure outweighs a run that is merely incomplete.
pub fn worst(statuses: impl IntoIterator<Item = u8>) -> u8 {
    statuses
        .into_iter()
        .max_by_key(|status| [0, INCOMPLETE, FAILED, WRONG_USAGE].iter().position(|known| known == status))
        .unwrap_or(0)
}

/// The line that `--json` prints for a run, or for any command that fails.
#[derive(Serialize)]
pub struct JsonLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<&'a str>,
    #[serde(flatten)]
    totals: Option<&'a Totals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
    #[serde(flatten)]
    place: Option<Place>,
}

impl<'a> JsonLine<'a> {
    pub fn new(stream: Option<&'a str>, totals: Option<&'a Totals>, error: Option<&'a Error>) -> Self {
        Self {
            stream,
            totals,
            place: error.and_then(|error| error.place),
            error: error.map(Error::to_string),
            field: error.and_then(|error| error.field.as_deref()),
        }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("the line has only string keys") + "\n"
    }
}

/// What `--strict` does not accept.
#[derive(Default)]
pub struct Shortfalls {
    pub quarantined: u64,
    pub is_overdue: bool,
    pub matches_nothing: bool,
    pub is_unregistered: bool,
}

impl Shortfalls {
    /// Prints each shortfall, and returns whether there is one.
    pub fn report(&self, stream: &str) -> bool {
        let all = [
            (self.quarantined > 0, format!("{} row(s) quarantined", self.quarantined)),
            (self.is_overdue, "a delivery is overdue".to_owned()),
            (self.matches_nothing, "no file matches".to_owned()),
            (self.is_unregistered, "a table is not registered in its catalog".to_owned()),
        ];
        let found = all.iter().filter(|(applies, _)| *applies);
        found.inspect(|(_, text)| eprintln!("--strict: {}: {text}", printable(stream))).count() > 0
    }
}
