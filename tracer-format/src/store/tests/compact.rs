//! Tests compact copies, which have one file per table.

use super::*;
use crate::store::write::{FILE_GROUPS, GROUP_ROWS};

fn compact(from: &Path, to: &Path) -> Result<()> {
    Writer::compact(&Trace::open(Some(from))?, Destination::check(to, true, me())?)
}

#[test]
fn a_compact_copy_has_every_row_and_the_same_id_in_one_file_a_table() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(7));
    let (from, to) = (dir.path().join("from"), dir.path().join("to"));
    let batches = [1, 0, 40, 1100].map(|rows| arbitrary_rows(&mut rng, rows));
    record(&from, &batches);
    compact(&from, &to).unwrap();
    assert!(read_all(&to).unwrap() == joined(&batches));
    let [original, copy] = [&from, &to].map(|path| Trace::open(Some(path)).unwrap());
    let kept = |trace: &Trace| {
        let manifest = trace.manifest();
        (manifest.trace_id.clone(), manifest.state, manifest.complete_until)
    };
    assert_eq!(kept(&copy), kept(&original));
    for table in TABLES {
        assert_eq!(files(&to.join(table.name)).len(), 1, "{}", table.name);
    }
}

#[test]
fn a_table_that_fills_several_files_of_a_recording_still_gets_one() {
    let dir = tempfile::tempdir().unwrap();
    let (from, to) = (dir.path().join("from"), dir.path().join("to"));
    let mut writer = create(&from);
    let runs = vec![run(5, 1); GROUP_ROWS];
    for _ in 0..FILE_GROUPS + 2 {
        writer.append(&Rows { runs: runs.clone(), ..Rows::default() }).unwrap();
    }
    writer.finish(3000, &Cost::default()).unwrap();
    assert_eq!(files(&from.join("runs")).len(), 3);
    compact(&from, &to).unwrap();
    assert_eq!(files(&to.join("runs")).len(), 1);
    let copied = Trace::open(Some(&to)).unwrap().rows::<Run>(None).map(Result::unwrap).count();
    assert_eq!(copied, (FILE_GROUPS + 2) * GROUP_ROWS);
}

#[test]
fn a_damaged_part_is_not_swapped_for_a_copy() {
    use super::history::{Recording, SCHED_AND_SAMPLES, record_parts};
    let dir = tempfile::tempdir().unwrap();
    record_parts(
        dir.path(),
        &mut seeded(8),
        &Recording { edges: &[0, 9], boot: "b", classes: SCHED_AND_SAMPLES },
    );
    let damaged = files(&dir.path().join("part-1/waits")).pop().unwrap();
    let mut bytes = fs::read(&damaged).unwrap();
    bytes[20] ^= 1;
    fs::write(&damaged, &bytes).unwrap();
    let destination = Destination::check_for_series(dir.path(), false, me()).unwrap();
    let series = Series::open(destination, 0, Description::default(), |_| false).unwrap();
    assert!(cause(series.series_store.compact("part-1")).contains(damaged.to_str().unwrap()));
    assert_eq!(fs::read(&damaged).unwrap(), bytes);
}
