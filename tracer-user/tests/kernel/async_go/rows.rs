//! The rows of one Go process, by the ids that its goroutines know themselves by.

use std::collections::BTreeMap;

use crate::support::*;

pub struct Goroutines {
    pub trace: Trace,
    /// Both are sorted by time.
    pub runs: Vec<Row>,
    pub waits: Vec<Row>,
    stacks: BTreeMap<i64, Row>,
}

/// Returns the id of the goroutine that a column names.
pub fn goid(row: &Row, column: &str) -> Option<i64> {
    Some(row[column].as_i64()? % 100_000_000_000)
}

impl Goroutines {
    /// Asserts that nothing was lost, that each goroutine's rows tile its life, and that no thread
    /// carries two at once.
    #[track_caller]
    pub fn whole(trace: Trace) -> Self {
        let gaps = trace.rows("gaps");
        assert!(gaps.iter().all(|gap| gap["class"] != "async"), "{gaps:?}");
        let [runs, waits] = ["async_runs", "async_waits"].map(|table| {
            let mut rows = trace.rows(table);
            rows.sort_by_key(|row| (row.int("ts"), row.end()));
            rows
        });
        let mut lives = Vec::from_iter(runs.iter().chain(&waits));
        lives.sort_by_cached_key(|row| (row.int("async_id"), row.int("ts"), row.end()));
        for pair in lives.windows(2).filter(|pair| pair[0]["async_id"] == pair[1]["async_id"]) {
            assert!(pair[0].end() == pair[1].int("ts"), "a hole or an overlap: {pair:?}");
        }
        let mut busy_until = BTreeMap::new();
        for run in &runs {
            let before = busy_until.insert(run.int("task_id"), run.end());
            assert!(before <= Some(run.int("ts")) && run["end_state"] != "unknown", "{run:?}");
        }
        let stacks = trace.rows("stacks").into_iter().map(|row| (row.int("stack_id"), row));
        Self { stacks: stacks.collect(), trace, runs, waits }
    }

    pub fn runs_of(&self, id: i64) -> Vec<&Row> {
        self.runs.iter().filter(|run| goid(run, "async_id") == Some(id)).collect()
    }

    pub fn waits_of(&self, id: i64) -> Vec<&Row> {
        self.waits.iter().filter(|wait| goid(wait, "async_id") == Some(id)).collect()
    }

    /// Returns a goroutine's longest wait for this reason.
    #[track_caller]
    pub fn longest(&self, id: i64, reason: &str) -> &Row {
        let waits = self.waits_of(id);
        let found = waits.iter().filter(|wait| wait["reason"] == reason);
        found.max_by_key(|wait| wait.int("dur")).unwrap_or_else(|| panic!("no {reason}: {waits:?}"))
    }

    #[track_caller]
    pub fn assert_parked_in(&self, wait: &Row, function: &str) {
        let stack = &self.stacks[&wait.int("stack_id")];
        let functions = stack["functions"].as_array().unwrap();
        assert!(
            functions[0] == "runtime.gopark"
                && functions.iter().any(|name| name == function)
                && functions[functions.len() - 1] == "runtime.goexit"
                && stack["complete"] == true,
            "{stack:?}"
        );
    }
}
