//! Parses values from text as people write them. The readers and the rules share these parsers, so they always agree.

mod iso_timestamps;
pub mod number;
pub mod pattern;
pub mod time;
pub mod time_parser;

pub fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(&["true", "t", "yes", "y", "1", "on"]) {
        Some(true)
    } else {
        is_any(&["false", "f", "no", "n", "0", "off"]).then_some(false)
    }
}

/// Whether text stands for a missing value in a column that is not text.
pub fn is_null_marker(text: &str) -> bool {
    const MARKERS: [&str; 20] = [
        "na", "n/a", "n.a.", "#n/a", "<na>", "null", "(null)", "\\n", "none", "nil", "nan", "nat", "?", "–", "—",
        "#div/0!", "#value!", "#ref!", "#num!", "#null!",
    ];
    let is_run_of = |symbol: u8| text.bytes().all(|byte| byte == symbol);
    MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
        || b"-*.".iter().any(|&symbol| is_run_of(symbol))
        || is_zero_date(text)
}

/// Whether text is the date or the timestamp of zeros by which MySQL means a missing one.
pub fn is_zero_date(text: &str) -> bool {
    text.strip_prefix("0000-00-00").is_some_and(|time| time.chars().all(|mark| "0 T:.".contains(mark)))
}

pub fn is_empty_json_object(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start() == "}")
}

/// Does the same as `str::trim`, but is faster for text that needs no trimming.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}
