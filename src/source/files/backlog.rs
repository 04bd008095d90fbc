//! The files that wait to be loaded, and which of them make the next batch.

use std::collections::VecDeque;

use super::batch::{FileResult, FileResults};
use super::order::Rank;
use crate::checkpoint::Ledger;
use crate::definition::FilesSource;
use crate::record::{FileStatus, FileVersion};

const DEFAULT_BYTES_PER_BATCH: u64 = 4 << 30;
const DEFAULT_FILES_PER_BATCH: usize = 20_000;

/// The files are in the order in which they load.
pub type Backlog = VecDeque<FileVersion>;

/// Takes as many files as the limits of a batch allow, and at least one.
pub fn take_files(backlog: &mut Backlog, options: &FilesSource) -> Vec<FileVersion> {
    let most = options.max_files_per_trigger.unwrap_or(DEFAULT_FILES_PER_BATCH);
    let room = options.max_bytes_per_trigger.map_or(DEFAULT_BYTES_PER_BATCH, |size| size.0);
    let mut bytes = 0;
    let fitting = backlog.iter().take(most).take_while(|file| {
        bytes += file.size;
        bytes <= room
    });
    let count = fitting.count().max(1).min(backlog.len());
    backlog.drain(..count).collect()
}

/// Takes the newest file alone, or else all those that are older than `shown`, the file that the table shows. Also
/// gives the results of the files that need no reading.
pub fn take_snapshot(
    backlog: &mut Backlog,
    options: &FilesSource,
    shown: Option<Rank>,
    ledger: &Ledger,
) -> (Vec<FileVersion>, FileResults) {
    let is_older = |file: &FileVersion| {
        shown.is_some_and(|shown| shown.1 != file.path && Rank::of(file).compare(shown, options).is_lt())
    };
    if let Some(newest) = backlog.iter().position(|file| !is_older(file)).and_then(|at| backlog.remove(at)) {
        let mut others = shown.into_iter().chain(backlog.iter().map(Rank::of));
        let conflict = others.find_map(|other| Rank::of(&newest).conflict(other, options));
        return (vec![newest], conflict.map(|cause| (0, FileResult::Failed(cause))).into_iter().collect());
    }
    let result = |file: &FileVersion| match ledger.get(&file.path) {
        Some(entry)
            if entry.status == FileStatus::Loaded
                && (entry.version.size, entry.version.modified) == (file.size, file.modified) =>
        {
            FileResult::Touched
        }
        _ if let Some(cause) = shown.and_then(|shown| Rank::of(file).conflict(shown, options)) => {
            FileResult::Failed(cause)
        }
        _ => {
            FileResult::Skipped { reason: "is older than the snapshot that the table shows".to_owned(), consumed: None }
        }
    };
    let results = backlog.iter().map(result).enumerate().collect();
    (backlog.drain(..).collect(), results)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::Size;

    fn backlog(files: &[(&str, u64, i64)]) -> Backlog {
        files
            .iter()
            .map(|&(path, size, modified)| FileVersion { path: path.to_owned(), size, modified, tag: String::new() })
            .collect()
    }

    #[test]
    fn a_batch_stops_at_its_limits_but_always_takes_one_file() {
        let options = FilesSource {
            max_bytes_per_trigger: Some(Size(10)),
            max_files_per_trigger: Some(2),
            ..FilesSource::default()
        };
        let mut files = backlog(&[("a", 50, 0), ("b", 1, 0), ("c", 1, 0), ("d", 5, 0), ("e", 6, 0)]);
        assert_eq!([(); 5].map(|()| take_files(&mut files, &options).len()), [1, 2, 1, 1, 0]);
    }

    #[test]
    fn snapshots_older_than_the_one_shown_are_skipped_together_unless_their_names_say_newer() {
        let shown = Some(Rank(5, "2024-06-02.csv"));
        let mut files = backlog(&[("2024-06-03.csv", 1, 4), ("2024-06-01.csv", 1, 3)]);
        let (taken, results) = take_snapshot(&mut files, &FilesSource::default(), shown, &Ledger::default());
        assert_eq!(taken.len(), 2);
        assert!(matches!((&results[&0], &results[&1]), (FileResult::Failed(_), FileResult::Skipped { .. })));
    }
}
