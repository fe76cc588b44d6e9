//! Tests reading a series in which a file or a part is damaged, missing or out of place.

use super::damage::edit_manifest;
use super::history::{MS, Recording, SCHED_AND_SAMPLES, record_incident, record_parts};
use super::*;
use crate::check::{Rule, check};

const EDGES: &[Nanos] = &[0, 10, 20, 30, 40];

fn directory() -> (tempfile::TempDir, Rows) {
    let dir = tempfile::tempdir().unwrap();
    let recording = Recording { edges: EDGES, boot: "b", classes: SCHED_AND_SAMPLES };
    let truth = record_parts(dir.path(), &mut seeded(1), &recording);
    (dir, truth)
}

fn open(path: &Path) -> Trace {
    let trace = Trace::open(Some(path)).unwrap();
    trace.verify().unwrap();
    trace
}

/// Returns the time on the CPU, the time off it, and the number of samples.
fn totals(runs: &[Run], waits: &[Wait], samples: &[Sample]) -> [i64; 3] {
    let (on, off) = (runs.iter().map(|it| it.dur).sum(), waits.iter().map(|it| it.dur).sum());
    [on, off, samples.len() as i64]
}

fn totals_of(trace: &Trace) -> [i64; 3] {
    totals(&read(trace).unwrap(), &read(trace).unwrap(), &read(trace).unwrap())
}

#[test]
fn any_one_file_costs_only_its_rows_and_fails_the_check() {
    let (dir, truth) = directory();
    let whole = totals(&truth.runs, &truth.waits, &truth.samples);
    assert!(check(&open(dir.path())).unwrap().broken.is_empty());
    let own = ["manifest.json", "views.sql"].map(|name| dir.path().join(name));
    for (position, name) in ["part-1", "part-3", "part-4"].into_iter().enumerate() {
        let part = dir.path().join(name);
        let held = totals_of(&open(&part));
        for (index, path) in files(&part).iter().chain(&own).enumerate() {
            // A quick run damages each table in only one of the parts. The manifest and the header
            // are damaged in all three, since their loss matters differently in the first and last.
            let describes_part =
                *path == part.join("manifest.json") || path.starts_with(part.join("traces"));
            if !(is_full_run() || describes_part || index % 3 == position) {
                continue;
            }
            let bytes = fs::read(path).unwrap();
            let is_removed = (index + usize::from(part.ends_with("part-3"))) % 2 == 0;
            if is_removed { fs::remove_file(path) } else { fs::write(path, "") }.unwrap();
            let trace = open(dir.path());
            let home = path.parent().unwrap();
            let [damage] = &trace.damage()[..] else { panic!("{path:?}: {:?}", trace.damage()) };
            assert!(damage.contains(home.to_str().unwrap()), "{path:?}: {damage}");

            let (found, gaps) = (totals_of(&trace), read::<Gap>(&trace).unwrap());
            let tables =
                [("runs", Class::Sched), ("waits", Class::Sched), ("samples", Class::Samples)];
            for (at, (table, class)) in tables.into_iter().enumerate() {
                let lost = if home.ends_with(table) { held[at] } else { 0 };
                assert!((whole[at] - lost..=whole[at]).contains(&found[at]), "{path:?}: {table}");
                assert!(lost == 0 || gaps.iter().any(|gap| gap.class == class), "{path:?}");
            }
            // No row is counted twice, and a gap covers all the missing rows.
            let broken = check(&trace).unwrap().broken;
            assert!(broken.keys().eq([&Rule::Whole]), "{path:?}: {broken:?}");
            assert_eq!((trace.header().ts, trace.manifest().complete_until), (0, 40 * MS));
            fs::write(path, bytes).unwrap();
        }
    }
}

#[test]
fn a_wrong_value_in_one_manifest_costs_nothing() {
    use serde_json::json;
    let (dir, _) = directory();
    let whole = totals_of(&open(dir.path()));
    for (part, key, value, is_noticed) in [
        ("part-2", "complete_until", json!(90 * MS), true),
        ("part-2", "complete_until", json!(1), true),
        ("part-4", "trace_id", json!("f00d"), true),
        ("part-3", "part", json!(null), true),
        ("part-4", "part", json!({ "number": 4, "series_id": "f00d" }), false),
        ("", "series", json!(null), false),
    ] {
        let path = dir.path().join(part);
        let text = fs::read(path.join("manifest.json")).unwrap();
        edit_manifest(&path, key, value);
        let trace = open(dir.path());
        assert_eq!(totals_of(&trace), whole, "{part} {key}");
        assert_eq!(trace.damage().len(), usize::from(is_noticed), "{:?}", trace.damage());
        fs::write(path.join("manifest.json"), text).unwrap();
    }
}

