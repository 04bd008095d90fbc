//! Runs a client's query in a process of its own. Within one process, SQL cannot be held to a limit of
//! memory or time: a single call such as `repeat('x', 2e9)` passes both.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::query::{self, Tables};
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result};
use crate::format::write::{CsvWriter, JsonRow, json_rows};
use crate::settings::{Settings, StorageProfile};
use crate::storage::Storage;

/// The hidden command with which the daemon starts the child process. It runs `serve_one`.
pub const COMMAND: &str = "query-sandbox";
const MAX_RESULT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Encoding {
    Json,
    Csv,
    Arrow,
}

impl Encoding {
    pub const ALL: [Self; 3] = [Self::Json, Self::Csv, Self::Arrow];

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    /// Returns the media type without its parameters, for comparing with an `Accept` header.
    pub fn bare_media_type(self) -> &'static str {
        self.media_type().split(';').next().unwrap_or_default()
    }
}

#[derive(Serialize, ToSchema)]
pub struct QueryResult {
    columns: Vec<String>,
    #[schema(value_type = Vec<Object>)]
    rows: Vec<JsonRow>,
    truncated: bool,
}

/// Everything that the child process needs for one query. It is sent as JSON on the child's standard input.
#[derive(Serialize, Deserialize)]
pub struct Request {
    definition: Definition,
    profiles: BTreeMap<String, StorageProfile>,
    sql: String,
    encoding: Encoding,
    max_rows: usize,
    memory: usize,
    timeout: Duration,
    /// The client may not see what the quarantine's records hold.
    pub hides_records: bool,
}

/// The first line of the child's answer. It says whether the rows after it are truncated, or why the query failed.
type Heading = Result<bool, (ErrorKind, String)>;

impl Request {
    pub fn new(definition: Definition, sql: String, encoding: Encoding, settings: &Settings) -> Self {
        let max_rows = settings.query_max_rows;
        let memory = settings.query_memory.0 as usize;
        let timeout = settings.query_timeout.0;
        Self {
            definition,
            profiles: settings.storage.clone(),
            sql,
            encoding,
            max_rows,
            memory,
            timeout,
            hides_records: false,
        }
    }
}

/// Runs the query in a child process, and blocks until that ends. Returns whether rows were left out, and the encoded
/// result.
pub fn run(request: &Request) -> Result<(bool, Bytes)> {
    let ask = || {
        // `/proc/self/exe` still leads to this program after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut child = Command::new(program)
            .arg(COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let sent = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(&serde_json::to_vec(request)?));
        let output = child.wait_with_output()?;
        sent.map(|()| output)
    };
    let output = ask().map_err(|cause: std::io::Error| Error::transient(format!("cannot start the query: {cause}")))?;
    let is_whole = output.status.success();
    let mut answer = Bytes::from(output.stdout);
    let heading_end = if is_whole { memchr::memchr(b'\n', &answer) } else { None };
    let Some(end) = heading_end else {
        return Err(Error::invalid("the query is too large or too deeply nested to run"));
    };
    let heading: Heading = serde_json::from_slice(&answer.split_to(end + 1))?;
    heading.map(|is_truncated| (is_truncated, answer)).map_err(|(kind, message)| Error::new(kind, message))
}

/// Runs in the child process that `run` starts. It answers one request, while a second thread ends the process if the
/// query passes its limit of time or memory.
pub async fn serve_one() -> Result<()> {
    let request: Request = serde_json::from_reader(std::io::stdin().lock())?;
    let deadline = Instant::now() + request.timeout;
    let memory = request.memory;
    std::thread::spawn(move || {
        loop {
            if Instant::now() > deadline {
                answer(Err(Error::invalid("the query ran out of time; narrow it, or raise `query_timeout`")));
            }
            if private_memory() > memory {
                answer(Err(Error::invalid("the query ran out of memory; narrow it, or raise `query_memory`")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    answer(execute(request).await)
}

/// Writes the answer to standard output, and exits the process.
fn answer(outcome: Result<(bool, Vec<u8>)>) -> ! {
    let heading: Heading =
        outcome.as_ref().map(|(is_truncated, _)| *is_truncated).map_err(|error| (error.kind, error.to_string()));
    let mut out = std::io::stdout().lock();
    let written =
        writeln!(out, "{}", serde_json::json!(heading)).and_then(|()| out.write_all(&outcome.unwrap_or_default().1));
    std::process::exit(written.and_then(|()| out.flush()).is_err().into())
}

/// Returns the process's anonymous resident memory in bytes, or 0 on a system without `/proc`.
fn private_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok());
    kibibytes.unwrap_or(0) << 10
}

async fn execute(request: Request) -> Result<(bool, Vec<u8>)> {
    let storage = Storage::new(request.profiles);
    let tables = Tables::of_stream(&request.definition, &storage).await?.hiding_records(request.hides_records);
    let mut results = query::run(&tables, &request.sql, request.memory / 2).await?;
    let mut batches = Vec::new();
    let mut rows_left = request.max_rows;
    let mut is_truncated = false;
    while !is_truncated && let Some(batch) = results.try_next().await.map_err(query::refusal)? {
        is_truncated = batch.num_rows() > rows_left;
        batches.push(batch.slice(0, batch.num_rows().min(rows_left)));
        rows_left = rows_left.saturating_sub(batch.num_rows());
    }
    let body = encode(request.encoding, &results.schema(), &batches, is_truncated)
        .map_err(|error| Error::invalid(error.message))?;
    if body.len() > MAX_RESULT_BYTES {
        return Err(Error::invalid("the result is over 64 MiB; select fewer rows or columns"));
    }
    Ok((is_truncated, body))
}

fn encode(encoding: Encoding, schema: &Schema, batches: &[RecordBatch], truncated: bool) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    match encoding {
        Encoding::Json => {
            let rows = batches.iter().map(json_rows).collect::<Result<Vec<_>>>()?.concat();
            serde_json::to_writer(
                &mut body,
                &QueryResult {
                    columns: schema.fields().iter().map(|field| field.name().clone()).collect(),
                    rows,
                    truncated,
                },
            )?;
        }
        Encoding::Csv => {
            let writer = CsvWriter { for_spreadsheets: true };
            writer.header(schema, &mut body)?;
            batches.iter().try_for_each(|batch| writer.rows(batch, &mut body))?;
        }
        Encoding::Arrow => {
            let mut writer = arrow::ipc::writer::StreamWriter::try_new(&mut body, schema)?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
        }
    }
    Ok(body)
}
