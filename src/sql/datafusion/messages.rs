//! Puts DataFusion's errors into words for an expression's author, without its parser's and planner's internals.

use std::sync::LazyLock;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use regex::{Captures, Regex};

use crate::error::{Error, excerpt, printable};

const ARROW_TYPES: [(&str, &str); 13] = [
    ("Utf8", "string"),
    ("Int8", "byte"),
    ("Int16", "short"),
    ("Int32", "int"),
    ("Int64", "long"),
    ("Float32", "float"),
    ("Float64", "double"),
    ("Decimal", "decimal"),
    ("Boolean", "boolean"),
    ("Date", "date"),
    ("Timestamp", "timestamp"),
    ("List", "array"),
    ("Interval", "interval"),
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static ARROW_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(?:Large)?Utf8(?:View)?\b|\b(?:U?Int|Float|Decimal|Date)[0-9]+\b|\bBoolean\b|\bList\b|\b(?:Timestamp|Interval)\([^)]*\)",
    )
});
static MISMATCH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"the given name and argument types '(\w+)\((.*)\)'\. You"));
static SIGNATURE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"OneOf\(|Uniform\(|Exact\(|Coercible\(|match any signature|user-defined coercion"));
static SYNTAX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)^(.*?)(?:,? found:? (.*?))?(?: at Line: ([0-9]+), Column: ([0-9]+))?$"));

pub fn refusal(text: &str, error: &DataFusionError) -> Error {
    Error::invalid(format!("`{}`: {}", excerpt(text), in_plain_types(&cause(error))))
}

/// Returns the first line of the innermost error's message, without DataFusion's prefixes.
pub fn cause(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::SQL(inner, _) => syntax_error(inner),
        DataFusionError::NotImplemented(message) if message.contains(" {") || message.contains("Span(") => {
            "it has SQL that is not supported here".to_owned()
        }
        root if SIGNATURE.is_match(&root.message()) && !MISMATCH.is_match(&error.to_string()) => {
            "a function gets the wrong number or types of arguments".to_owned()
        }
        root @ (DataFusionError::Plan(_) | DataFusionError::Internal(_) | DataFusionError::NotImplemented(_)) => {
            in_plain_types(&match MISMATCH.captures(&error.to_string()) {
                Some(call) => format!("`{}` cannot take ({})", &call[1], &call[2]),
                None => root.message().into_owned(),
            })
        }
        root => root.message().into_owned(),
    };
    let message = ["Error during planning: ", "Parser error: "]
        .iter()
        .fold(message, |message, prefix| message.replace(prefix, ""));
    printable(&message.lines().next().unwrap_or_default().chars().take(300).collect::<String>())
}

fn syntax_error(error: &ParserError) -> String {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return "it nests too deep".to_owned();
    };
    let parts = SYNTAX.captures(message).expect("every part of the pattern is optional");
    let place =
        parts.get(4).map(|column| format!(" (line {}, column {})", &parts[3], column.as_str())).unwrap_or_default();
    match parts.get(2).map(|found| found.as_str()) {
        Some("EOF") => "the SQL ends too early".to_owned(),
        Some(found) => format!("it is not valid SQL at `{}`{place}", excerpt(found)),
        None if parts[1].starts_with("Unterminated") || parts[1].contains("before EOF") => {
            format!("a quote is never closed{place}")
        }
        None => format!("it is not valid SQL{place}"),
    }
}

fn in_plain_types(message: &str) -> String {
    let plain = |found: &Captures| {
        ARROW_TYPES.iter().find(|(arrow, _)| found[0].contains(arrow)).map_or("number", |(_, plain)| plain)
    };
    ARROW_TYPE.replace_all(message, plain).into_owned()
}
