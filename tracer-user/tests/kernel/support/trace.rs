//! Reads traces with the `parquet` crate's record API, and none of tracer's code.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::ops::Index;
use std::path::{Path, PathBuf};

use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use serde_json::Value;

use super::{Facts, run, tracer};

#[derive(Clone, PartialEq)]
pub struct Row(Vec<(String, Value)>);

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.to_json())
    }
}

impl Index<&str> for Row {
    type Output = Value;

    #[track_caller]
    fn index(&self, column: &str) -> &Value {
        let cell = self.0.iter().find(|(name, _)| name == column);
        &cell.unwrap_or_else(|| panic!("no column {column} in {self:?}")).1
    }
}

impl Row {
    #[track_caller]
    pub fn int(&self, column: &str) -> i64 {
        self[column].as_i64().unwrap_or_else(|| panic!("{column} is no integer in {self:?}"))
    }

    pub fn to_json(&self) -> Value {
        self.0.iter().cloned().collect()
    }

    pub fn end(&self) -> i64 {
        self.int("ts") + self.int("dur")
    }

    /// Returns whether the row began between the workload's `from` and `to`.
    pub fn during(&self, facts: &Facts) -> bool {
        (facts["from"]..=facts["to"]).contains(&self.int("ts"))
    }

    /// Returns a call's depth, function, ending and return value, as in `1 parse return 0`.
    pub fn outline(&self) -> String {
        let text = |column: &str| self[column].as_str().unwrap();
        format!("{} {} {} {}", self["depth"], text("function"), text("ended"), self["retval"])
    }

    /// Returns whether this run ended in a recorded context switch.
    pub fn switched_out(&self) -> bool {
        self["end_state"] != "running" && self["end_state"] != "unknown"
    }
}

/// NULL counts as nothing.
pub fn sum<'a>(rows: impl IntoIterator<Item = &'a Row>, column: &str) -> i64 {
    rows.into_iter().filter_map(|row| row[column].as_i64()).sum()
}

fn value(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(value) => (*value).into(),
        Field::Int(value) => (*value).into(),
        Field::Long(value) => (*value).into(),
        Field::Double(value) => (*value).into(),
        Field::Str(value) => value.as_str().into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::MapInternal(map) => (map.entries().iter())
            .map(|(key, field)| (value(key).as_str().unwrap().to_owned(), value(field)))
            .collect(),
        other => panic!("the format has no such type: {other:?}"),
    }
}

pub fn manifest(trace: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(trace.as_ref().join("manifest.json")).unwrap()).unwrap()
}

/// The paths of `trace/KIND-N`, oldest first.
pub fn members(kind: &str) -> Vec<String> {
    let names = fs::read_dir("trace").unwrap().map(|entry| entry.unwrap().file_name());
    let number = |name: std::ffi::OsString| {
        name.to_str()?.strip_prefix(kind)?.strip_prefix('-')?.parse().ok()
    };
    let numbers: BTreeSet<u64> = names.filter_map(number).collect();
    numbers.iter().map(|number| format!("trace/{kind}-{number}")).collect()
}

pub struct Trace {
    dir: PathBuf,
    pub manifest: Value,
    pub tasks: Vec<Row>,
}

impl Trace {
    pub const TABLES: [&str; 24] = [
        "traces",
        "tasks",
        "runs",
        "waits",
        "forks",
        "execs",
        "titles",
        "exits",
        "samples",
        "stacks",
        "frames",
        "mappings",
        "calls",
        "counters",
        "call_counters",
        "requests",
        "async_runs",
        "async_waits",
        "throttles",
        "disk_io",
        "events",
        "marks",
        "gaps",
        "clocks",
    ];

    /// Opens a trace in any state, once `tracer check` has passed it.
    #[track_caller]
    pub fn open(dir: impl AsRef<Path>) -> Self {
        let dir = dir.as_ref();
        run(tracer("check").arg(dir)).exited(0);
        let mut trace = Self { dir: dir.into(), manifest: manifest(dir), tasks: Vec::new() };
        trace.tasks = trace.rows("tasks");
        if trace.tasks.iter().any(|task| task["comm"] == "[unknown]") {
            super::harness::note_hidden_task();
        }
        trace
    }

    #[track_caller]
    pub fn complete(dir: impl AsRef<Path>) -> Self {
        let trace = Self::open(dir);
        assert_eq!(trace.manifest["state"], "complete");
        trace
    }

    /// Returns the files that `TABLE/*.parquet` matches in a shell.
    pub fn files(&self, table: &str) -> BTreeSet<PathBuf> {
        let names = fs::read_dir(self.dir.join(table)).unwrap();
        let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let visible = names.filter(|name| name.ends_with(".parquet") && !name.starts_with('.'));
        visible.map(|name| self.dir.join(table).join(name)).collect()
    }

