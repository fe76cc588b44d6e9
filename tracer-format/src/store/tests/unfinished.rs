//! Tests the rows that were open at the last flush, in our reader, in `views.sql` and in the views
//! of `tracer query`.

use std::process::Command;

use super::*;
use crate::excerpt::OpenRowTracker;
use crate::fixtures::{call, request, task, wait};

/// Returns the waits, calls and requests as sorted lines of text, after checking that all three readers agree
/// on them.
fn waits_and_calls(path: &Path) -> Vec<String> {
    let trace = Trace::open(Some(path)).unwrap();
    let waits = read::<Wait>(&trace).unwrap().into_iter().map(|it| {
        format!(
            "wait {} {} {} {} {}",
            it.task_id.0,
            it.ts,
            it.dur,
            it.runq_dur.unwrap_or(-1),
            it.cut
        )
    });
    let calls = read::<Call>(&trace).unwrap().into_iter();
    let calls = calls.map(|it| {
        let seen = it.seen_dur.map(|dur| format!(" seen {dur} {}", it.dur.is_none()));
        format!("call {} {} {}{}", it.task_id.0, it.ts, it.ended.as_str(), seen.unwrap_or_default())
    });
    let requests = read::<Request>(&trace).unwrap().into_iter().map(|it| {
        let (name, dur) = (it.name.as_deref().unwrap(), it.min_known_dur().unwrap());
        format!("request {} {name} {} {dur}", it.request_id.0, it.ended.as_str())
    });
    let mut rows = Vec::from_iter(waits.chain(calls).chain(requests));
    rows.sort();
    let sql =
        "SELECT concat_ws(' ', 'wait', task_id, ts, dur, coalesce(runq_dur, -1), cut) FROM waits
        UNION ALL SELECT concat_ws(' ', 'request', request_id, name, ended, coalesce(dur, seen_dur)) FROM requests
        UNION ALL SELECT concat_ws(' ', 'call', task_id, ts, ended, 'seen ' || seen_dur || ' ' || (dur IS NULL)) FROM calls ORDER BY 1;";
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for views in [fs::read_to_string(path.join("views.sql")).unwrap(), views_of(&trace).unwrap()] {
        fs::write(&scratch, only_table_views(&views, &["waits", "calls", "requests"]) + sql)
            .unwrap();
        let mut duckdb = Command::new("duckdb");
        duckdb.current_dir(path).args(["-init", "/dev/null", "-bail", "-list", "-noheader", "-f"]);
        let output = duckdb.arg(scratch.path()).output().expect("`duckdb` on PATH");
        let printed = String::from_utf8_lossy(&output.stdout);
        assert_eq!(
            Vec::from_iter(printed.lines()),
            rows,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    rows
}

fn open_wait(task: i64, since: Nanos, now: Nanos) -> Wait {
    Wait { cut: true, cpu: None, ..wait(task, since, now, Some(WaitReason::Futex), 0) }
}

fn open_call(id: i64, task: i64, since: Nanos) -> Call {
    Call { call_id: CallId(id), ended: Ended::Cut, ..call(id, task, "f", since, None) }
}

fn open_request(id: i64, name: &str, since: Nanos, now: Nanos) -> Request {
    let row = request(id, 1, Side::Server, name, since, now);
    Request { dur: None, seen_dur: row.dur, ended: RequestEnded::Cut, ..row }
}

/// Records from time 1000 on, without finishing. Task 1 has waited since `since`, task 2 is
/// runnable, and task 3 is in one wait and call after another.
fn record_until_killed(writer: &mut Writer, since: Nanos) {
    let mut tracker = OpenRowTracker::default();
    let tasks = Vec::from_iter((1..=3).map(|id| task(id, id, "t")));
    writer.append(&Rows { tasks, ..Rows::default() }).unwrap();
    for (flush, now) in [(1, 2000), (2, 3000)] {
        let runnable = Wait { runq_dur: Some(now - 1500), ..open_wait(2, 1500, now) };
        let waits = vec![open_wait(1, since, now), runnable, open_wait(3, now - 100, now)];
        let open = Rows { waits, calls: vec![open_call(flush, 3, now - 200)], ..Rows::default() };
        writer.note_open(tracker.changes(open)).unwrap();
        writer.flush(now, &Cost::default()).unwrap();
        let waits = vec![wait(3, now - 100, now + 50, Some(WaitReason::Futex), 5)];
        let calls =
            vec![Call { call_id: CallId(10 + flush), ..call(0, 3, "f", now - 200, Some(300)) }];
        writer.append(&Rows { waits, calls, ..Rows::default() }).unwrap();
    }
}

#[test]
fn what_was_open_is_cut_at_the_last_flush_and_comes_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = create(dir.path());
    record_until_killed(&mut writer, 1000);
    let mut expected = [
        "call 3 1800 return",
        "call 3 2800 cut",
        "wait 1 1000 2000 -1 true",
        "wait 2 1500 1500 1500 true",
        "wait 3 1900 150 5 false",
        "wait 3 2900 100 -1 true",
    ];
    assert_eq!(waits_and_calls(dir.path()), expected);
    let trace = Trace::open(Some(dir.path())).unwrap();
    assert_eq!(
        trace.rows::<Wait>(Some(2500..2600)).count(),
        3,
        "one that a window skips is not open"
    );
    drop(trace);

    // Simulate a recorder that is killed in the next flush, after the rows and before the manifest.
    let manifest = fs::read(dir.path().join("manifest.json")).unwrap();
    writer.flush(4000, &Cost::default()).unwrap();
    fs::write(dir.path().join("manifest.json"), manifest).unwrap();
    (expected[1], expected[5]) = ("call 3 2800 return", "wait 3 2900 150 5 false");
    assert_eq!(waits_and_calls(dir.path()), expected);

    writer.finish(4000, &Cost::default()).unwrap();
    assert_eq!(waits_and_calls(dir.path()), [0, 1, 4, 5].map(|at| expected[at]));
}

#[test]
fn a_call_that_goes_on_is_noted_once_and_lasts_until_the_last_flush() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, mut tracker) = (create(dir.path()), OpenRowTracker::default());
    writer.append(&Rows { tasks: vec![task(1, 1, "t")], ..Rows::default() }).unwrap();
    let mut noted = 0;
    for now in [2000, 3000, 4000] {
        let going_on = |ts| Call { dur: Some(now - ts), ..open_call(now + ts, 1, ts) };
        let left = Call { dur: None, seen_dur: Some(1000), ..going_on(1600) };
        let calls = vec![going_on(1500), if now == 2000 { going_on(1600) } else { left }];
        let changes = tracker.changes(Rows { calls, ..Rows::default() });
        noted += changes.calls.len();
        writer.note_open(changes).unwrap();
        writer.flush(now, &Cost::default()).unwrap();
    }
    assert_eq!(noted, 4);
    assert_eq!(
        waits_and_calls(dir.path()),
        ["call 1 1500 cut seen 2500 true", "call 1 1600 cut seen 1000 true"]
    );
}

