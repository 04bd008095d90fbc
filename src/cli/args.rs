//! The commands and their flags. Doc comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::definition::Trigger;
use crate::settings::LogFormat;

/// Loads CSV from local or S3 folders into Delta Lake, exactly once.
#[derive(Parser)]
#[command(name = "alluvium", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", env = "ALLUVIUM_CONFIG")]
    pub config: Option<PathBuf>,
    /// How logs are written [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed, 2 wrong usage or definition, 3 done but a file could not be read, or `--strict` is not met.";

#[derive(Subcommand)]
pub enum Command {
    /// Load a folder or file into a Delta table; run again, it loads only what is new
    Ingest(Ingest),
    /// Run a stream definition, or a folder of them, in the foreground
    Run(Run),
    /// Validate a definition and run a sample through it, writing nothing
    Check {
        #[arg(value_name = "STREAM.yaml")]
        definition: PathBuf,
        /// Give the report as JSON
        #[arg(long)]
        json: bool,
        /// Exit with 3 if a row would be quarantined, a delivery is overdue or no file matches
        #[arg(long)]
        strict: bool,
    },
    /// Run a definition on fixtures, and compare its rows with the expected ones; exit 1 if they differ
    Test(Test),
    /// Print a definition to start from: dialect, schema and suggested rules
    Infer(Infer),
    /// Query the tables output, quarantine, files and batches
    Sql {
        /// A table's path, or a definition
        target: String,
        query: String,
        /// Another Delta table that the query may read under that name; may be repeated
        #[arg(long = "table", value_name = "NAME=PATH", value_parser = named_table)]
        tables: Vec<(String, String)>,
        #[arg(long, value_enum, default_value_t = OutputFormat::Table)]
        format: OutputFormat,
    },
    /// Audit the tables and the quarantine against the checkpoint; exit 1 if they disagree
    Verify {
        /// A table's path, or a definition
        target: String,
        /// Give the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Run quarantined records through today's definition; those that get through leave the quarantine
    Replay {
        #[command(flatten)]
        stream: RepairJob,
        /// Only the quarantine's rows for which this is true, such as "reason = 'check'"
        #[arg(long = "where", value_name = "SQL")]
        condition: Option<String>,
    },
    /// Load the whole source again under today's definition, and swap the table's contents in one commit
    Rebuild(RepairJob),
    /// Take loaded files out of the tables and the quarantine again
    Unload {
        #[command(flatten)]
        stream: RepairJob,
        /// A file's path, as the table `files` lists it
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Take over from a stopped Spark job: what it committed counts as loaded
    Adopt {
        #[command(flatten)]
        stream: RepairJob,
        /// The job's checkpointLocation
        #[arg(long, value_name = "DIR")]
        spark_checkpoint: String,
    },
    /// Ask whether the daemon of these settings is alive, for a container's health check
    Probe,
    /// Run the daemon
    Serve(Serve),
    /// Control a daemon's streams
    Streams {
        #[command(subcommand)]
        action: StreamsAction,
        #[arg(
            long,
            global = true,
            env = "ALLUVIUM_URL",
            default_value = "http://127.0.0.1:8470",
            hide_env_values = true
        )]
        url: String,
        /// Print the daemon's answer as it is
        #[arg(long, global = true)]
        json: bool,
    },
    /// Print the JSON Schema of a definition, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(name = crate::operation::sandbox::COMMAND, hide = true)]
    QuerySandbox,
}

impl Command {
    /// The file of the one definition that the command reads.
    pub fn definition_file(&self) -> Option<PathBuf> {
        match self {
            Self::Check { definition, .. } | Self::Test(Test { definition, .. }) => Some(definition.clone()),
            Self::Replay { stream, .. }
            | Self::Rebuild(stream)
            | Self::Unload { stream, .. }
            | Self::Adopt { stream, .. } => Some(stream.definition.clone()),
            Self::Sql { target, .. } | Self::Verify { target, .. } => Some(target.into()),
            _ => None,
        }
    }

    /// Whether a program reads the command's output, and so is to get a line of JSON even after a failure.
    pub fn prints_json(&self) -> bool {
        match self {
            Self::Ingest(Ingest { reporting, .. }) | Self::Run(Run { reporting, .. }) => reporting.json,
            Self::Replay { stream, .. }
            | Self::Rebuild(stream)
            | Self::Unload { stream, .. }
            | Self::Adopt { stream, .. } => stream.json,
            Self::Check { json, .. } | Self::Verify { json, .. } | Self::Streams { json, .. } => *json,
            _ => false,
        }
    }
}

