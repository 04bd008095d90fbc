//! NaN and the infinities, which are not JSON, but which Python and Spark write without quotes.

use super::super::split::Nesting;

/// Each word with the string that takes its place. The first letter is escaped, so that inference can tell these strings
/// from the same words as text.
const WORDS: [(&str, &str); 3] =
    [("NaN", r#""\u004eaN""#), ("Infinity", r#""\u0049nfinity""#), ("-Infinity", r#""\u002dInfinity""#)];

/// Returns the record with those words as strings, or `None` if it has none outside its strings.
pub fn quoted(json: &str) -> Option<String> {
    if !json.contains("NaN") && !json.contains("Infinity") {
        return None;
    }
    let (mut quoted, mut copied, mut nesting) = (String::new(), 0, Nesting::default());
    for (at, byte) in json.bytes().enumerate() {
        let word = WORDS.iter().find(|(word, _)| json.as_bytes()[at..].starts_with(word.as_bytes()));
        if let Some((word, string)) = word.filter(|_| at >= copied && !nesting.is_quoted) {
            quoted.extend([&json[copied..at], string]);
            copied = at + word.len();
        }
        nesting.follow(byte);
    }
    (copied > 0).then(|| quoted + &json[copied..])
}

/// Whether a value's JSON text is one of the strings that `quoted` writes.
pub fn is_quoted_word(json: &str) -> bool {
    WORDS.iter().any(|(_, string)| *string == json)
}
