//! A stream's definition as the user wrote it, in plain types. The doc comments of types that derive `JsonSchema`
//! become the descriptions in the JSON Schema.

mod catalog;
mod csv;
mod excel;
mod expect;
mod format;
mod kafka;
mod parse;
mod quotation;
mod secrets;
mod sink;
mod source;
mod step;
mod stored;
mod text;
mod units;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::catalog::{GlueTable, Quarantine, TableCatalog, UnityTable};
pub use self::csv::{CsvOptions, Mode, Patterns, ShortRows};
pub use self::excel::ExcelOptions;
pub use self::expect::Expect;
pub use self::format::{AvroOptions, EpochUnit, Format};
pub use self::kafka::{ClientOptions, Edge, KafkaSink, KafkaSource, StartingOffsets, Tombstones};
pub use self::parse::{MAX_DEFINITION_BYTES, definition_files, from_yaml, name_in};
pub use self::quotation::without_quoted_data;
pub use self::sink::{Codec, ConsoleSink, DeltaSink, FileFormat, FilesSink, HttpSink, Sink};
pub use self::source::{
    CleanSource, CountSource, FileCompression, FileOrder, FilesSource, ModifiedAfter, OnChange, OnFileError, OnRepeat,
    RowCount, Shard, Source,
};
pub use self::step::{
    Aggregate, Check, Dedup, Flatten, History, Keep, Level, Lookup, Masking, NullKeys, OnError, OnMissing, Rule, Step,
};
pub use self::text::{locate, locate_in_file};
pub use self::units::{List, Size, Span};
use crate::error::{Error, Result};

const VERSION: u32 = 1;
const MAX_NAME_CHARS: usize = 200;

/// A stream: where its records come from, what is done to them, and where they go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The version of this format. Only 1 exists.
    pub version: Option<u32>,
    /// Any printable text. A checkpoint belongs to one name.
    #[serde(default, alias = "queryName")]
    pub name: String,
    /// The SQL in which expressions are written. Default: DataFusion's, with a warning where Spark's differs.
    pub dialect: Option<SqlDialect>,
    pub source: Source,
    #[serde(default)]
    pub format: Format,
    /// Columns in Spark DDL, such as `id long, fare decimal(8,2)`. Inferred when left out.
    pub schema: Option<String>,
    /// The types of some columns in Spark DDL, such as `zip string`. The other columns are still inferred.
    #[serde(alias = "schemaHints")]
    pub schema_hints: Option<String>,
    /// What to do with a column that the schema lacks. Default: `add` if the schema is inferred, else `ignore`.
    #[serde(alias = "onNewColumns")]
    pub on_new_columns: Option<OnNewColumns>,
    pub watermark: Option<Watermark>,
    /// Applied in order.
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default, alias = "outputMode")]
    pub output_mode: OutputMode,
    pub sinks: Vec<Sink>,
    /// The table for rejected records. Default: `<checkpoint>/quarantine`.
    pub quarantine: Option<Quarantine>,
    /// The folder for the stream's progress. Default: `<first delta sink>/_alluvium/<name>`.
    #[serde(alias = "checkpointLocation", alias = "checkpoint_location")]
    pub checkpoint: Option<String>,
    /// A storage profile from the settings, for every bucket that names none of its own.
    pub storage: Option<String>,
    #[serde(default)]
    pub trigger: Trigger,
    pub expect: Option<Expect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnNewColumns {
    #[serde(alias = "addNewColumns")]
    Add,
    Rescue,
    #[serde(alias = "none")]
    Ignore,
    #[serde(alias = "failOnNewColumns")]
    Fail,
}

/// Which column is event time, and how late a record may be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watermark {
    #[serde(alias = "eventTime")]
    pub column: String,
    #[serde(alias = "delayThreshold")]
    pub delay: Span,
    /// Records further ahead of the clock than this are quarantined. Default: 1 day.
    #[serde(alias = "maxAhead")]
    pub max_ahead: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputMode {
    #[default]
    Append,
    Update,
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SqlDialect {
    Spark,
    DataFusion,
}

/// When batches run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// A batch as soon as there is data.
    #[default]
    Asap,
    /// One batch of everything present, then exit.
    #[serde(alias = "Once")]
    Once,
    /// Everything present at the start, within the source's limits, then exit.
    #[serde(alias = "availableNow", alias = "AvailableNow", alias = "available-now")]
    AvailableNow,
    /// On the clock, when there is data.
    #[serde(alias = "processingTime", alias = "processing_time", alias = "ProcessingTime")]
    Interval(Span),
    /// As soon as there is data, and at most one commit per interval.
    #[serde(alias = "Continuous")]
    Continuous(Span),
}

