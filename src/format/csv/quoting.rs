//! Finds out whether a file escapes its quotes with backslashes, or has quotes that are only text.

use super::dialect::Dialect;
use super::fields::Fields;
use super::records::joins_whole_lines;
use super::tokenize::{QuoteFault, Record, tokenize};
use crate::definition::CsvOptions;

/// Changes the quoting of the dialect, as far as the options leave it open, if only the other reading parses the text.
pub fn adjust(dialect: &mut Dialect, text: &str, is_final: bool, given: &CsvOptions) {
    let (Some(quote), None) = (dialect.quote, &given.escape) else { return };
    let bytes = text.as_bytes();
    let index = |dialect: &Dialect| tokenize(bytes, dialect, usize::MAX, is_final);
    if memchr::memmem::find(bytes, &[b'\\', quote]).is_some()
        && index(dialect).records.iter().any(|record| record.fault == Some(QuoteFault::Backslash))
    {
        let escaping = Dialect { escape: Some(b'\\'), ..dialect.clone() };
        if index(&escaping).records.iter().all(|record| record.fault.is_none()) {
            *dialect = escaping;
        }
    } else if dialect.sep == "\t" && given.quote.is_none() && given.multi_line.is_none() && dialect.has_quotes(bytes) {
        // Most programs that write tabs quote nothing. A file is taken for one of theirs if its quotes only do harm.
        let index = index(dialect);
        let fields = Fields { text, index: &index, dialect };
        let is_harmed = |record: &Record| joins_whole_lines(fields, record);
        let has_quoted_value = |record: &Record| {
            (0..record.fields as usize)
                .any(|field| fields.raw(record, field).is_some_and(|raw| dialect.unquote(raw).is_some()))
        };
        if index.records.iter().any(is_harmed)
            && index.records.iter().all(|record| is_harmed(record) || !has_quoted_value(record))
        {
            dialect.quote = None;
        }
    }
}
