//! A chosen container that comes and goes before the recorder can look has rows, or else a gap.

use std::fs;

use crate::containers::{docker, has_lifecycle_gap, new_id, start};
use crate::support::*;

tests! {
    one_that_is_awaited_has_rows_wherever_its_group_is_made,
    one_whose_state_is_read_too_late_leaves_a_gap,
    one_whose_state_has_gone_too_leaves_a_gap,
    one_that_got_its_name_by_a_rename_leaves_a_gap,
    one_whose_state_cannot_be_read_leaves_a_gap_while_it_runs,
    one_that_is_not_chosen_leaves_neither,
}

/// Records `web`, which exists and is stopped.
fn recording() -> (Group, Recorder) {
    docker(&new_id(), "web");
    let mut recorder = start("--container web");
    wait_until("the runtime's state is watched", || {
        let mut all = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid())).unwrap().flatten();
        all.any(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains("inotify wd")))
    });
    recorder.catch_up();
    (Group::describing(), recorder)
}

fn state(id: &str) -> String {
    format!("host/var/lib/docker/containers/{id}")
}

fn live_briefly(top: &Group, id: &str) -> Facts {
    let group = top.child(id);
    group.puppet().ask("nap 1")
}

/// The recording ends as soon as the recorder runs again, unless it is to `look` first.
fn thawed(mut recorder: Recorder, look: bool) -> Trace {
    if look {
        recorder.signal(Signal::CONT);
        recorder.catch_up();
    }
    recorder.signal(Signal::INT);
    if !look {
        recorder.signal(Signal::CONT);
    }
    recorder.ends()
}

#[track_caller]
fn assert_gap(trace: &Trace, missed: &Facts) {
    let gaps = trace.rows("gaps");
    let covers = |gap: &Row| gap.int("ts") <= missed["from"] && gap.end() >= missed["to"];
    assert!(gaps.iter().any(|gap| gap["class"] == "lifecycle" && covers(gap)), "{gaps:?}");
}

fn one_that_is_awaited_has_rows_wherever_its_group_is_made() {
    let (top, mut recorder) = recording();
    // The container's state predicts the cgroup `/docker/ID`. Each try gives the recorder longer to
    // read it.
    for flushes in 1.. {
        let id = new_id();
        docker(&id, "web");
        (0..flushes).for_each(|_| recorder.catch_up());
        recorder.freeze();
        let lived = live_briefly(&top, &id);
        recorder.signal(Signal::CONT);
        recorder.catch_up();
        if Trace::open("trace").traced_pids().contains(&lived["pid"]) {
            break;
        }
        assert!(flushes < 10, "it never had rows");
    }
    recorder.stop();
}

fn one_whose_state_is_read_too_late_leaves_a_gap() {
    let ((top, recorder), id) = (recording(), new_id());
    recorder.freeze();
    docker(&id, "web");
    let lived = live_briefly(&top, &id);
    assert_gap(&thawed(recorder, false), &lived);
}

fn one_whose_state_has_gone_too_leaves_a_gap() {
    let ((top, recorder), id) = (recording(), new_id());
    recorder.freeze();
    docker(&id, "web");
    let lived = live_briefly(&top, &id);
    fs::remove_dir_all(state(&id)).unwrap();
    assert_gap(&thawed(recorder, true), &lived);
}

fn one_that_got_its_name_by_a_rename_leaves_a_gap() {
    let id = new_id();
    docker(&id, "next");
    let (top, recorder) = recording();
    recorder.freeze();
    docker(&id, "web");
    let lived = live_briefly(&top, &id);
    assert_gap(&thawed(recorder, true), &lived);
}

fn one_whose_state_cannot_be_read_leaves_a_gap_while_it_runs() {
    let ((top, recorder), id) = (recording(), new_id());
    fs::create_dir(state(&id)).unwrap();
    let group = top.child(&id);
    let mut puppet = group.puppet();
    wait_until("there is a gap", || has_lifecycle_gap(&Trace::open("trace")));
    let later = puppet.ask("nap 1");
    let gaps = recorder.stop().rows("gaps");
    assert!(gaps.iter().any(|gap| gap["class"] == "lifecycle" && gap.end() > later["to"]));
}

fn one_that_is_not_chosen_leaves_neither() {
    let ((top, mut recorder), id) = (recording(), new_id());
    recorder.freeze();
    docker(&id, "other");
    live_briefly(&top, &id);
    // A cgroup that no runtime here has created must leave no gap either.
    live_briefly(&top, &new_id());
    recorder.signal(Signal::CONT);
    (0..4).for_each(|_| recorder.catch_up());
    let trace = recorder.stop();
    assert!(trace.traced_pids().is_empty() && !has_lifecycle_gap(&trace));
}