impl Trigger {
    /// Whether the stream ends by itself.
    pub fn ends(self) -> bool {
        matches!(self, Self::Once | Self::AvailableNow)
    }
}

impl Definition {
    /// A stream that only prints its rows, in one batch.
    pub fn of_source(name: &str, source: Source) -> Self {
        Self {
            version: None,
            name: name.to_owned(),
            dialect: None,
            source,
            format: Format::default(),
            schema: None,
            schema_hints: None,
            on_new_columns: None,
            watermark: None,
            steps: Vec::new(),
            output_mode: OutputMode::default(),
            sinks: vec![Sink::Console(ConsoleSink::default())],
            quarantine: None,
            checkpoint: None,
            storage: None,
            trigger: Trigger::Once,
            expect: None,
        }
    }

    pub fn files_mut(&mut self) -> Option<&mut FilesSource> {
        if let Source::Files(files) = &mut self.source { Some(files) } else { None }
    }

    /// Whether a step masks a column, so that no message may quote a record.
    pub fn masks(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Mask(_)))
    }

    /// Whether the last line of each file gives its number of records.
    pub fn has_trailer(&self) -> bool {
        self.files().and_then(|files| files.row_count.as_ref()).is_some_and(|count| count.from == CountSource::Trailer)
    }

    pub fn files(&self) -> Option<&FilesSource> {
        if let Source::Files(files) = &self.source { Some(files) } else { None }
    }

    pub fn kafka(&self) -> Option<&KafkaSource> {
        if let Source::Kafka(kafka) = &self.source { Some(kafka) } else { None }
    }

    /// Returns the name by which tables and the checkpoint know the stream. Each shard has its own.
    pub fn stream_id(&self) -> String {
        self.shard().map_or_else(|| self.name.clone(), |shard| self.shard_id(shard.index, shard.count))
    }

    fn shard_id(&self, index: u32, count: u32) -> String {
        format!("{}-shard-{index}-of-{count}", self.name)
    }

    pub fn shard(&self) -> Option<&Shard> {
        match &self.source {
            Source::Files(files) => files.shard.as_ref(),
            Source::Kafka(kafka) => kafka.shard.as_ref(),
        }
    }

    /// The stream's shard, if records are shared out by their keys.
    pub fn key_shard(&self) -> Option<&Shard> {
        self.shard().filter(|shard| shard.by.is_some())
    }

    /// The ids of the other shards, if none of them can have a key that this one has.
    pub fn sibling_ids(&self) -> impl Iterator<Item = String> {
        self.key_shard().into_iter().flat_map(move |shard| {
            (0..shard.count).filter(|index| *index != shard.index).map(|index| self.shard_id(index, shard.count))
        })
    }

    /// Whether each batch replaces the rows of the keys that it changes.
    pub fn upserts(&self) -> bool {
        self.output_mode == OutputMode::Update && !self.is_snapshot() && self.steps.iter().any(Step::folds)
    }

    /// Whether each file replaces the tables' contents.
    pub fn is_snapshot(&self) -> bool {
        self.files().is_some_and(|files| files.snapshot) && !self.keeps_snapshot_history()
    }

    /// Whether each file is a whole data set, which `history` compares with the one before.
    pub fn keeps_snapshot_history(&self) -> bool {
        self.files().is_some_and(|files| files.snapshot)
            && self.steps.iter().any(|step| matches!(step, Step::History(_)))
    }

    /// The `lookup` steps, each with its position.
    pub fn lookups(&self) -> impl Iterator<Item = (usize, &Lookup)> {
        self.steps
            .iter()
            .enumerate()
            .filter_map(|(at, step)| if let Step::Lookup(lookup) = step { Some((at, lookup)) } else { None })
    }

    /// Whether the rows of a rewritten file are swapped for its new ones.
    pub fn replaces_files(&self) -> bool {
        self.files().is_some_and(|files| files.on_change == Some(OnChange::Replace))
    }

    /// Whether a step remembers anything from one batch to the next.
    pub fn keeps_state(&self) -> bool {
        self.steps.iter().any(Step::keeps_state)
    }

    /// Whether Kafka and console sinks get their rows at once, ahead of the commit.
    pub fn is_live(&self) -> bool {
        let has_live_sink = self.sinks.iter().any(|sink| match sink {
            Sink::Kafka(kafka) => !kafka.is_exactly_once(),
            sink => matches!(sink, Sink::Console(_)),
        });
        matches!(self.trigger, Trigger::Continuous(_)) && self.kafka().is_some() && !self.keeps_state() && has_live_sink
    }

    /// Whether `stored`, the definition in a commit record, is this one. The trigger makes no difference.
    pub fn is_stored_as(&self, stored: &Value) -> bool {
        let mut json = self.redacted().to_json();
        json["trigger"] = stored["trigger"].clone();
        json == *stored
    }

    /// Whether a rewritten file fails if it shares a record with what was loaded.
    pub fn refuses_overlap(&self) -> bool {
        self.files().is_some_and(|files| files.on_change.is_none() && !files.snapshot) && !self.drops_repeats()
    }

    /// Whether the steps drop duplicates, so that a record that arrives twice has the same effect as one.
    fn drops_repeats(&self) -> bool {
        let rejects_duplicates = |rule: &Rule| rule.finds_duplicates() && rule.level == Level::Error;
        self.steps.iter().any(|step| match step {
            Step::Dedup(dedup) => dedup.null_keys != NullKeys::Keep,
            Step::History(_) => true,
            Step::Check(check) => check.on_error != OnError::Keep && check.rules.iter().any(rejects_duplicates),
            _ => false,
        })
    }

    pub fn compression(&self) -> Option<FileCompression> {
        self.format.compression().or(self.files()?.compression)
    }

    pub fn new_columns(&self) -> OnNewColumns {
        self.on_new_columns.unwrap_or(if self.schema.is_some() { OnNewColumns::Ignore } else { OnNewColumns::Add })
    }

    pub fn delta_sinks(&self) -> impl Iterator<Item = &DeltaSink> {
        self.sinks.iter().filter_map(|sink| if let Sink::Delta(delta) = sink { Some(delta) } else { None })
    }

    /// Returns each catalog entry that the definition names, with its field.
    pub fn catalogs(&self) -> impl Iterator<Item = (String, &TableCatalog)> {
        let of_sinks = self.sinks.iter().enumerate().filter_map(|(position, sink)| match sink {
            Sink::Delta(delta) => Some((format!("{}.catalog", sink.field(position)), delta.catalog.as_ref()?)),
            _ => None,
        });
        of_sinks.chain(
            self.quarantine
                .as_ref()
                .and_then(Quarantine::catalog)
                .map(|catalog| ("quarantine.catalog".to_owned(), catalog)),
        )
    }

    /// Returns every folder and file that the definition names, each with the field that names it.
    pub fn locations_mut(&mut self) -> Vec<(String, &mut String)> {
        let mut locations = Vec::new();
        match &mut self.source {
            Source::Files(files) => {
                locations.push(("source.files.path".to_owned(), &mut files.path));
                if let Some(path) = &mut files.archive_path {
                    locations.push(("source.files.archive_path".to_owned(), path));
                }
            }
            Source::Kafka(kafka) => locations.extend(kafka.options.files_mut("source.kafka")),
        }
        for (position, step) in self.steps.iter_mut().enumerate() {
            if let Step::Lookup(lookup) = step {
                locations.push((format!("steps[{position}].lookup.table"), &mut lookup.table));
            }
        }
        for (position, sink) in self.sinks.iter_mut().enumerate() {
            let field = sink.field(position);
            match sink {
                Sink::Delta(DeltaSink { path, .. }) | Sink::Files(FilesSink { path, .. }) => {
                    locations.push((format!("{field}.path"), path));
                }
                Sink::Kafka(kafka) => locations.extend(kafka.options.files_mut(&field)),
                Sink::Http(_) | Sink::Console(_) | Sink::Custom(_) => {}
            }
        }
        if let Some(path) = self.quarantine.as_mut().and_then(Quarantine::path_mut) {
            locations.push(("quarantine".to_owned(), path));
        }
        if let Some(path) = &mut self.checkpoint {
            locations.push(("checkpoint".to_owned(), path));
        }
        locations
    }

    /// Returns the field, the brokers and the options of the Kafka source and of each Kafka sink.
    pub fn kafka_clients(&self) -> Vec<(String, Vec<&str>, &ClientOptions)> {
        let source =
            self.kafka().map(|kafka| ("source.kafka".to_owned(), kafka.bootstrap_servers.items(), &kafka.options));
        let sinks = self.sinks.iter().enumerate().filter_map(|(position, sink)| match sink {
            Sink::Kafka(kafka) => Some((sink.field(position), kafka.bootstrap_servers.items(), &kafka.options)),
            _ => None,
        });
        source.into_iter().chain(sinks).collect()
    }

    /// Returns the URL of every service that the stream calls over HTTP, each with the field that names it.
    pub fn service_urls(&self) -> Vec<(String, &String)> {
        let mut urls = Vec::new();
        if let Some(notifications) = self.files().and_then(|files| files.notifications.as_ref()) {
            urls.push(("source.files.notifications.sqs".to_owned(), &notifications.sqs));
        }
        for (field, catalog) in self.catalogs() {
            if let TableCatalog::Unity(unity) = catalog {
                urls.push((format!("{field}.unity.url"), &unity.url));
            }
        }
        if let Format::Avro(avro) = &self.format {
            urls.extend(avro.registry.as_ref().map(|url| ("format.avro.registry".to_owned(), url)));
        }
        for (field, _, options) in self.kafka_clients() {
            urls.extend(
                options.token_url().map(|url| (format!("{field}.options.sasl.oauthbearer.token.endpoint.url"), url)),
            );
        }
        for (position, sink) in self.sinks.iter().enumerate() {
            if let Sink::Http(http) = sink {
                urls.push((format!("{}.url", sink.field(position)), &http.url));
            }
        }
        urls
    }

    /// Returns the definition as JSON, without the keys that were left out.
    pub fn to_json(&self) -> Value {
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Object(members) => {
                    members.retain(|_, member| !member.is_null());
                    members.values_mut().for_each(drop_nulls);
                }
                Value::Array(items) => items.iter_mut().for_each(drop_nulls),
                _ => {}
            }
        }
        let mut value = serde_json::to_value(self).expect("a definition has only string keys");
        drop_nulls(&mut value);
        value
    }

    /// Returns the JSON Schema of a definition, for editors and for the OpenAPI document. The schemas of nested types
    /// are placed under `definitions_path`.
    pub fn json_schema(definitions_path: &'static str) -> Value {
        let settings = schemars::generate::SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = definitions_path.into());
        settings.into_generator().into_root_schema_for::<Self>().to_value()
    }

    /// Returns a hash that differs between definitions that may read a file differently. It ignores the trigger and
    /// secrets.
    pub fn fingerprint(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(
            Self { trigger: Trigger::default(), ..self.redacted() }.to_json().to_string().as_bytes(),
        )
    }

    pub fn validate_name(name: &str) -> Result<()> {
        let problem = match name {
            _ if name.trim().is_empty() => "the stream needs a name".to_owned(),
            _ if name.chars().any(char::is_control) || name.chars().count() > MAX_NAME_CHARS => {
                format!("a name is at most {MAX_NAME_CHARS} printable characters")
            }
            "." | ".." => "`.` and `..` cannot be a part of a URL; choose another name".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::invalid(problem).at("name"))
    }

    /// Runs the checks that need neither a schema nor access to storage.
    pub fn validate(&self) -> Result<()> {
        if let Some(version) = self.version.filter(|&version| version != VERSION) {
            return Err(Error::invalid(format!("this release reads version {VERSION}, not {version}")).at("version"));
        }
        Self::validate_name(&self.name)?;
        if self.sinks.is_empty() {
            return Err(Error::invalid("name at least one sink, such as `- console: {}`").at("sinks"));
        }
        if matches!(self.trigger, Trigger::Interval(span) | Trigger::Continuous(span) if span.0.as_millis() == 0) {
            return Err(Error::invalid("an interval is at least 1ms; for no pause use `asap`").at("trigger"));
        }
        let mut names = std::collections::HashSet::new();
        for (field, catalog) in self.catalogs() {
            catalog.validate().map_err(|error| error.at(&field))?;
            if !names.insert(catalog.name().to_lowercase()) {
                return Err(Error::invalid("is named twice; each table needs an entry of its own").at(field));
            }
        }
        if let Some(expect) = &self.expect {
            expect.validate().map_err(|error| error.at("expect"))?;
        }
        if self.has_trailer() && !matches!(self.format, Format::Csv(_) | Format::Excel(_)) {
            let message = "only CSV and workbooks have a trailer; use `from: marker`";
            return Err(Error::invalid(message).at("source.files.row_count.from"));
        }
        match &self.source {
            Source::Files(files) => files.validate().map_err(|error| error.at("source.files"))?,
            Source::Kafka(kafka) => kafka.validate().map_err(|error| error.at("source.kafka"))?,
        }
        for (position, sink) in self.sinks.iter().enumerate() {
            sink.validate().map_err(|error| error.at(sink.field(position)))?;
        }
        let is_console = |sink: &Sink| matches!(sink, Sink::Console(_));
        if self.checkpoint.is_none() && self.delta_sinks().next().is_none() && !self.sinks.iter().all(is_console) {
            return Err(Error::invalid("a stream with no Delta sink needs a folder for its progress").at("checkpoint"));
        }
        self.refuse_redacted()
    }
}
