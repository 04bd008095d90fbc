//! Runs `alluvium serve` on a free loopback port, and sends requests to it.

use regex::Regex;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::process::{Finished, Process, TIMEOUT, eventually};
use crate::sandbox::Sandbox;

pub struct Daemon {
    process: Process,
    client: Client,
    pub url: String,
    /// The bearer token that is sent with every request.
    pub token: Option<&'static str>,
}

/// Returns the definition of a stream that keeps loading `in/` into `tables/<name>`, below the daemon's working
/// directory.
pub fn definition(name: &str) -> Value {
    json!({
        "name": name,
        "source": {"files": {"path": "in"}},
        "schema": "id int",
        "sinks": [{"delta": {"path": format!("tables/{name}")}}]
    })
}

/// Returns `definition(name)` with one top-level key set to `value`.
pub fn definition_with(name: &str, key: &str, value: Value) -> Value {
    let mut definition = definition(name);
    definition[key] = value;
    definition
}

impl Daemon {
    #[track_caller]
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::start_with(sandbox, &[])
    }

    #[track_caller]
    pub fn start_with(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"]);
        let mut process = Process::start(command.args(flags));
        // The final `\D` ensures that the port has been written in full before it is read.
        let listening = Regex::new(r"listening on (http://127\.0\.0\.1:\d+)\D").unwrap();
        let url = process.until(|process| Some(listening.captures(&process.log())?[1].to_owned()));
        let client = Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
        Self { process, client, url, token: None }
    }

    #[track_caller]
    pub fn signal(self, signal: i32) -> Finished {
        self.process.signal(signal)
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Sends the request in `line`, such as `GET /livez`. `finish` may add headers or a body.
    #[track_caller]
    pub fn send(&self, line: &str, finish: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url));
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        let response =
            finish(request).send().unwrap_or_else(|error| panic!("{line}: {error:?}\n{}", self.process.log()));
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Reply { line: line.to_owned(), status, headers, bytes: response.bytes().unwrap().into() }
    }

    #[track_caller]
    pub fn call(&self, line: &str) -> Reply {
        self.send(line, |request| request)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}")).is(200).json()
    }

    #[track_caller]
    pub fn put(&self, definition: &Value) -> Reply {
        self.send(&format!("PUT /v1/streams/{}", definition["name"].as_str().unwrap()), |request| {
            request.json(definition)
        })
    }

    #[track_caller]
    pub fn query(&self, name: &str, sql: &str) -> Reply {
        self.send(&format!("POST /v1/streams/{name}/query"), |request| request.json(&json!({"sql": sql})))
    }

    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        self.get(&format!("/v1/streams/{name}"))
    }

    #[track_caller]
    pub fn names(&self) -> Value {
        self.get("/v1/streams")["streams"].as_array().unwrap().iter().map(|status| status["name"].clone()).collect()
    }

    #[track_caller]
    pub fn await_status(&self, name: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let status = self.status(name);
            let seen = status.to_string();
            assert!(is_reached(&status) || status["state"] != "failed", "{seen}");
            if is_reached(&status) { Ok(status) } else { Err(seen) }
        })
    }

    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) -> Value {
        self.await_status(name, |status| status["state"] == state)
    }

    /// Waits until the stream has read this many records in its life.
    #[track_caller]
    pub fn await_read(&self, name: &str, rows: u64) -> Value {
        self.await_status(name, |status| status["totals"]["rows_read"].as_u64() >= Some(rows))
    }
}

pub struct Reply {
    line: String,
    pub status: u16,
    headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}: {}", self.line, self.text());
        self
    }

    /// Asserts that the reply is an RFC 9457 problem document with this status, and returns the document.
    #[track_caller]
    pub fn problem(self, status: u16) -> Value {
        let reply = self.is(status);
        assert_eq!(reply.header("content-type"), "application/problem+json", "{}", reply.line);
        let problem = reply.json();
        assert!(
            problem["status"] == status && problem["title"].is_string() && problem["detail"].is_string(),
            "{problem}"
        );
        problem
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|_| panic!("{}: not JSON: {}", self.line, self.text()))
    }
}
