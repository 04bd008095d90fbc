//! Formats and parses partition values as the Delta protocol requires, and names the folders of partitions.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::Result;
use crate::value::is_null_marker;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// This is below every file system's limit on a name. A table's folder names may be cut to fit, since readers take
/// partition values from the log.
const MAX_FOLDER_BYTES: usize = 200;
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const SPELLING: FormatOptions = FormatOptions::new()
    .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"))
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"));

/// Formats one partition value. Empty text becomes null, because that is how Delta reads it back.
pub fn value(array: &dyn Array, row: usize) -> Result<Option<String>> {
    let text = ArrayFormatter::try_new(array, &SPELLING)?.value(row).try_to_string()?;
    Ok(match text.as_str() {
        "" => None,
        "inf" | "-inf" if array.data_type().is_floating() => Some(text.replace("inf", "Infinity")),
        _ => Some(text),
    })
}

/// Whether the value fits into a folder's name uncut. Plain files need that, since they have no log to hold the value.
pub fn fits_folder(name: &str, array: &dyn Array, row: usize) -> bool {
    let Some(text) = array.as_string_opt::<i32>().map(|texts| texts.value(row)) else { return true };
    3 * (name.len() + text.len()) < MAX_FOLDER_BYTES || whole_folder(name, Some(text)).len() <= MAX_FOLDER_BYTES
}

/// Names a partition's folder for plain files. Only ASCII is escaped, because Spark decodes such names byte by byte.
pub fn whole_folder(name: &str, value: Option<&str>) -> String {
    let escaped = |text: &str| -> String {
        let spelled = |character: char| {
            if character.is_ascii() {
                utf8_percent_encode(&character.to_string(), ESCAPED).to_string()
            } else {
                character.into()
            }
        };
        text.chars().map(spelled).collect()
    };
    format!("{}={}", escaped(name), escaped(value.unwrap_or(NULL_FOLDER)))
}

/// Names a partition's folder in a Delta table, cut to `MAX_FOLDER_BYTES` if it is longer.
pub fn folder(name: &str, value: Option<&str>) -> String {
    let escaped = |text| utf8_percent_encode(text, ESCAPED);
    let mut folder = format!("{}={}", escaped(name), escaped(value.unwrap_or(NULL_FOLDER)));
    if folder.len() > MAX_FOLDER_BYTES {
        // The cut never splits a character's escapes. The `=` is kept, since `sweep` recognises
        // partition folders by it.
        let cut = |text: &str, room: usize| {
            let parts = text.chars().map(|character| utf8_percent_encode(&character.to_string(), ESCAPED).to_string());
            parts
                .scan(0, |length, part| {
                    *length += part.len();
                    (*length <= room).then_some(part)
                })
                .collect::<String>()
        };
        let name = cut(name, MAX_FOLDER_BYTES / 2);
        folder = format!("{name}={}", cut(value.unwrap_or(NULL_FOLDER), MAX_FOLDER_BYTES - name.len() - 1));
    }
    folder
}

pub fn column(value: Option<&str>, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
    // A column that was text only for want of values may have partitions such as `NA` when it gets its type.
    let takes_markers = matches!(data_type, DataType::Utf8 | DataType::Binary) || data_type.is_floating();
    let is_null = |value: &str| value.is_empty() || (!takes_markers && is_null_marker(value));
    let text = StringArray::from(vec![value.filter(|value| !is_null(value)); rows]);
    Ok(cast_with_options(&text, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}
