//! Reads the definition in a request's body.

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};

use super::problem::Problem;
use super::{Api, Reply};
use crate::catalog::Submitted;
use crate::definition::{Definition, from_yaml, locate};
use crate::error::Error;

/// The text of a request's definition, with its secrets. It serves to say where an error is.
pub struct SentText(String);

impl SentText {
    pub fn problem(&self, error: Error) -> Problem {
        locate(error, &self.0).into()
    }
}

/// Parses, completes and validates a definition. `name` is the stream's name in the URL, if that has one. `${VAR}` is not
/// expanded, because a client must not be able to read the daemon's environment.
pub async fn submitted_in(
    api: &Api,
    headers: &HeaderMap,
    body: Bytes,
    name: Option<&str>,
) -> Reply<(Submitted, SentText)> {
    name.map_or(Ok(()), Definition::validate_name)?;
    let is_json = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|value| value.contains("json"));
    let (mut submitted, text) =
        tokio::task::spawn_blocking(move || parse(&body, is_json)).await.map_err(Error::from)??;
    let definition = &mut submitted.definition;
    if definition.name.is_empty() {
        name.unwrap_or("check").clone_into(&mut definition.name);
    }
    if name.is_some_and(|name| name != definition.name) {
        return Err(text.problem(Error::invalid("differs from the name in the URL").at("name")));
    }
    definition.anchor(&std::env::current_dir().map_err(Error::fatal)?);
    api.supervisor.complete(definition).await.map_err(|error| text.problem(error))?;
    Ok((submitted, text))
}

fn parse(body: &[u8], is_json: bool) -> Reply<(Submitted, SentText)> {
    let malformed = |cause: &dyn std::fmt::Display| {
        Problem::new(StatusCode::BAD_REQUEST, format!("the body cannot be read: {cause}"))
    };
    let mut text = String::from_utf8(body.to_vec()).map_err(|cause| malformed(&cause))?;
    if is_json {
        serde_json::from_str::<serde::de::IgnoredAny>(&text)
            .map_err(|cause| malformed(&cause).at(cause.line(), cause.column()))?;
        text = json_as_yaml(&text);
    }
    let submitted = Submitted { definition: from_yaml(&text)?, text: Definition::redacted_text(&text) };
    Ok((submitted, SentText(text)))
}

/// YAML reads all JSON but for escaped surrogate pairs, and some control characters unless they are escaped.
fn json_as_yaml(json: &str) -> String {
    static DIFFERENT: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| regex::Regex::new(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\\\|[\x7f-\x9f]").unwrap());
    let respelled = |found: &regex::Captures| match &found[0] {
        r"\\" => r"\\".to_owned(),
        pair if pair.starts_with('\\') => serde_json::from_str(&format!("\"{pair}\"")).unwrap_or_default(),
        control => control.chars().map(|control| format!("\\u{:04x}", u32::from(control))).collect(),
    };
    DIFFERENT.replace_all(json, respelled).into_owned()
}