    pub fn rows(&self, table: &str) -> Vec<Row> {
        let files = self.files(table);
        assert!(!files.is_empty(), "{table} has no file");
        let mut rows = Vec::new();
        for path in files {
            let reader = SerializedFileReader::new(File::open(&path).unwrap());
            for row in reader.unwrap_or_else(|error| panic!("{}: {error}", path.display())) {
                let cells = row.unwrap().into_columns().into_iter();
                rows.push(Row(cells.map(|(name, field)| (name, value(&field))).collect()));
            }
        }
        rows
    }

    pub fn read_every_table(&self) {
        for table in Self::TABLES {
            let ours = |row: &Row| row["trace_id"] == self.id();
            assert!(self.rows(table).iter().all(ours), "{table} has another trace's rows");
        }
    }

    fn id(&self) -> &str {
        self.manifest["trace_id"].as_str().unwrap()
    }

    /// The task that `row` names in `column`.
    #[track_caller]
    pub fn task(&self, row: &Row, column: &str) -> &Row {
        let id = row.int(column);
        self.tasks.iter().find(|task| task["task_id"] == id).expect("the task exists")
    }

    /// Returns a thread's rows in `tasks`, oldest first.
    pub fn thread(&self, tid: i64) -> Vec<&Row> {
        let mut rows: Vec<_> = self.tasks.iter().filter(|task| task["tid"] == tid).collect();
        rows.sort_by_key(|task| task.int("since"));
        rows
    }

    /// Returns a thread's rows in a table, oldest first.
    pub fn of(&self, table: &str, tid: i64) -> Vec<Row> {
        let ids: Vec<_> = self.thread(tid).iter().map(|task| task.int("task_id")).collect();
        let mut rows = self.rows(table);
        rows.retain(|row| row["task_id"].as_i64().is_some_and(|id| ids.contains(&id)));
        rows.sort_by_key(|row| row.int("ts"));
        rows
    }

    /// The processes that have runs or waits.
    pub fn traced_pids(&self) -> BTreeSet<i64> {
        let rows = [self.rows("runs"), self.rows("waits")];
        let ids: BTreeSet<_> = rows.iter().flatten().map(|row| row.int("task_id")).collect();
        let traced = self.tasks.iter().filter(|task| ids.contains(&task.int("task_id")));
        traced.map(|task| task.int("pid")).collect()
    }

    /// The functions of each sample that has a stack, leaf first.
    pub fn stacks(&self, samples: &[Row]) -> Vec<Vec<String>> {
        let stacks = self.rows("stacks");
        let stacks: BTreeMap<_, _> = stacks.iter().map(|row| (row.int("stack_id"), row)).collect();
        let ids = samples.iter().filter_map(|sample| sample["stack_id"].as_i64());
        ids.map(|id| serde_json::from_value(stacks[&id]["functions"].clone()).unwrap()).collect()
    }

    /// Returns the flags for the time between a workload's `from` and `to`.
    pub fn window(&self, facts: &Facts) -> String {
        let start = self.rows("traces")[0].int("ts");
        format!("--from {}ns --to {}ns", facts["from"] - start, facts["to"] - start)
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.manifest["features"][name]["available"].as_bool().expect("the manifest names it")
    }

    /// Asserts that no scheduler record was lost, and, without trusting `tracer check`, that each
    /// thread's runs and waits tile its life and that no CPU runs two things at once.
    #[track_caller]
    pub fn assert_whole(&self) {
        let gaps = self.rows("gaps");
        assert!(
            gaps.iter()
                .all(|gap| ["samples", "wait-stacks", "disk"].iter().any(|it| gap["class"] == *it)),
            "{gaps:?}"
        );
        let threads: BTreeMap<_, _> =
            self.tasks.iter().map(|task| (task.int("task_id"), task.int("thread_id"))).collect();
        let (runs, waits) = (self.rows("runs"), self.rows("waits"));
        let lives = runs.iter().chain(&waits).map(|row| (threads[&row.int("task_id")], row));
        for (thread, end, next) in seams(lives) {
            assert!(end == next, "thread_id {thread} has a hole or an overlap: {end}, then {next}");
        }
        for (cpu, end, next) in seams(runs.iter().map(|run| (run.int("cpu"), run))) {
            assert!(end <= next, "runs overlap on CPU {cpu} at {next}");
        }
    }
}

/// For each two consecutive rows with one key, this returns the key, the end of the first and the
/// start of the second.
fn seams<'a>(rows: impl Iterator<Item = (i64, &'a Row)>) -> Vec<(i64, i64, i64)> {
    let mut spans: Vec<_> = rows.map(|(key, row)| (key, row.int("ts"), row.end())).collect();
    assert!(spans.iter().all(|(_, start, end)| start <= end), "a duration is negative");
    spans.sort_unstable();
    let pairs = spans.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    pairs.map(|pair| (pair[0].0, pair[0].2, pair[1].1)).collect()
}
