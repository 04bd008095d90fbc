//! The `streams` command, which is a client of the daemon's HTTP API.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::args::StreamsAction;
use super::exit::{self, JsonLine};
use super::terminal::print;
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::settings::{Secret, Settings};
use crate::sink::render;

struct Client<'a> {
    http: reqwest::Client,
    base: Url,
    token: Option<&'a Secret>,
}

pub async fn streams(action: StreamsAction, url: &str, as_json: bool, settings: &Settings) -> Result<ExitCode> {
    let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let base = base.ok_or_else(|| Error::invalid("--url must be a URL such as http://127.0.0.1:8470"))?;
    let http =
        reqwest::Client::builder().connect_timeout(std::time::Duration::from_secs(10)).build().map_err(Error::fatal)?;
    let client = Client { http, base, token: settings.token.as_ref().or(settings.read_token.as_ref()) };
    let show = |answer: Value| match answer["streams"].as_array() {
        _ if as_json => print(format!("{answer}\n")),
        Some(streams) => print(table(streams)?),
        None => print(table(&[answer])?),
    };
    match action {
        StreamsAction::List => show(client.ask(Method::GET, &[], None).await?),
        StreamsAction::Status { name } => show(client.ask(Method::GET, &[&name], None).await?),
        StreamsAction::Start { name } => show(client.ask(Method::POST, &[&name, "start"], None).await?),
        StreamsAction::Stop { name } => show(client.ask(Method::POST, &[&name, "stop"], None).await?),
        StreamsAction::Delete { name } => {
            client.ask(Method::DELETE, &[&name], None).await?;
            if as_json {
                Ok(())
            } else {
                print(format!("Deleted {}. Its tables and checkpoint stay.\n", printable(&name)))
            }
        }
        StreamsAction::Apply { definitions, no_start } => {
            let refuse = |error: Error, path: &Path| {
                let error = exit::located(error, Some(path));
                if as_json {
                    print(JsonLine::new(None, None, Some(&error)).text())?;
                }
                Ok(exit::report(&error, None, Some(path)).into())
            };
            let mut loaded = Vec::new();
            for path in &definitions {
                match Definition::load(path) {
                    Ok(definition) => loaded.push((path, definition)),
                    Err(error) => return refuse(error, path),
                }
            }
            for (path, definition) in loaded {
                match client.ask(Method::PUT, &[&definition.name], Some((definition.to_json(), !no_start))).await {
                    Ok(status) => show(status)?,
                    Err(error) => return refuse(error, path),
                }
            }
            Ok(())
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

impl Client<'_> {
    /// Sends a request to `path` below `/v1/streams`, and returns the JSON answer. For a PUT, `applied` holds the
    /// definition and whether to start the stream.
    async fn ask(&self, method: Method, path: &[&str], applied: Option<(Value, bool)>) -> Result<Value> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(["v1", "streams"]).extend(path);
        let mut request = self.http.request(method, url);
        if let Some(token) = self.token {
            request = request.bearer_auth(token.reveal().trim());
        }
        if let Some((definition, start)) = applied {
            request = request
                .header("content-type", "application/json")
                .body(format!("{definition:#}\n"))
                .query(&[("start", start)]);
        }
        let daemon = self.base.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            let cause = causes.skip(1).last().map(ToString::to_string).unwrap_or_default();
            Error::fatal(format!("cannot reach the daemon at {daemon}: {cause}; is `alluvium serve` running?"))
        })?;
        let status = response.status();
        let answer = response.json::<Value>().await.unwrap_or_default();
        let kind = match status {
            StatusCode::NO_CONTENT => return Ok(answer),
            _ if status.is_success() && answer.is_object() => return Ok(answer),
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => ErrorKind::Invalid,
            _ => ErrorKind::Fatal,
        };
        let advice = if status == StatusCode::UNAUTHORIZED { "; set ALLUVIUM_TOKEN" } else { "" };
        let detail = answer["detail"]
            .as_str()
            .map_or_else(|| format!("{daemon} answered {status}, and not as Alluvium does"), printable);
        let field = answer["field"].as_str().filter(|field| detail.starts_with(&format!("{field}: ")));
        let message = &detail[field.map_or(0, |field| field.len() + 2)..];
        Err(Error { field: field.map(String::from), ..Error::new(kind, format!("{message}{advice}")) })
    }
}

fn table(statuses: &[Value]) -> Result<String> {
    let fields = [
        "/name",
        "/state",
        "/totals/files",
        "/totals/files_failed",
        "/totals/rows_read",
        "/totals/rows_written",
        "/totals/rows_quarantined",
        "/error",
    ];
    let columns = fields.map(|pointer| {
        let text = |status: &Value| match status.pointer(pointer) {
            None | Some(Value::Null) => String::new(),
            Some(value) => value.as_str().map_or_else(|| value.to_string(), String::from),
        };
        (
            pointer.rsplit('/').next().unwrap_or(pointer),
            Arc::new(StringArray::from_iter_values(statuses.iter().map(text))) as ArrayRef,
        )
    });
    Ok(render(&RecordBatch::try_from_iter(columns)?, None)? + "\n")
}
