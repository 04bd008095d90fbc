//! A definition as its author wrote it: where each field is in the text, and the text without its secrets.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use serde_saphyr::granit_parser::{Event, Parser};

use super::parse::VARIABLE;
use super::{Definition, from_yaml};
use crate::error::{Error, Place};

/// A key with its value, or an item of a list.
struct Node {
    /// Such as `sinks[0].delta.path`, in the spelling that `normalized` gives.
    field: String,
    /// The bytes from the start of the key to the end of the value.
    span: Range<usize>,
    /// The bytes that spell the value, if it is a scalar. For an alias they are those of its anchor.
    scalar: Option<Range<usize>>,
}

/// A map or a list whose end has not been reached.
struct Open {
    node: usize,
    /// For a list, how many items it has had.
    items: Option<usize>,
    /// For a map, the key that waits for its value, and where it starts.
    key: Option<(String, usize)>,
}

/// Options have aliases in camel case, which errors do not use.
fn normalized(field: &str) -> String {
    field.to_lowercase().replace('_', "")
}

/// Returns the nodes of a text, as far as it is YAML.
fn nodes(text: &str) -> Vec<Node> {
    let mut nodes = Vec::<Node>::new();
    let mut open = Vec::<Open>::new();
    let mut anchors = HashMap::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let bytes = span.byte_range().unwrap_or_default();
        let (scalar, items) = match &event {
            Event::Scalar { anchor_id, .. } => {
                anchors.insert(*anchor_id, bytes.clone());
                (Some(bytes.clone()), None)
            }
            Event::Alias { anchor_id, .. } => (anchors.get(anchor_id).cloned(), None),
            Event::SequenceStart { .. } => (None, Some(Some(0))),
            Event::MappingStart { .. } => (None, Some(None)),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(ended) = open.pop() {
                    nodes[ended.node].span.end = bytes.end;
                }
                continue;
            }
            _ => continue,
        };
        let (field, start) = match (open.last_mut(), &event) {
            (None, _) => (String::new(), bytes.start),
            (Some(Open { node, items: Some(count), .. }), _) => {
                *count += 1;
                (format!("{}[{}]", nodes[*node].field, *count - 1), bytes.start)
            }
            (Some(Open { key: key @ None, .. }), Event::Scalar { value, .. }) => {
                *key = Some((normalized(value), bytes.start));
                continue;
            }
            (Some(Open { node, key, .. }), _) => {
                let (key, start) = key.take().unwrap_or((String::new(), bytes.start));
                (format!("{}.{key}", nodes[*node].field).trim_start_matches('.').to_owned(), start)
            }
        };
        open.extend(items.map(|items| Open { node: nodes.len(), items, key: None }));
        nodes.push(Node { field, span: start..bytes.end, scalar });
    }
    nodes
}

/// Gives an error about a field the place of that field in `text`, or else of the nearest field that holds it. If the
/// message quotes a word from there, the place is that word's.
pub fn locate(mut error: Error, text: &str) -> Error {
    let (None, Some(field)) = (error.place, error.field.as_deref().map(normalized)) else { return error };
    // A variable is no YAML before it is expanded.
    let plain = VARIABLE.replace_all(text, |variable: &regex::Captures| "x".repeat(variable[0].len()));
    let holds_field = |node: &&Node| {
        !node.field.is_empty()
            && field.strip_prefix(&node.field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let nodes = nodes(&plain);
    let Some(node) = nodes.iter().filter(holds_field).max_by_key(|node| node.field.len()) else { return error };
    let within = plain.get(node.span.clone()).unwrap_or_default();
    let is_word = |(at, word): &(usize, &str)| {
        let is_part = |character: char| character.is_alphanumeric() || character == '_';
        !within[..*at].ends_with(is_part) && !within[at + word.len()..].starts_with(is_part)
    };
    let quoted = error.message.split('`').nth(1).filter(|quoted| !quoted.is_empty() && node.field == field);
    let offset = quoted.and_then(|quoted| within.match_indices(quoted).find(is_word)).map_or(0, |(at, _)| at);
    let before = text.get(..node.span.start + offset).unwrap_or_default().trim_start_matches('\u{feff}');
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
    error.place = Some(Place { line: before.matches('\n').count() as u32 + 1, column: column as u32 + 1 });
    error
}

pub fn locate_in_file(error: Error, path: &Path) -> Error {
    match (error.place, &error.field) {
        (None, Some(_)) if path.is_file() => locate(error, &std::fs::read_to_string(path).unwrap_or_default()),
        _ => error,
    }
}

impl Definition {
    /// Returns the text of a definition with its secrets hidden, or `None` if they cannot all be told in it.
    pub fn redacted_text(text: &str) -> Option<String> {
        let mut definition: Self = from_yaml(text).ok()?;
        let expected = definition.redacted();
        let secrets = definition.secrets_mut();
        let nodes = if secrets.is_empty() { Vec::new() } else { nodes(text) };
        let scalars: HashMap<&str, &Range<usize>> =
            nodes.iter().filter_map(|node| Some((node.field.as_str(), node.scalar.as_ref()?))).collect();
        let mut edits = Vec::from_iter(
            secrets
                .iter()
                .filter_map(|secret| Some((*scalars.get(normalized(&secret.field).as_str())?, &secret.shown))),
        );
        edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        edits.dedup();
        let mut redacted = text.to_owned();
        for (span, shown) in edits {
            let written = text.get(span.clone())?;
            let replacement = match written.chars().next() {
                Some(quote @ ('"' | '\'')) => format!("{quote}{shown}{quote}"),
                // A block scalar keeps the line break that ends it.
                _ => format!("{shown}{}", &written[written.trim_end().len()..]),
            };
            redacted.replace_range(span.clone(), &replacement);
        }
        let says_the_same = |text: &String| {
            from_yaml::<Self>(text).is_ok_and(|mut again| {
                again.secrets_mut().iter().all(|secret| secret.value.trim() == secret.shown)
                    && again.redacted() == expected
            })
        };
        // A secret may stand in a comment too, as when a line was copied before it was changed.
        let is_long = |value: &&String| value.len() >= 8;
        let everywhere = secrets
            .iter()
            .map(|secret| &*secret.value)
            .filter(is_long)
            .fold(redacted.clone(), |text, value| text.replace(value, "…"));
        [everywhere, redacted].into_iter().find(says_the_same)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "name: a # ours\nsource: {files: {path: ${IN}/x}}\nschema: >-\n  id int,\n  day daet\n\
                        sinks:\n  - http:\n      url: https://host/hook\n      headers: {Token: 'id'}\n";

    #[test]
    fn an_error_is_placed_at_its_field_or_at_the_word_that_it_quotes() {
        let place = |field: &str, message: &str| {
            locate(Error::invalid(message).at(field), TEXT).place.map(|at| (at.line, at.column))
        };
        assert_eq!(place("schema", "unknown type `daet`"), Some((5, 7)));
        assert_eq!(place("sinks[0].http.quarantine_on", "wrong"), Some((7, 5)));
        assert_eq!(place("where", "wrong"), None);
    }

    #[test]
    fn only_the_secrets_leave_the_text() {
        let text = TEXT.replace("${IN}", "in");
        let expected = text.replace("/hook", "/_redacted_").replace("'id'", "'_redacted_'");
        assert_eq!(Definition::redacted_text(&text), Some(expected));
    }
}
