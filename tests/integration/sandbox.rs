//! A temporary folder that holds one stream: `stream.yaml`, which loads `in/` into `table/`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Finished, Process, assert_mentions};

const DEFINITION: &str = "stream.yaml";
const DEFAULTS: [(&str, &str); 4] = [
    ("name", "s"),
    ("source", "{files: {path: in}}"),
    ("sinks", "[{delta: {path: table}}]"),
    ("trigger", "available_now"),
];

pub struct Sandbox {
    folder: TempDir,
    /// The commands' `TMPDIR`, so that whatever a killed process leaves there is removed with the sandbox.
    scratch: TempDir,
    keys: RefCell<BTreeMap<&'static str, String>>,
    variables: RefCell<BTreeMap<&'static str, String>>,
    deliveries: Cell<u64>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("alluvium-").unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        let keys = RefCell::new(DEFAULTS.map(|(key, value)| (key, value.to_owned())).into());
        let scratch = TempDir::new().unwrap();
        let sandbox = Self { folder, scratch, keys, variables: RefCell::default(), deliveries: Cell::new(0) };
        sandbox.save();
        sandbox
    }

    /// Sets a top-level key of the definition.
    pub fn set(&self, key: &'static str, yaml: &str) -> &Self {
        self.keys.borrow_mut().insert(key, yaml.to_owned());
        self.save()
    }

    fn save(&self) -> &Self {
        let yaml: String = self.keys.borrow().iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        self.write(DEFINITION, yaml)
    }

    pub fn schema(&self, ddl: &str) -> &Self {
        self.set("schema", ddl)
    }

    pub fn source(&self, options: &str) -> &Self {
        self.set("source", &format!("{{files: {{path: in, {options}}}}}"))
    }

    pub fn csv(&self, options: &str) -> &Self {
        self.set("format", &format!("{{csv: {{{options}}}}}"))
    }

    pub fn sink(&self, options: &str) -> &Self {
        self.set("sinks", &format!("[{{delta: {{path: table, {options}}}}}]"))
    }

    pub fn steps(&self, steps: &[&str]) -> &Self {
        let items: String = steps.iter().map(|step| format!("\n  - {step}")).collect();
        self.set("steps", if steps.is_empty() { "[]" } else { &items })
    }

    pub fn mode(&self, output_mode: &str) -> &Self {
        self.set("output_mode", output_mode)
    }

    pub fn batch_per_file(&self) -> &Self {
        self.source("max_files_per_trigger: 1")
    }

    /// Sets an environment variable for every later command.
    pub fn env(&self, name: &'static str, value: &str) -> &Self {
        self.variables.borrow_mut().insert(name, value.to_owned());
        self
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.with_parents(relative), content).unwrap();
        self
    }

    fn with_parents(&self, relative: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Moves a whole file into `in/`, dated after every earlier delivery.
    pub fn deliver(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.deliveries.update(|count| count + 1);
        self.deliver_dated(name, content, 1_700_000_000 + self.deliveries.get())
    }

    pub fn deliver_dated(&self, name: &str, content: impl AsRef<[u8]>, unix_seconds: u64) -> &Self {
        let staged = self.write(".staged", content).path(".staged");
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(unix_seconds);
        File::open(&staged).unwrap().set_modified(modified).unwrap();
        fs::rename(staged, self.with_parents(&format!("in/{name}"))).unwrap();
        self
    }

    pub fn remove(&self, relative: &str) -> &Self {
        let path = self.path(relative);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        self
    }

    /// Returns the sorted paths of all files below a folder, relative to that folder.
    pub fn files_in(&self, folder: &str) -> Vec<String> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
                Err(_) if path.is_file() => vec![path.to_owned()],
                Err(_) => Vec::new(),
            }
        }
        let root = self.path(folder);
        let relative = |path: &PathBuf| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        let mut files: Vec<String> = walk(&root).iter().map(relative).collect();
        files.sort();
        files
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_alluvium"));
        command.args(arguments).current_dir(self.folder.path()).env_clear().env("TMPDIR", self.scratch.path());
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(self.variables.borrow().iter());
        command
    }

    #[track_caller]
    pub fn alluvium(&self, arguments: &[&str]) -> Finished {
        Process::start(&mut self.command(arguments)).finish()
    }

    pub fn run_command(&self) -> Command {
        self.command(&["run", DEFINITION, "--json"])
    }

    pub fn start(&self) -> Process {
        Process::start(&mut self.run_command())
    }

    #[track_caller]
    pub fn run(&self) -> Finished {
        self.run_exiting(0)
    }

    #[track_caller]
    pub fn run_exiting(&self, code: i32) -> Finished {
        self.start().finish().exits(code)
    }

    /// Runs the stream, which kills itself at a step of the commit protocol, such as `committed:1`. Only debug builds
    /// support that.
    #[track_caller]
    pub fn crash_at(&self, step: &str) -> &Self {
        Process::start(self.run_command().env("ALLUVIUM_CRASH_AT", step)).finish().was_killed();
        self
    }

    /// Runs a query on the stream, and returns the result as an array of rows, each an array of values.
    #[track_caller]
    pub fn sql(&self, query: &str) -> Value {
        self.sql_on(DEFINITION, query)
    }

    #[track_caller]
    pub fn sql_on(&self, target: &str, query: &str) -> Value {
        let row = |object: &Value| object.as_object().unwrap().values().cloned().collect::<Value>();
        self.objects(target, query).iter().map(row).collect()
    }

    #[track_caller]
    pub fn objects(&self, target: &str, query: &str) -> Vec<Value> {
        let result = self.alluvium(&["sql", target, query, "--format", "json"]).exits(0);
        result.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Runs a query, and returns the values of its first column.
    #[track_caller]
    pub fn column(&self, query: &str) -> Value {
        self.sql(query).as_array().unwrap().iter().map(|row| row[0].clone()).collect()
    }

    /// Returns the table's rows, ordered by the first column.
    #[track_caller]
    pub fn output(&self) -> Value {
        self.sql("select * from output order by 1")
    }

    #[track_caller]
    pub fn ids(&self) -> Value {
        self.column("select id from output order by id")
    }

    /// Asserts that this file, and no other, has failed, and that its error holds these words.
    #[track_caller]
    pub fn assert_failed(&self, file: &str, words: &[&str]) {
        let failed = self.sql("select path, error from files where status = 'failed'");
        assert!(failed[0][0] == file && failed[1].is_null(), "{failed}");
        assert_mentions(failed[0][1].as_str().unwrap(), words);
    }

    /// Returns the actions of one kind in the table's Delta log, oldest first.
    pub fn actions(&self, kind: &str) -> Vec<Value> {
        let commits = self.files_in("table/_delta_log").into_iter().filter(|name| name.ends_with(".json"));
        let read = |name| fs::read_to_string(self.path("table/_delta_log").join(name)).unwrap() + "\n";
        let log: String = commits.map(read).collect();
        let actions = serde_json::Deserializer::from_str(&log).into_iter::<Value>();
        actions.filter_map(|action| action.unwrap().get(kind).cloned()).collect()
    }

    /// Returns the table's columns as its Delta log has them, like `id long, name string`.
    pub fn columns(&self) -> String {
        let schema = embedded_json(&self.actions("metaData").last().unwrap()["schemaString"]);
        let column = |field: &Value| format!("{} {}", field["name"], field["type"]).replace('"', "");
        schema["fields"].as_array().unwrap().iter().map(column).collect::<Vec<_>>().join(", ")
    }

    /// Waits until at least `rows` rows have been added to the table. It reads the Delta log directly, since polling
    /// with `sql` would take the CPU from the process that it waits for.
    #[track_caller]
    pub fn await_rows(&self, process: &mut Process, rows: u64) {
        let count = |add: &Value| embedded_json(&add["stats"])["numRecords"].as_u64().unwrap();
        process.until(|_| (self.actions("add").iter().map(count).sum::<u64>() >= rows).then_some(()));
    }
}

pub fn embedded_json(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}
