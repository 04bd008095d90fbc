//! Which of two files is the older.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use super::SourceFolder;
use crate::definition::{FileOrder, FilesSource};
use crate::error::printable;
use crate::record::FileVersion;

/// A file's modification time and path.
#[derive(Clone, Copy)]
pub struct Rank<'a>(pub i64, pub &'a str);

impl<'a> Rank<'a> {
    pub fn of(file: &'a FileVersion) -> Self {
        Self(file.modified, &file.path)
    }

    pub fn compare(self, other: Self, source: &FilesSource) -> Ordering {
        match source.order {
            Some(FileOrder::Name) => self.1.cmp(other.1),
            Some(FileOrder::Modified) | None => (self.0, self.1).cmp(&(other.0, other.1)),
        }
    }

    /// Returns a message if the dates in the two names disagree with the modification times, and `order` does not say
    /// which to believe.
    pub fn conflict(self, other: Self, source: &FilesSource) -> Option<String> {
        if source.order.is_some() {
            return None;
        }
        let by_name = date_in(self.1)?.cmp(&date_in(other.1)?);
        let [named, timed] = if by_name.is_lt() { ["older", "newer"] } else { ["newer", "older"] };
        (by_name.is_ne() && by_name != self.compare(other, source)).then(|| format!(
"is {named} than {} by the date in its name, and {timed} by its modification time; set `order` to `name` or `modified`",
printable(other.1)
))
    }
}

pub fn sort_for_loading(files: &mut [FileVersion], folder: &SourceFolder) {
    let source = &folder.options;
    files.sort_by(|a, b| Rank::of(a).compare(Rank::of(b), source));
    // Copying files gives them arbitrary times. Believing their names instead is safe here, since `history` fails a file
    // that turns out to be older than the last.
    if folder.keeps_history && source.order.is_none() {
        files.sort_by_cached_key(|file| date_in(&file.path).map(|date| date.concat()));
    }
    if source.latest_first || folder.replaces_table {
        files.reverse();
    }
}

/// The year, month and day of the last year-first date in a path.
fn date_in(path: &str) -> Option<[&str; 3]> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?:^|[^0-9])((?:19|20)[0-9]{2})[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12][0-9]|3[01])";
        Regex::new(pattern).expect("the pattern is valid")
    });
    DATE.captures_iter(path).last().map(|date| date.extract().1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_found_as_people_write_them_in_names() {
        for path in
            ["c_20240630.csv", "2024-06-30.csv", "dt=2024-06-30/a.csv", "2024/06/30/a.csv", "c_20240630T0100.csv"]
        {
            assert_eq!(date_in(path), Some(["2024", "06", "30"]), "{path}");
        }
        for path in ["c_30062024.csv", "order_120240630.csv", "c_20241340.csv"] {
            assert_eq!(date_in(path), None, "{path}");
        }
    }
}