#[test]
fn an_open_request_comes_once_as_it_was_last_known() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, mut tracker) = (create(dir.path()), OpenRowTracker::default());
    writer.append(&Rows { tasks: vec![task(1, 1, "t")], ..Rows::default() }).unwrap();
    let turn = request(3, 1, Side::Server, ":443", 1700, 1750);
    for (now, name) in [(2000, "b"), (3000, "a"), (4000, "a")] {
        let requests = vec![
            open_request(1, "hangs", 1500, now),
            open_request(2, name, 1600, now),
            turn.clone(),
            open_request(now, "brief", now - 10, now),
        ];
        writer.note_open(tracker.changes(Rows { requests, ..Rows::default() })).unwrap();
        writer.flush(now, &Cost::default()).unwrap();
        let requests = vec![request(now, 1, Side::Server, "brief", now - 10, now + 10)];
        writer.append(&Rows { requests, ..Rows::default() }).unwrap();
    }
    let mut expected = [
        "request 1 hangs cut 2500",
        "request 2 a cut 2400",
        "request 2000 brief response 20",
        "request 3 :443 response 50",
        "request 3000 brief response 20",
        "request 4000 brief cut 10",
    ];
    assert_eq!(waits_and_calls(dir.path()), expected);

    // Simulate a recorder that is killed in the next flush, after the rows and before the manifest.
    let manifest = fs::read(dir.path().join("manifest.json")).unwrap();
    writer.flush(5000, &Cost::default()).unwrap();
    fs::write(dir.path().join("manifest.json"), manifest).unwrap();
    expected[5] = "request 4000 brief response 20";
    assert_eq!(waits_and_calls(dir.path()), expected);
}

