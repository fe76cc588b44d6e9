//! Tests what the writer publishes, and when.

use super::*;
use crate::store::layout::publication_order;
use crate::store::write::{FILE_GROUPS, GROUP_ROWS};

#[test]
fn any_rows_read_back_as_written() {
    for (seed, sizes) in
        [[0, 1, 2], [7, 8, 9], [33, 128, 129], [130, 2049, 0]].into_iter().enumerate()
    {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(seed as u8));
        let batches = sizes.map(|rows| arbitrary_rows(&mut rng, rows));
        record(dir.path(), &batches);
        assert!(read_all(dir.path()).unwrap() == joined(&batches), "sizes {sizes:?}");
    }
}

#[test]
fn ids_are_published_before_their_users() {
    let place =
        |name| publication_order(false).iter().position(|table| table.name == name).unwrap();
    for (first, then) in [
        ("tasks", "runs"),
        ("tasks", "mappings"),
        ("frames", "stacks"),
        ("stacks", "waits"),
        ("calls", "call_counters"),
    ] {
        assert!(place(first) < place(then), "{first} before {then}");
    }
}

#[test]
fn a_full_file_is_published_with_the_tasks_that_it_uses() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = create(dir.path());
    writer.flush(1000, &Cost::default()).unwrap();
    writer.append(&Rows { tasks: arbitrary(&mut seeded(0), 1), ..Rows::default() }).unwrap();
    for _ in 0..=FILE_GROUPS {
        writer.append(&Rows { runs: vec![run(1, 1); GROUP_ROWS], ..Rows::default() }).unwrap();
    }
    let trace = Trace::open(Some(dir.path())).unwrap();
    assert!(trace.rows::<Run>(None).next().unwrap().is_ok());
    assert_eq!(read::<Task>(&trace).unwrap().len(), 1);
}

#[test]
fn a_reader_tells_a_live_recorder_from_a_dead_one() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = create(dir.path());
    assert!(cause(Trace::open(Some(dir.path()))).contains("has not begun"));
    let rows = Rows { runs: vec![run(1, 1)], ..Rows::default() };
    writer.append(&rows).unwrap();
    writer.flush(1002, &Cost::default()).unwrap();
    let (live, before) = (Trace::open(Some(dir.path())).unwrap(), files(dir.path()));
    assert!(live.is_live());
    writer.flush(1003, &Cost::default()).unwrap();
    assert_eq!(files(dir.path()), before, "no rows, so no new file");

    writer.append(&Rows { runs: vec![run(4, 1)], ..Rows::default() }).unwrap();
    writer.flush(1005, &Cost::default()).unwrap();
    assert_eq!(read::<Run>(&live).unwrap(), [run(1, 1)], "a snapshot does not grow");
    drop(writer);
    // Another test's child process holds a copy of the lock between its fork and its exec.
    let opened = || Trace::open(Some(dir.path())).unwrap();
    let dead = std::iter::repeat_with(opened).take(10_000).find(|trace| !trace.is_live()).unwrap();
    assert_eq!(
        (dead.manifest().state, dead.manifest().complete_until),
        (TraceState::Recording, 1005)
    );
}

#[test]
fn a_failure_keeps_what_was_published_and_nothing_hidden() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = create(dir.path());
    writer.append(&Rows { runs: vec![run(1, 1)], ..Rows::default() }).unwrap();
    writer.flush(1002, &Cost::default()).unwrap();
    writer.append(&Rows { runs: vec![run(3, 1); GROUP_ROWS + 1], ..Rows::default() }).unwrap();
    let reserve = fs::metadata(dir.path().join(".reserve")).unwrap();
    writer.fail(&"\u{1}".repeat(5000));

    let manifest = fs::metadata(dir.path().join("manifest.json")).unwrap();
    let inode = std::os::unix::fs::MetadataExt::ino;
    assert!(
        inode(&manifest) == inode(&reserve) && manifest.len() <= reserve.len(),
        "it took no new inode or block"
    );
    let trace = Trace::open(Some(dir.path())).unwrap();
    assert_eq!(
        (trace.manifest().state, trace.manifest().complete_until),
        (TraceState::Failed, 1002)
    );
    assert_eq!(trace.manifest().error, Some("\u{1}".repeat(1000)));
    assert_eq!(read::<Run>(&trace).unwrap(), [run(1, 1)]);
    assert!(
        files(dir.path()).iter().all(|path| !path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with('.'))
    );
}

#[test]
fn a_window_skips_only_what_cannot_touch_it() {
    let dir = tempfile::tempdir().unwrap();
    let runs = [run(0, 10), run(100, 10), run(5, 500), run(600, 10)];
    record(dir.path(), &runs.clone().map(|run| Rows { runs: vec![run], ..Rows::default() }));
    let trace = Trace::open(Some(dir.path())).unwrap();
    assert_eq!(trace.rows::<Run>(Some(105..200)).collect::<Result<Vec<_>>>().unwrap(), runs[1..3]);
}

#[test]
fn a_window_reads_no_file_and_no_row_group_outside_it() {
    let dir = tempfile::tempdir().unwrap();
    let second = 1_000_000_000;
    let group = |at: Nanos| (0..GROUP_ROWS as Nanos).map(move |row| run(at * second + row, 1));
    let file = |at: Nanos| Rows { runs: (at..at + 3).flat_map(group).collect(), ..Rows::default() };
    record(dir.path(), &[0, 3, 6].map(file));
    let [_, before, needed, after] = &files(&dir.path().join("runs"))[..] else { panic!() };
    assert!(needed.to_str().unwrap().ends_with("-3000-5001.parquet"), "{needed:?}");
    for path in [before, after] {
        fs::write(path, "").unwrap();
    }
    let mut bytes = fs::read(needed).unwrap();
    bytes[10] ^= 1;
    fs::write(needed, bytes).unwrap();

    let trace = Trace::open(Some(dir.path())).unwrap();
    let rows = |at| trace.rows(Some(at * second..at * second + 1)).collect::<Result<Vec<Run>>>();
    assert!(rows(4).unwrap() == Vec::from_iter(group(4)));
    assert!(trace.damage().is_empty());
    assert!(rows(3).unwrap().is_empty() && rows(7).unwrap().is_empty());
    let [flipped, emptied] = &trace.damage()[..] else { panic!() };
    assert!(flipped.contains("checksum") && emptied.contains("truncated"));
}

#[test]
fn row_groups_keep_their_order_whichever_thread_encodes_them() {
    let dir = tempfile::tempdir().unwrap();
    let runs = Vec::from_iter((0..12 * GROUP_ROWS as Nanos).map(|ts| run(ts, ts % 7)));
    record(dir.path(), &[Rows { runs: runs.clone(), ..Rows::default() }]);
    assert!(read::<Run>(&Trace::open(Some(dir.path())).unwrap()).unwrap() == runs);
}

#[test]
fn any_rows_survive_compression_into_a_block() {
    for (seed, count) in [(1, 0), (2, 1), (3, 500)] {
        let (rows, mut staging) =
            (arbitrary_rows(&mut seeded(seed), count), crate::block::Staging::default());
        rows.write_to(&mut staging).unwrap();
        let back = crate::block::expand(&staging.compress().unwrap()).unwrap();
        assert_eq!(format!("{back:?}"), format!("{rows:?}"));
    }
}
