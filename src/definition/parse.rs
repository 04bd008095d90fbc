//! Reads a definition from YAML or JSON, with errors that name the line and the nearest known key.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Definition, Trigger};
use crate::error::{Error, Place, Result, excerpt, printable, suggest};

pub const MAX_DEFINITION_BYTES: usize = 1 << 20;

pub(super) static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}").unwrap());

/// Reads YAML, of which JSON is a subset.
pub fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    // Users list `NULL` and `no` as values, so these stay text and do not become a null or a boolean.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true, null_as_string: true };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let path = track.path();
        let place = error.location().map(|at| Place { line: at.line() as u32, column: at.column() as u32 });
        let error = Error { place, ..Error::invalid(explain(&error)) };
        if path.iter().next().is_some() { error.at(excerpt(&path.to_string())) } else { error }
    })
}

fn explain(error: &serde_saphyr::Error) -> String {
    static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)unknown (field|variant) `(.*)`, expected (?:one of )?(.*?)(?: at line \d+.*)?$").unwrap()
    });
    let message = error.to_string();
    let Some(unknown) = UNKNOWN.captures(&message) else { return printable(&message) };
    let known = unknown[3].split([',', ' ', '`']).filter(|word| !word.is_empty() && *word != "or");
    // Aliases in camelCase or with hyphens are accepted, but are never suggested.
    let ours = known.filter(|word| !word.contains(|letter: char| letter.is_uppercase() || letter == '-'));
    let line = error.location().map(|location| format!(" on line {}", location.line())).unwrap_or_default();
    let noun = if &unknown[1] == "field" { "key" } else { "choice" };
    format!("unknown {noun} `{}`{line}{}", excerpt(&unknown[2]), suggest(&unknown[2], ours))
}

/// Returns the stream's name from a definition's file, even if the rest of the definition is invalid.
pub fn name_in(path: &Path) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Named {
        name: String,
    }
    from_yaml::<Named>(&std::fs::read_to_string(path).ok()?)
        .ok()
        .map(|named| named.name)
        .filter(|name| !name.is_empty())
}

/// Lists the files of a folder that are definitions by their names, in order.
pub fn definition_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_definition = |path: &PathBuf| {
        let has_extension = |known| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(known));
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && ["yaml", "yml", "json"].into_iter().any(has_extension)
    };
    let listed = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        listed.map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", folder.display())))?;
    paths.retain(is_definition);
    paths.sort();
    Ok(paths)
}

impl Definition {
    /// Reads a definition's file: expands `${VAR}`, and starts relative paths at the file's folder.
    pub fn load(path: &Path) -> Result<Self> {
        let definition = Self::load_with(path, None)?;
        definition.validate()?;
        Ok(definition)
    }

    /// Like `load`, but without validation. A variable that is not set and has no default stands for `unset`, if that is given.
    pub fn load_with(path: &Path, unset: Option<&str>) -> Result<Self> {
        let unreadable = |cause: std::io::Error| Error::invalid(format!("cannot read {}: {cause}", path.display()));
        let mut text = String::new();
        let file = std::fs::File::open(path).map_err(unreadable)?;
        file.take(MAX_DEFINITION_BYTES as u64 + 1).read_to_string(&mut text).map_err(unreadable)?;
        if text.len() > MAX_DEFINITION_BYTES {
            return Err(Error::invalid(format!("{} is over 1 MiB, the limit for a definition", path.display())));
        }
        let mut definition = Self::expanded(&text, |name| std::env::var(name).ok(), unset)?;
        let file = std::path::absolute(path).map_err(unreadable)?;
        definition.anchor(file.parent().unwrap_or(&file));
        Ok(definition)
    }

    /// Resolves the definition's relative paths against `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        for (_, location) in self.locations_mut() {
            if !location.is_empty() && !location.contains("://") {
                *location = folder.join(&location).to_string_lossy().into_owned();
            }
        }
    }

    /// Parses a definition, and expands `${VAR}` and `${VAR:-default}`. A value that is a plain word is inserted before
    /// parsing, so that it can be a number or a choice. Any other value is inserted afterwards, so that no `#`, `,` or
    /// `:` in it can be taken for YAML.
    fn expanded(text: &str, lookup: impl Fn(&str) -> Option<String>, unset: Option<&str>) -> Result<Self> {
        let mut deferred = Vec::new();
        let text = VARIABLE.replace_all(text, |variable: &regex::Captures| {
            let value = lookup(&variable[1])
                .or_else(|| variable.get(2).map(|default| default.as_str()).or(unset).map(String::from));
            match value {
                Some(word) if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || " ._".contains(c)) => {
                    word
                }
                value => {
                    let placeholder = format!("$({})", &variable[1]);
                    deferred.push((placeholder.clone(), variable[1].to_owned(), value));
                    placeholder
                }
            }
        });
        let mut json = from_yaml::<Self>(&text)?.to_json();
        substitute(&mut json, &deferred)?;
        serde_json::from_value(json).map_err(Error::invalid)
    }
}