#[derive(Args)]
pub struct Run {
    /// A definition, or a folder of definitions
    #[arg(value_name = "STREAM.yaml")]
    pub definition: PathBuf,
    /// Overrides its trigger: asap, once, available_now, 10s or continuous=1s
    #[arg(long)]
    pub trigger: Option<Trigger>,
    /// Try this failed or unloaded file again; may be repeated
    #[arg(long = "retry", value_name = "PATH")]
    pub retries: Vec<String>,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args, Clone, Copy)]
pub struct Reporting {
    /// End with this run's counts, and any error, as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Exit with 3 if a row is quarantined, a delivery is overdue or no file matches
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
pub struct Test {
    #[arg(value_name = "STREAM.yaml")]
    pub definition: PathBuf,
    /// The folder of fixtures, which stands in for the source
    #[arg(long, value_name = "DIR")]
    pub input: PathBuf,
    /// The rows that the first sink should get, in any order
    #[arg(long, value_name = "ROWS.csv")]
    pub expect: PathBuf,
    /// Write the expected file instead of comparing with it
    #[arg(long)]
    pub update: bool,
}

#[derive(Args)]
pub struct Infer {
    #[command(flatten)]
    pub input: Input,
    /// Group the files into feeds by name and header, and write a definition for each into this folder
    #[arg(long, value_name = "DIR", requires = "tables")]
    pub split: Option<PathBuf>,
    /// The folder in which each feed gets its table; local, s3://, az:// or gs://
    #[arg(long, value_name = "ROOT", requires = "split")]
    pub tables: Option<String>,
}

#[derive(Args)]
pub struct RepairJob {
    #[arg(value_name = "STREAM.yaml")]
    pub definition: PathBuf,
    /// End with the counts as one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Input {
    /// A folder, file or glob; local, s3://, az:// or gs://
    pub source: String,
    /// Only files whose name matches, such as '*.csv'
    #[arg(long)]
    pub glob: Option<String>,
    /// What the files hold [default: by their extension, or else csv]
    #[arg(long, value_enum)]
    pub format: Option<InputFormat>,
    /// The types of some columns in Spark DDL, such as 'zip string'; the others are inferred
    #[arg(long, value_name = "DDL")]
    pub schema_hints: Option<String>,
    /// An option of the format, such as sep=';' or header=false; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE")]
    pub options: Vec<String>,
}

#[derive(Args)]
pub struct Ingest {
    #[command(flatten)]
    pub input: Input,
    /// The Delta table's folder; local, s3://, az:// or gs://
    pub table: String,
    /// Keep running, and load files as they arrive
    #[arg(long)]
    pub watch: bool,
    /// Columns in Spark DDL, such as 'id long, fare decimal(8,2)' [default: inferred]
    #[arg(long, value_name = "DDL")]
    pub schema: Option<String>,
    /// Columns to partition a new table by
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub partition_by: Vec<String>,
    /// Keep only the first row with the same values in these columns
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub dedup: Vec<String>,
    /// The stream's name; each source of a table needs its own
    #[arg(long, default_value = "default")]
    pub name: String,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
pub struct Serve {
    /// [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Where the catalog is kept [default: alluvium-data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A folder of definitions to apply at the start
    #[arg(long, value_name = "DIR")]
    pub streams: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum StreamsAction {
    /// List the streams
    List,
    /// Create or update streams from their files, and start them
    Apply {
        #[arg(required = true, value_name = "STREAM.yaml")]
        definitions: Vec<PathBuf>,
        /// Leave a new or stopped stream stopped
        #[arg(long)]
        no_start: bool,
    },
    /// Show a stream's status
    Status { name: String },
    /// Start a stream
    Start { name: String },
    /// Stop a stream, after the batch in flight
    Stop { name: String },
    /// Forget a stream's definition; its data stays
    Delete { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OutputFormat {
    Table,
    Csv,
    /// JSON Lines
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum InputFormat {
    Csv,
    Json,
    Parquet,
    Orc,
    Text,
    Excel,
    Avro,
}

fn named_table(text: &str) -> Result<(String, String), &'static str> {
    let (name, path) = text
        .split_once('=')
        .filter(|(name, path)| !name.is_empty() && !path.is_empty())
        .ok_or("write it as NAME=PATH")?;
    Ok((name.to_owned(), path.to_owned()))
}
