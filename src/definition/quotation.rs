//! Takes a file's text out of a message, for streams that mask a column.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::Definition;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').filter(|word| !word.is_empty())
}

/// Messages quote both options and data between backticks. Only what consists of the words of a definition stays, since
/// the first line of a file may be a record even where it was taken for a header.
pub fn without_quoted_data(message: &str) -> String {
    static KNOWN: LazyLock<HashSet<String>> =
        LazyLock::new(|| words(&Definition::json_schema("").to_string()).map(String::from).collect());
    let mut parts = Vec::from_iter(message.split('`'));
    if parts.len() % 2 == 0 {
        // The data has a backtick of its own, so nothing after the first can be trusted.
        return format!("{}`…`", parts[0]);
    }
    for quoted in parts.iter_mut().skip(1).step_by(2).filter(|quoted| !words(quoted).all(|word| KNOWN.contains(word))) {
        *quoted = "…";
    }
    parts.join("`")
}

#[test]
fn options_stay_and_data_goes() {
    let message = "the first line, `1,ada@example.org`, looks like a record; set `header: false`";
    assert_eq!(without_quoted_data(message), "the first line, `…`, looks like a record; set `header: false`");
    assert_eq!(without_quoted_data("the header `a`ada@example.org` lacks"), "the header `…`");
}
