//! The definitions that `ingest` and `infer` make from their flags.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::args::{Ingest, Input, InputFormat};
use crate::definition::{
    Dedup, Definition, DeltaSink, FilesSource, Format, List, Sink, Source, Step, Trigger, from_yaml,
};
use crate::error::{Error, Result, excerpt};
use crate::format::format_by_name;
use crate::pipeline::Context;
use crate::settings::Settings;
use crate::source::file_names;

impl Ingest {
    pub async fn definition(&self, settings: &Settings) -> Result<Definition> {
        let list = |names: &[String]| List(names.iter().map(|name| name.trim().to_owned()).collect());
        let sink =
            DeltaSink { path: self.table.clone(), partition_by: list(&self.partition_by), ..DeltaSink::default() };
        let mut steps = Vec::new();
        if !self.dedup.is_empty() {
            steps.push(Step::Dedup(Dedup { keys: list(&self.dedup), ..Dedup::default() }));
        }
        Ok(Definition {
            name: self.name.clone(),
            schema: self.schema.clone(),
            steps,
            sinks: vec![Sink::Delta(sink)],
            trigger: if self.watch { Trigger::Asap } else { Trigger::AvailableNow },
            ..self.input.definition(settings).await?
        })
    }
}

impl Input {
    pub async fn definition(&self, settings: &Settings) -> Result<Definition> {
        let folder = self
            .source
            .rsplit('/')
            .map(|part| part.split('.').next().unwrap_or_default())
            .find(|part| part.starts_with(char::is_alphanumeric));
        let name: String = folder.unwrap_or("stream").chars().take(60).collect();
        let source = FilesSource { path: self.source.clone(), glob: self.glob.clone(), ..FilesSource::default() };
        self.definition_for(&name, source, settings).await
    }

    /// The definition that reads `source` in the way that the flags say.
    pub async fn definition_for(&self, name: &str, source: FilesSource, settings: &Settings) -> Result<Definition> {
        let mut definition = Definition {
            schema_hints: self.schema_hints.clone(),
            ..Definition::of_source(name, Source::Files(source))
        };
        definition.anchor(&std::env::current_dir().map_err(Error::fatal)?);
        let format = match self.format {
            Some(format) => format,
            None => format_of_files(&definition, settings).await,
        };
        definition.format = self.with_options(format).map_err(|error| Error::invalid(format!("--option {error}")))?;
        Ok(definition)
    }

    fn with_options(&self, format: InputFormat) -> Result<Format> {
        Ok(match format {
            InputFormat::Excel => Format::Excel(self.options()?),
            InputFormat::Avro => Format::Avro(self.options()?),
            InputFormat::Csv => Format::Csv(self.options()?),
            InputFormat::Json => Format::Json(self.options()?),
            InputFormat::Parquet => Format::Parquet(self.options()?),
            InputFormat::Orc => Format::Orc(self.options()?),
            InputFormat::Text => Format::Text(self.options()?),
        })
    }

    /// Parses the `--option KEY=VALUE` flags. A value is read as text if its option accepts text, so that `sep=,` and
    /// `comment=#` need no quoting, and as YAML otherwise. A value that starts like a list or a map is tried as YAML
    /// first.
    fn options<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let mut yaml = String::new();
        for option in &self.options {
            let (key, value) = option
                .split_once('=')
                .ok_or_else(|| Error::invalid(format!("`{}` is not KEY=VALUE", excerpt(option))))?;
            let mut readings = [Value::from(value).to_string(), value.to_owned()]
                .map(|value| format!("{}: {value}\n", Value::from(key.trim())));
            if value.len() > 1 && value.starts_with(['[', '{']) {
                readings.reverse();
            }
            yaml += readings.iter().find(|line| from_yaml::<T>(line).is_ok()).unwrap_or(&readings[0]);
        }
        if yaml.is_empty() { Ok(T::default()) } else { from_yaml(&yaml) }
    }
}

/// Returns the one format that the names of the source's files give or, if it has no files yet, that its pattern does.
/// In any other case the format is CSV.
async fn format_of_files(definition: &Definition, settings: &Settings) -> InputFormat {
    // A source that cannot be listed is reported when the stream opens it.
    let mut names = file_names(definition, &Context::new(settings).storage).await.unwrap_or_default();
    if names.is_empty() {
        names.extend(definition.files().map(|files| files.glob.as_ref().unwrap_or(&files.path).clone()));
    }
    let formats = BTreeSet::from_iter(names.iter().filter_map(|name| format_by_name(name)));
    let only = formats.first().filter(|_| formats.len() == 1);
    only.and_then(|format| InputFormat::from_str(format, false).ok()).unwrap_or(InputFormat::Csv)
}
