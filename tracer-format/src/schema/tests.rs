//! What derives from the declarations, on rows whose fate is plain.

use super::*;
use crate::fixtures::{call, exit, gap, run, task, throttle, wait};

fn mark(ts: Nanos, task_id: Option<TaskId>) -> Mark {
    Mark { ts, task_id, text: "m".into(), args: None, text_args: None }
}

fn rows() -> Rows {
    let counter = |id| CallCounter { call_id: CallId(id), event: "e".into(), value: Some(1) };
    let woken = Wait { waker_task_id: Some(TaskId(3)), ..wait(2, 0, 30, None, 0) };
    Rows {
        tasks: vec![task(9, 9, "unused"), Task { since: 25, ..task(8, 8, "late") }],
        runs: vec![run(1, 0, 5, 15, State::Sleeping), run(1, 0, 30, 40, State::Running)],
        waits: vec![Wait { stack_id: Some(StackId(7)), ..woken }],
        exits: vec![exit(4, 20), exit(4, 21)],
        calls: vec![call(1, 5, "f", 0, Some(5)), call(2, 5, "f", 0, Some(50))],
        call_counters: vec![counter(1), counter(2)],
        throttles: vec![throttle("/a", 0, 18, 10)],
        marks: vec![mark(12, None), mark(13, Some(TaskId(6)))],
        gaps: vec![gap(Class::Wakeups, 0, 12, Some(4)), gap(Class::Mappings, 0, 1, None)],
        ..Rows::default()
    }
}

#[test]
fn every_id_is_defined_by_one_column() {
    let defined = TABLES.iter().flat_map(|table| table.defined_keys()).map(|(_, key)| key);
    assert_eq!(Vec::from_iter(defined), Key::ALL);
}

#[test]
fn foreign_keys_name_tasks_and_stacks() {
    let mut referenced = Referenced::default();
    referenced.add(&rows());
    assert_eq!(referenced.tasks, (1..=6).map(TaskId).collect());
    assert_eq!(Vec::from_iter(referenced.stacks), [StackId(7)]);
}

#[test]
fn each_time_rule_keeps_its_part() {
    let mut rows = rows();
    rows.confine(&(10..20));
    assert_eq!(rows.tasks, [task(9, 9, "unused")]);
    assert_eq!(rows.runs, [run(1, 0, 10, 15, State::Sleeping)]);
    assert_eq!(rows.throttles, [throttle("/a", 0, 18, 2)]);
    assert_eq!(rows.exits, [exit(4, 20)]);
    assert_eq!(rows.calls, [call(2, 5, "f", 0, Some(50))]);
    assert_eq!(Vec::from_iter(rows.call_counters.iter().map(|it| it.call_id)), [CallId(2)]);
    assert_eq!(rows.gaps, [gap(Class::Wakeups, 10, 12, Some(4))]);
}

#[test]
fn a_class_that_is_off_takes_its_rows_and_gaps_along() {
    let without = |class| {
        let (mut rows, mut classes) = (rows(), Classes::ALL);
        classes.set(class, false);
        rows.keep_classes(classes);
        rows
    };
    let all = rows().count();
    let rows = without(OptionalClass::Sched);
    assert_eq!((rows.count(), rows.gaps[0].class), (all - 5, Class::Mappings));
    let rows = without(OptionalClass::Calls);
    assert_eq!((rows.count(), rows.marks), (all - 5, vec![mark(12, None)]));
    let rows = without(OptionalClass::Counters);
    assert_eq!((rows.count(), rows.call_counters.len()), (all - 2, 0));
    let rows = without(OptionalClass::WaitStacks);
    assert_eq!((rows.count(), rows.waits[0].stack_id), (all, None));
}

#[test]
fn lost_rows_count_as_the_records_that_made_them() {
    let mut records = std::collections::BTreeMap::new();
    for loss in rows().losses() {
        *records.entry(loss.class.as_str()).or_default() += loss.records;
    }
    let expected = [
        ("calls", 5),
        ("lifecycle", 3),
        ("mappings", 0),
        ("sched", 1),
        ("throttles", 1),
        ("wakeups", 4u64),
    ];
    assert_eq!(records, expected.into());
}
