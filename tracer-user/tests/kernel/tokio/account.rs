//! A trace of tokio's tasks, beside the program's own account of them.

use std::collections::BTreeMap;

use crate::support::*;

/// The last digits of an `async_id` are tokio's own id.
const NUMBERS: i64 = 100_000_000_000;

pub fn number(row: &Row, column: &str) -> Option<i64> {
    row[column].as_i64().map(|id| id % NUMBERS)
}

pub struct Account {
    pub trace: Trace,
    /// Each line that the program printed, by its first word.
    said: Vec<(String, Facts)>,
    pub runs: BTreeMap<i64, Vec<Row>>,
    pub waits: BTreeMap<i64, Vec<Row>>,
}

impl Account {
    pub fn new(trace: Trace, stdout: &str) -> Self {
        let lines = stdout.lines().map(|line| line.split_once(' ').unwrap());
        let said = lines.map(|(what, facts)| (what.into(), Facts::parse(facts))).collect();
        let [runs, waits] = ["async_runs", "async_waits"].map(|table| {
            let (mut rows, mut tasks) = (trace.rows(table), BTreeMap::<_, Vec<_>>::new());
            rows.sort_by_key(|row| (row.int("ts"), row.end()));
            for row in rows {
                assert_eq!(row["runtime"], "tokio");
                tasks.entry(number(&row, "async_id").unwrap()).or_default().push(row);
            }
            tasks
        });
        Self { trace, said, runs, waits }
    }

    pub fn all(&self, what: &str) -> Vec<&Facts> {
        self.said.iter().filter(|(word, _)| word == what).map(|(_, facts)| facts).collect()
    }

    pub fn said(&self, what: &str) -> &Facts {
        self.all(what).first().unwrap_or_else(|| panic!("the program did not say {what}"))
    }

    /// Returns the one wait that lay within what the program timed as `what`.
    #[track_caller]
    pub fn wait(&self, what: &str) -> &Row {
        let said = self.said(what);
        let waits = self.waits[&said["task"]].iter().filter(|wait| wait.during(said));
        let [wait] = Vec::from_iter(waits)[..] else {
            panic!("{what}: {said:?}, {:#?}", self.waits[&said["task"]])
        };
        assert!(wait.end() <= said["to"], "{what}: {said:?}, {wait:?}");
        wait
    }

    /// Returns a task's runs, each of which is one poll unless a flush has cut it.
    pub fn polls(&self, task: i64) -> Vec<&Row> {
        self.runs[&task].iter().filter(|run| run["end_state"] != "running").collect()
    }

    pub fn tid(&self, row: &Row, column: &str) -> i64 {
        self.trace.task(row, column).int("tid")
    }

    /// Asserts that each task's runs and waits leave no hole and do not overlap.
    pub fn assert_tiled(&self) {
        let gaps = self.trace.rows("gaps");
        assert!(gaps.iter().all(|gap| gap["class"] != "async"), "{gaps:?}");
        for (task, runs) in &self.runs {
            let mut rows =
                Vec::from_iter(runs.iter().chain(self.waits.get(task).into_iter().flatten()));
            rows.sort_by_key(|row| (row.int("ts"), row.end()));
            for pair in rows.windows(2) {
                assert_eq!(pair[0].end(), pair[1].int("ts"), "{pair:#?}");
            }
        }
    }
}