/// Replaces the placeholders in every string. Each of `variables` is a placeholder, the variable's name and its value.
fn substitute(json: &mut Value, variables: &[(String, String, Option<String>)]) -> Result<()> {
    match json {
        Value::String(text) => {
            for (placeholder, name, value) in variables {
                if text.contains(placeholder) {
                    let unset = || Error::invalid(format!("the environment variable {name} is not set"));
                    *text = text.replace(placeholder, value.as_ref().ok_or_else(unset)?);
                }
            }
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| substitute(item, variables)),
        Value::Object(members) => members.values_mut().try_for_each(|member| substitute(member, variables)),
        _ => Ok(()),
    }
}

impl FromStr for Trigger {
    type Err = Error;

    /// Parses a trigger from the command line. It accepts `once`, `2s`, `interval=2s` and `{interval: 2s}` alike.
    fn from_str(text: &str) -> Result<Self> {
        if let Ok(span) = text.parse() {
            return Ok(Self::Interval(span));
        }
        from_yaml(&text.replacen(['=', ':'], ": ", 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::{Format, Span};

    const MINIMAL: &str = "name: a\nsource: {files: {path: in}}\nsinks: [{console: {}}]\n";

    #[test]
    fn an_unknown_key_is_refused_with_its_line_and_the_nearest_key() {
        let error = from_yaml::<Definition>(&format!("{MINIMAL}format:\n  csv:\n    haeder: true\n")).unwrap_err();
        assert_eq!(error.to_string(), "format.csv.haeder: unknown key `haeder` on line 6; did you mean `header`?");
    }

    #[test]
    fn sparks_spellings_mean_the_same_as_ours() {
        let definition = |source: &str, rest: &str| {
            from_yaml::<Definition>(&format!("{}{rest}", MINIMAL.replace("path: in", source))).unwrap()
        };
        assert_eq!(
            definition(
                "path: in, maxFilesPerTrigger: 2",
                "format: {csv: {multiLine: false, mode: FAILFAST}}\ntrigger: {processingTime: 10 minutes}"
            ),
            definition(
                "path: in, max_files_per_trigger: 2",
                "format: {csv: {multi_line: false, mode: fail_fast}}\ntrigger: {interval: 10m}"
            )
        );
    }

    #[test]
    fn listed_values_stay_as_they_were_typed() {
        let text = format!("{MINIMAL}format: {{csv: {{null_values: [NULL, no, 007, 1.50]}}}}");
        let definition = from_yaml::<Definition>(&text).unwrap();
        let Format::Csv(csv) = definition.format else { panic!("not CSV") };
        assert_eq!(csv.null_values.as_deref().unwrap(), ["NULL", "no", "007", "1.50"]);
    }

    #[test]
    fn a_variable_cannot_change_the_shape_of_the_yaml() {
        let text = MINIMAL.replace("path: in", "path: ${IN}/x, max_files_per_trigger: ${N:-3}") + "# ${UNSET}";
        let definition =
            Definition::expanded(&text, |name| (name == "IN").then(|| "a, b: #c".to_owned()), None).unwrap();
        assert_eq!(definition.files().unwrap().path, "a, b: #c/x");
        assert_eq!(definition.files().unwrap().max_files_per_trigger, Some(3));
        assert!(Definition::expanded(&text, |_| None, None).unwrap_err().message.contains("IN is not set"));
    }

    #[test]
    fn a_trigger_flag_takes_every_spelling() {
        let two_seconds = Trigger::Interval("2s".parse::<Span>().unwrap());
        for text in ["2s", "interval=2s", "interval:2s", "{interval: 2s}"] {
            assert_eq!(text.parse::<Trigger>().unwrap(), two_seconds, "{text}");
        }
        assert_eq!("availableNow".parse::<Trigger>().unwrap(), Trigger::AvailableNow);
    }
}
