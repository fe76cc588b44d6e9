//! Tests adding, compacting and removing the parts of a series.

use super::*;
use crate::fixtures::{task, wait};

fn open_series(path: &Path) -> Series {
    let destination = Destination::check_for_series(path, false, me()).unwrap();
    Series::open(destination, 0, Description::default(), |_| false).unwrap()
}

/// Adds a part that holds one wait, which began at 0 and continues after the part. Returns the
/// part's name.
fn add_part(series: &Series, time: std::ops::Range<Nanos>, boot: &str) -> String {
    let series_store = &series.series_store;
    let name = SeriesMember::Part.name(series_store.next_number(SeriesMember::Part));
    let part = Part { series_id: series_store.series_id.clone(), ..Part::default() };
    let description =
        Description { role: Role { part: Some(part), ..Role::default() }, ..Default::default() };
    let header = schema::Trace { ts: time.start, boot_id: Some(boot.into()), ..header() };
    let mut writer =
        Writer::create(series_store.draft(&name).unwrap(), header, description).unwrap();
    let whole = Wait { cut: true, cpu: None, ..wait(1, 0, time.end, Some(WaitReason::Sleep), 0) };
    writer.accept(&[WholeWait(whole.clone())]).unwrap();
    let waits = Vec::from_iter(whole.clip(&time));
    writer.append(&Rows { tasks: vec![task(1, 1, "idle")], waits, ..Rows::default() }).unwrap();
    writer.finish(time.end, &Cost::default()).unwrap();
    series_store.publish(&name).unwrap();
    name
}

fn waits(trace: &Trace) -> Vec<(Nanos, Nanos)> {
    read::<Wait>(trace).unwrap().iter().map(|wait| (wait.ts, wait.dur)).collect()
}

#[test]
fn a_reader_keeps_its_parts_while_they_are_swapped_and_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("t");
    let series = open_series(&path);
    let [first, second] = [0..10, 10..30].map(|time| add_part(&series, time, "b"));
    let (trace, series_store) = (Trace::open(Some(&path)).unwrap(), &series.series_store);
    series_store.move_to_trash(&first).and_then(|()| series_store.compact(&second)).unwrap();
    assert!(series_store.empty_trash().unwrap());
    assert_eq!(waits(&trace), [(0, 30)]);
    assert_eq!(read::<Task>(&trace).unwrap().len(), 1);

    drop(trace);
    assert!(!series_store.empty_trash().unwrap());
    assert_eq!(files(&path).len(), 2 + 2 + TABLES.len() + 1);
    assert_eq!(waits(&Trace::open(Some(&path)).unwrap()), [(10, 20)]);
}

#[test]
fn the_next_recorder_continues_the_part_numbers_and_uses_higher_ids() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("t");
    let mut killed = open_series(&path);
    let name = add_part(&killed, 0..10, "b");
    killed.flush(10, &Cost::default(), 7).unwrap();
    let id = killed.series_store.series_id.clone();
    drop(killed);
    fs::rename(path.join(name), scratch.path().join("shipped")).unwrap();

    let mut next = open_series(&path);
    assert!(next.last_id() > 1_000_000 && next.series_store.series_id == id);
    assert_eq!(add_part(&next, 20..30, "b"), "part-2");
    next.finish(30, &Cost::default(), 42).unwrap();
    assert_eq!(open_series(&path).last_id(), 42);
    assert!(cause(Destination::check(&path, false, me())).contains("carry on there with --retain"));
}

#[test]
fn what_cannot_be_read_with_the_rest_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("t");
    let series = open_series(&path);
    for (time, boot) in [(500..600, "old"), (600..700, "old"), (0..10, "new"), (15..20, "new")] {
        add_part(&series, time, boot);
    }
    let trace = Trace::open(Some(&path)).unwrap();
    assert!(
        trace.left_out()[0]
            .starts_with("left out part-1 to part-2, from before the host last booted")
    );
    let gaps = read::<Gap>(&trace).unwrap();
    assert_eq!(
        Vec::from_iter(gaps.iter().map(|it| (it.ts, it.dur, it.reason))),
        [(10, 5, GapReason::NotRecorded)]
    );
    add_part(&series, 18..30, "new");
    assert!(Trace::open(Some(&path)).unwrap().damage()[0].contains("part-5 begins before"));
}

#[test]
fn a_file_of_the_user_in_a_part_is_never_deleted() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("t");
    let series = open_series(&path);
    let name = add_part(&series, 0..10, "b");
    fs::write(path.join(&name).join("notes.txt"), "mine").unwrap();
    assert!(cause(series.series_store.compact(&name)).contains("notes.txt is not part of a trace"));
    series.series_store.move_to_trash(&name).unwrap();
    assert!(cause(series.series_store.empty_trash()).contains("what is left is in"));
    assert!(files(&path).iter().any(|file| file.ends_with("notes.txt")));
}