#[test]
fn a_missing_part_is_damage_unless_it_is_the_oldest() {
    let (dir, _) = directory();
    let without = |name: &str| {
        fs::rename(dir.path().join(name), dir.path().join("aside")).unwrap();
        let trace = open(dir.path());
        let sched = read::<Gap>(&trace).unwrap().into_iter().filter(|it| it.class == Class::Sched);
        fs::rename(dir.path().join("aside"), dir.path().join(name)).unwrap();
        (trace.damage(), Vec::from_iter(sched.map(|gap| (gap.ts / MS, gap.dur / MS))))
    };
    let missing = |name| vec![format!("{} is missing", dir.path().join(name).display())];
    assert_eq!(without("part-1"), (vec![], vec![]));
    assert_eq!(without("part-3"), (missing("part-3"), vec![(20, 10)]));
    assert_eq!(without("part-4"), (missing("part-4"), vec![]));
}

#[test]
fn only_a_part_of_another_series_or_a_duplicate_is_left_out() {
    let ((dir, _), other) = (directory(), tempfile::tempdir().unwrap());
    let whole = totals_of(&open(dir.path()));
    let copy = Destination::check(&dir.path().join("part-5"), false, me()).unwrap();
    Writer::compact(&open(&dir.path().join("part-2")), copy).unwrap();
    let trace = open(dir.path());
    assert_eq!(totals_of(&trace), whole);
    assert!(trace.damage()[0].starts_with("left out part-2, since part-5 begins before it ends"));

    for edges in [&[0, 1], &[50, 60]] {
        record_parts(
            other.path(),
            &mut seeded(2),
            &Recording { edges, boot: "b", classes: SCHED_AND_SAMPLES },
        );
    }
    fs::remove_dir_all(dir.path().join("part-2")).unwrap();
    fs::rename(other.path().join("part-2"), dir.path().join("part-2")).unwrap();
    let trace = open(dir.path());
    assert_eq!(totals_of(&trace), whole);
    assert!(trace.damage()[0].starts_with("left out part-2, from another directory"));
}

#[test]
fn earlier_boots_and_incidents_are_there_to_be_checked() {
    let ((dir, _), mut rng) = (directory(), seeded(2));
    record_incident(dir.path(), &mut rng, 5..15);
    record_parts(
        dir.path(),
        &mut rng,
        &Recording { edges: &[0, 9], boot: "c", classes: SCHED_AND_SAMPLES },
    );
    for table in ["part-2/runs", "incident-1/waits"] {
        fs::write(&files(&dir.path().join(table))[0], "").unwrap();
    }
    let trace = open(dir.path());
    assert!(trace.damage().is_empty());
    let damage = |other: Result<Trace>| {
        check(&other.unwrap()).unwrap().broken.remove(&Rule::Whole).unwrap().examples.concat()
    };
    let [boot, incident] = &Vec::from_iter(trace.others().unwrap().map(damage))[..] else {
        panic!()
    };
    assert!(boot.contains("part-2/runs") && incident.contains("incident-1/waits"));
}

#[test]
fn a_reader_keeps_only_the_parts_that_it_opened() {
    let (dir, _) = directory();
    let trace = Trace::open(Some(dir.path())).unwrap();
    let whole = totals_of(&open(dir.path()));
    record_parts(
        dir.path(),
        &mut seeded(2),
        &Recording { edges: &[50, 60], boot: "b", classes: SCHED_AND_SAMPLES },
    );
    let destination = Destination::check_for_series(dir.path(), false, me()).unwrap();
    let series_store =
        Series::open(destination, 0, Description::default(), |_| false).unwrap().series_store;
    (1..=5)
        .for_each(|number| series_store.move_to_trash(&SeriesMember::Part.name(number)).unwrap());
    assert!(series_store.empty_trash().unwrap());
    let kept = files(dir.path()).into_iter().filter(|path| path.ends_with("manifest.json"));
    assert_eq!(kept.count(), 1 + 4);
    assert!(totals_of(&trace) == whole && trace.damage().is_empty());
}
