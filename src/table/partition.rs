//! Partition values as the Delta protocol spells them, and the folders that they name.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::Result;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Below every file system's limit. Readers take the value from the log, not from the folder.
const MAX_FOLDER_BYTES: usize = 200;
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const SPELLING: FormatOptions = FormatOptions::new()
    .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"))
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"));

/// Delta reads an empty value as null, so it is one.
pub fn value(array: &dyn Array, row: usize) -> Result<Option<String>> {
    let text = ArrayFormatter::try_new(array, &SPELLING)?.value(row).try_to_string()?;
    Ok(match text.as_str() {
        "" => None,
        "inf" | "-inf" if array.data_type().is_floating() => Some(text.replace("inf", "Infinity")),
        _ => Some(text),
    })
}

/// Whether a folder's name can hold the value whole, as it must where there is no log.
pub fn fits_folder(name: &str, array: &dyn Array, row: usize) -> bool {
    let Some(text) = array.as_string_opt::<i32>().map(|texts| texts.value(row)) else { return true };
    3 * (name.len() + text.len()) < MAX_FOLDER_BYTES || whole_folder(name, Some(text)).len() <= MAX_FOLDER_BYTES
}

/// For plain files. Spark decodes a folder's name byte by byte, so only ASCII may be escaped.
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

/// For a table.
pub fn folder(name: &str, value: Option<&str>) -> String {
    let escaped = |text| utf8_percent_encode(text, ESCAPED);
    let mut folder = format!("{}={}", escaped(name), escaped(value.unwrap_or(NULL_FOLDER)));
    if folder.len() > MAX_FOLDER_BYTES {
        // Each character is cut off whole. The `=` stays, since a sweep knows a partition's folder by it.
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
    let text = StringArray::from(vec![value.filter(|value| !value.is_empty()); rows]);
    Ok(cast_with_options(&text, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}
