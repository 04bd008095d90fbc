//! Runs a child process, and makes assertions about its exit status, stdout and stderr.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

/// How long a test waits for anything. Only a hang should reach this limit, however busy the machine is.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `probe` returns a value. An error from `probe` says what it saw instead, and is shown on a timeout.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < TIMEOUT, "gave up waiting: {seen}"),
        }
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// A running child process. It is killed when dropped, so that a failed test leaves nothing running.
pub struct Process {
    child: Child,
    // The output goes to files, since a pipe that nobody reads would block the child.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn log(&self) -> String {
        text_of(&self.stderr)
    }

    /// Polls like `eventually`, but fails at once if the process has ended.
    #[track_caller]
    pub fn until<T>(&mut self, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        eventually(|| {
            let ended = self.child.try_wait().unwrap();
            probe(self).ok_or_else(|| self.log()).inspect_err(|log| assert_eq!(ended, None, "it ended early:\n{log}"))
        })
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = eventually(|| self.child.try_wait().unwrap().ok_or_else(|| self.log()));
        let finished = Finished { status, stdout: text_of(&self.stdout), stderr: self.log() };
        assert!(!finished.stderr.contains("panicked at"), "{finished}");
        finished
    }

    #[track_caller]
    pub fn signal(self, signal: i32) -> Finished {
        // SAFETY: `kill` takes no pointers, and a child that has not been waited for still owns its id.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

pub struct Finished {
    status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn was_killed(self) {
        assert_eq!(self.status.signal(), Some(libc::SIGKILL), "{self}");
    }

    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        assert_mentions(&self.stderr, words);
        self
    }

    #[track_caller]
    pub fn prints(self, words: &[&str]) -> Self {
        assert_mentions(&self.stdout, words);
        self
    }

    /// Parses the totals that `--json` prints on the last line of stdout.
    #[track_caller]
    pub fn totals(&self) -> Value {
        let line = self.stdout.lines().last().unwrap_or_default();
        serde_json::from_str(line).unwrap_or_else(|_| panic!("stdout does not end in JSON: {self}"))
    }

    /// Compares the row counts that are not zero, written like `read=3 written=2 quarantined=1`.
    #[track_caller]
    pub fn counts(self, expected: &str) -> Self {
        let totals = self.totals();
        let outcomes = ["read", "written", "duplicate", "filtered", "quarantined", "aggregated"];
        let counts = outcomes.map(|outcome| format!("{outcome}={}", totals[format!("rows_{outcome}")]));
        let counts: Vec<String> = counts.into_iter().filter(|count| !count.ends_with("=0")).collect();
        assert_eq!(counts.join(" "), expected, "{self}");
        self
    }

    #[track_caller]
    pub fn read_nothing(self) -> Self {
        self.counts("")
    }

    /// Returns the cells of every table drawn on stdout, headers included.
    pub fn cells(&self) -> Vec<Vec<&str>> {
        let rows = self.stdout.lines().filter(|line| line.starts_with('|'));
        rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect()
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}\nstdout: {}\nstderr: {}", self.status, self.stdout, self.stderr)
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