#[test]
fn a_wait_in_the_open_part_is_whole_in_the_directory_and_a_piece_in_the_part() {
    let dir = tempfile::tempdir().unwrap();
    let destination = Destination::check_for_series(dir.path(), false, me()).unwrap();
    let mut series = Series::open(destination, 0, Description::default(), |_| false).unwrap();
    let series_store = series.series_store.clone();
    let begin = |number, ts| {
        let part = Part { number, series_id: series_store.series_id.clone(), ..Part::default() };
        let role = Role { part: Some(part), ..Role::default() };
        let (name, description) =
            (SeriesMember::Part.name(number), Description { role, ..Default::default() });
        let writer = Writer::create(
            series_store.draft(&name).unwrap(),
            schema::Trace { ts, ..header() },
            description,
        );
        series_store.publish(&name).and(writer).unwrap()
    };
    let (mut first, mut second) = (begin(1, 0), begin(2, 1000));
    let waits = vec![open_wait(1, 400, 1000)];
    first.accept(&[WholeWait(waits[0].clone())]).unwrap();
    first.append(&Rows { tasks: vec![task(1, 1, "t")], waits, ..Rows::default() }).unwrap();
    first.finish(1000, &Cost::default()).unwrap();
    record_until_killed(&mut second, 400);
    series.flush(3000, &Cost::default(), 20).unwrap();
    let of_first_task = |rows: &[String]| {
        Vec::from_iter(rows.iter().filter(|it| it.starts_with("wait 1")).cloned())
    };
    let before = waits_and_calls(dir.path());
    assert_eq!(of_first_task(&before), ["wait 1 400 2600 -1 true"]);
    let in_part = waits_and_calls(&dir.path().join("part-2"));
    assert_eq!(of_first_task(&in_part), ["wait 1 1000 2000 -1 true"]);

    second.fail("killed");
    series_store.compact("part-2").unwrap();
    assert_eq!(waits_and_calls(dir.path()), before);

    // The manifest of the third still counts a call and a request that end in the fourth.
    let (mut third, mut fourth) = (begin(3, 3000), begin(4, 4000));
    let tasks = Rows { tasks: vec![task(1, 1, "t")], ..Rows::default() };
    third.append(&tasks).unwrap();
    let (calls, requests) = (vec![open_call(30, 1, 3500)], vec![open_request(1, "a", 3500, 4000)]);
    third.note_open(Rows { calls, requests, ..Rows::default() }).unwrap();
    third.flush(4000, &Cost::default()).unwrap();
    drop(third);
    let calls = vec![call(31, 1, "f", 3500, Some(900))];
    let requests = vec![request(1, 1, Side::Server, "a", 3500, 4400)];
    fourth.append(&Rows { calls, requests, ..tasks }).unwrap();
    fourth.finish(5000, &Cost::default()).unwrap();
    let calls = || {
        Vec::from_iter(
            waits_and_calls(dir.path())
                .into_iter()
                .filter(|it| it.starts_with("call 1") || it.starts_with("request")),
        )
    };
    assert_eq!(calls(), ["call 1 3500 return", "request 1 a response 900"]);
    series_store.compact("part-3").unwrap();
    assert_eq!(calls(), ["call 1 3500 return", "request 1 a response 900"]);
    assert_eq!(Trace::open_from_part(dir.path(), 3).unwrap().header().ts, 3000);
}

#[test]
fn the_views_show_a_file_that_a_killed_trace_lacks() {
    let dir = tempfile::tempdir().unwrap();
    record_until_killed(&mut create(dir.path()), 1000);
    let sql = "SELECT DISTINCT reason FROM gaps";
    let reasons = || duckdb_oracle::duckdb_with(&duckdb_oracle::views_at(dir.path()), sql);
    assert_eq!(reasons(), "");
    fs::remove_file(files(&dir.path().join("waits")).last().unwrap()).unwrap();
    assert_eq!(reasons(), "damaged\n");
}

#[test]
fn threads_that_stay_idle_are_written_once() {
    let mut tracker = OpenRowTracker::default();
    let mut changes = |now| {
        let waits =
            (1..=10_000).map(|task| open_wait(task, if task == 7 { now - 1 } else { 0 }, now));
        tracker.changes(Rows { waits: waits.collect(), ..Rows::default() }).waits.len()
    };
    assert_eq!([10, 20, 30].map(&mut changes), [10_000, 2, 2]);
}
