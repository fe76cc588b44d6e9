//! Tests of paths through waits for memory, and through time that was taken from runs.

use serde_json::{Value, json};

use super::*;
use crate::report::{memory_delays, taken_delays};
use crate::script::{By, MS, Script};
use crate::{Lack, Selection};
use tracer_format::schema::WaitReason;

/// A client waits for a server, which is interrupted, waits for a page, and reclaims.
fn script() -> Script {
    let mut script = Script::new(&["client", "server"]);
    script.waits(2, 400 * MS..700 * MS, "fault: look_up; main", By::Timer);
    script.waits(2, 900 * MS..1000 * MS, "read: main", By::Nothing);
    script.waits(1, 0..900 * MS, "read: query; main", By::Thread(2));
    let Script { rows, .. } = &mut script;
    (rows.runs[0].irq_dur, rows.runs[0].steal_dur) = (Some(240 * MS), Some(MS));
    (rows.runs[1].reclaim_dur, rows.runs[1].limit_cgroup) = (Some(200 * MS), Some("/app".into()));
    let wait = &mut rows.waits[0];
    (wait.reason, wait.detail) = (Some(WaitReason::Memory), Some("refault".into()));
    wait.limit_cgroup = Some("/app".into());
    script
}

const CLIENT: Question = Question::Thread { tid: 1, at: None };

fn segments(selection: &Selection) -> Vec<Value> {
    let path = serde_json::to_value(explain(selection, &CLIENT).unwrap()).unwrap();
    let row = |it: &Value| {
        let ms = (it["dur"].as_i64().unwrap() + MS / 2) / MS;
        json!([ms, it["state"], it["reason"], it["limit_cgroup"]])
    };
    path["segments"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_path_shows_what_was_taken_apart_unless_it_is_little() {
    let (_stored, selection) = script().open(1000 * MS);
    assert_eq!(
        segments(&selection),
        [
            json!([240, "running", "irq", null]),
            json!([160, "running", null, null]),
            json!([300, "blocked", "memory", "/app"]),
            json!([200, "running", "reclaim", "/app"]),
            json!([100, "running", null, null]),
        ]
    );
    let path = explain(&selection, &CLIENT).unwrap().summary().unwrap().path.unwrap();
    let (tree, memory) = (path.tree, path.headline.memory.unwrap());
    assert_eq!((&*memory.limit.owner, memory.time), ("/app", 500 * MS));
    assert_eq!(
        Vec::from_iter(tree.lines[1..4].iter().map(|line| line.label(false))),
        [
            "rereading evicted pages under the memory limit of /app",
            "held up by interrupts",
            "reclaiming pages under the memory limit of /app",
        ]
    );
}

#[test]
fn a_window_has_its_share_of_the_delays() {
    let (_stored, mut selection) = script().open(1000 * MS);
    selection.window.bounds = 200 * MS..750 * MS;
    let memory = memory_delays(&selection).unwrap().remove(0);
    assert_eq!(memory.parts, [(Lack::Evicted, 300 * MS), (Lack::Reclaim, 50 * MS)]);
    assert_eq!((&*memory.task.comm, &*memory.limit.unwrap().owner), ("server", "/app"));
    let taken = taken_delays(&selection).unwrap();
    assert_eq!(
        Vec::from_iter(taken.iter().map(|it| (it.taker.as_str(), it.dur))),
        [("irq", 120 * MS)]
    );
}
