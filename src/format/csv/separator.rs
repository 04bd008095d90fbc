//! Finds a file's separator from its first lines.

use std::cmp::Reverse;

use super::dialect::Dialect;
use super::fields::Fields;
use super::tokenize::sample;

/// A comma comes last because it also turns up inside names and numbers.
const CANDIDATES: [char; 4] = ['\t', ';', '|', ','];

/// The separator for a file of one column. It is the ASCII unit separator, which ordinary text does not hold.
pub const NONE: &str = "\x1f";

/// The separator that Excel's `sep=;` line names, and that line's length.
pub fn announced(text: &str, dialect: &Dialect) -> Option<(String, usize)> {
    let line = text.strip_prefix('"').unwrap_or(text);
    if !line.get(..4)?.eq_ignore_ascii_case("sep=") {
        return None;
    }
    let mut rest = line[4..].chars();
    let sep = rest.next().filter(|sep| !sep.is_alphanumeric() && !"\"\r\n".contains(*sep))?;
    let after = rest.as_str().trim_start_matches([sep, '"']);
    let line_break = dialect.line_break(after.as_bytes()).or(after.is_empty().then_some(0))?;
    Some((sep.to_string(), text.len() - after.len() + line_break))
}

/// Returns the separator whose run of consecutive split lines starts earliest. A stray comma may split a title, but
/// then it does not split the header below. A column of `a|b` tags splits every record, but not the header above.
pub fn find(text: &str, dialect: &Dialect, is_final: bool) -> String {
    let head = &text.as_bytes()[..text.len().min(64 << 10)];
    let present: Vec<char> = CANDIDATES.into_iter().filter(|&sep| memchr::memchr(sep as u8, head).is_some()).collect();
    if present.iter().all(|&sep| sep == ',') {
        return ",".to_owned();
    }
    let trials: Vec<Trial> = present.into_iter().map(|sep| Trial::new(text, dialect, sep, is_final)).collect();
    if trials.iter().all(|trial| trial.split == 0) {
        let first_line = text.lines().next().unwrap_or_default();
        return CANDIDATES.into_iter().find(|&sep| first_line.ends_with(sep)).unwrap_or(',').to_string();
    }
    let most = trials.iter().map(|trial| trial.split).max().unwrap_or(0);
    let candidates = trials.iter().filter(|trial| trial.split * 2 > most && trial.is_plausible());
    candidates.min_by_key(|trial| (trial.first_run, Reverse(trial.split))).map_or(',', |trial| trial.sep).to_string()
}

struct Trial {
    sep: char,
    records: usize,
    /// How many of the records have several fields.
    split: usize,
    /// The byte offset of the first run of split records, or `usize::MAX` if there is none.
    first_run: usize,
}

impl Trial {
    fn new(text: &str, dialect: &Dialect, sep: char, is_final: bool) -> Self {
        const RUN: usize = 6;
        let dialect = Dialect { sep: sep.to_string(), ..dialect.clone() };
        let index = sample(text, &dialect, is_final);
        let fields = Fields { text, index: &index, dialect: &dialect };
        let is_filler = |line: &str| line.chars().all(|character| character == ' ' || CANDIDATES.contains(&character));
        let records = index.records.iter().filter(|record| !is_filler(fields.whole(record)));
        let records: Vec<_> = records.collect();
        // A character that appears only at the end of each line is not a separator.
        let parts_values = records.iter().any(|record| fields.used(record) > 1);
        let split: Vec<bool> =
            records.iter().map(|record| record.fields > 1 && record.fault.is_none() && parts_values).collect();
        let starts_run = |&at: &usize| {
            let end = records.len().min(at + RUN);
            let is_cut_title = sep == ',' && fields.is_prose(records[at]) && !fields.is_prose(records[end - 1]);
            !is_cut_title && !split[at..end].contains(&false)
        };
        Self {
            sep,
            records: split.len(),
            split: split.iter().filter(|&&is_split| is_split).count(),
            first_run: (0..split.len()).find(starts_run).map_or(usize::MAX, |at| records[at].start as usize),
        }
    }

    fn is_plausible(&self) -> bool {
        self.sep == ','
            || (self.split * 3 >= self.records && (self.split > 1 || self.first_run == 0 || self.records == 2))
    }
}
