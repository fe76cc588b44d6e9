//! `views.sql`, the views of `tracer query` and our own reader give the same rows.

use super::damage::edit_manifest;
use super::history::{BOTH, Recording, litter, record_incident, record_parts};
use super::peers::{duckdb_in, duckdb_with, views_at};
use super::*;

/// Every row of every table, sorted, as text to compare.
fn contents(trace: &Trace) -> Vec<String> {
    struct Lister<'a>(&'a Trace, Vec<String>);
    impl Sink for Lister<'_> {
        fn accept<T: Table>(&mut self, _: &[T]) -> Result<()> {
            for row in read::<T>(self.0)? {
                let mut columns = Vec::from_iter(T::INFO.columns.iter().map(|_| Cells::default()));
                T::split(&[row], &mut columns);
                let cells = columns.iter().map(|it| (&it.numbers, it.texts()));
                self.1.push(format!("{} {:?}", T::INFO.name, Vec::from_iter(cells)));
            }
            Ok(())
        }
    }
    let mut lister = Lister(trace, Vec::new());
    Rows::default().write_to(&mut lister).unwrap();
    lister.1.sort();
    lister.1
}

/// Has DuckDB write out the view of each table, and reads that as a plain trace.
#[track_caller]
fn assert_agrees(trace: &Trace, views: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let (to, mut sql) = (scratch.path(), String::new());
    for TableInfo { name, .. } in TABLES {
        fs::create_dir(to.join(name)).unwrap();
        let file = to.join(name).join("all.parquet");
        sql += &format!("COPY (FROM {name}) TO '{}' (PARQUET_VERSION V1);", file.display());
    }
    let ids = TABLES.iter().map(|table| format!("SELECT trace_id FROM {}", table.name));
    sql += &Vec::from_iter(ids).join(" UNION ");
    assert_eq!(duckdb_with(views, &sql).trim(), trace.manifest().trace_id);
    fs::write(to.join("manifest.json"), trace.manifest().to_json().unwrap()).unwrap();
    edit_manifest(to, "files", serde_json::json!({}));
    let (ours, theirs) = (contents(trace), contents(&Trace::open(Some(to)).unwrap()));
    let only = |one: &[String], other: &[String]| {
        Vec::from_iter(one.iter().filter(|row| !other.contains(row)).cloned())
    };
    assert_eq!(only(&ours, &theirs), only(&theirs, &ours), "ours are on the left");
    assert_eq!(ours.len(), theirs.len());
}

#[track_caller]
fn assert_all_agree(path: &Path) -> Trace {
    let trace = Trace::open(Some(path)).unwrap();
    assert_agrees(&trace, &views_of(&trace).unwrap());
    assert_agrees(&trace, &views_at(path));
    trace
}

#[test]
fn over_boots_recorders_and_classes_and_after_a_copy_through_a_mac() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(3));
    for (edges, boot, classes) in [
        (&[500, 510, 520][..], "old", BOTH),
        (&[5, 12, 19, 20, 33, 40, 47], "new", BOTH),
        (&[48, 60, 70], "new", &["lifecycle", "sched"]),
        (&[90, 95, 99, 120], "new", &["lifecycle", "sched", "wait-stacks"]),
    ] {
        record_parts(dir.path(), &mut rng, &Recording { edges, boot, classes });
    }
    record_incident(dir.path(), &mut rng, 100..110);
    let before = contents(&Trace::open(Some(dir.path())).unwrap());
    litter(dir.path());
    let trace = assert_all_agree(dir.path());
    assert!(contents(&trace) == before && trace.damage().is_empty());
    let gaps = read::<Gap>(&trace).unwrap();
    let count = |reason| gaps.iter().filter(|gap| gap.reason == reason).count();
    // Two holes in four classes; five parts without samples, and eight without stacks of waits.
    assert_eq!([GapReason::NotRecorded, GapReason::Disabled].map(count), [8, 13]);
}

#[test]
fn when_the_first_parts_a_middle_one_and_a_file_are_gone() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(4));
    let edges = &[0, 9, 18, 21, 24, 30, 33, 41, 50];
    record_parts(dir.path(), &mut rng, &Recording { edges, boot: "b", classes: BOTH });
    for gone in ["part-1", "part-2", "part-5"] {
        fs::remove_dir_all(dir.path().join(gone)).unwrap();
    }
    for table in ["runs", "samples"] {
        fs::remove_file(&files(&dir.path().join("part-7").join(table))[0]).unwrap();
    }
    let trace = assert_all_agree(dir.path());
    let clipped = |wait: &Wait| wait.cut && wait.ts == trace.header().ts;
    assert!(
        read::<Wait>(&trace).unwrap().iter().any(|it| clipped(it) && it.throttled_dur > Some(0))
    );
}

#[test]
fn a_directory_with_only_incidents_is_its_newest() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(5));
    (0..11).for_each(|at| record_incident(dir.path(), &mut rng, at * 10..at * 10 + 30));
    assert!(assert_all_agree(dir.path()).path().ends_with("incident-11"));
}

#[test]
fn the_views_do_not_depend_on_how_the_path_is_spelled() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(7));
    let recording = Recording { edges: &[0, 9, 20], boot: "b", classes: BOTH };
    record_parts(&dir.path().join("parts"), &mut rng, &recording);
    fs::write(dir.path().join("parts/part-1/manifest.json"), "").unwrap();
    record_incident(&dir.path().join("incidents"), &mut rng, 0..30);
    for name in ["parts", "parts/part-2", "incidents"] {
        let path = dir.path().join(name);
        let runs = read::<Run>(&Trace::open(Some(&path)).unwrap()).unwrap().len();
        let views = fs::read_to_string(path.join("views.sql")).unwrap();
        let roundabout = format!("'.././/{}/'", path.file_name().unwrap().display());
        for spelling in ["NULL", &roundabout] {
            let views = format!("SET VARIABLE trace = {spelling};\n{views}");
            let sql = "SELECT count(*), (SELECT count(*) FROM gaps) FROM runs";
            assert_eq!(
                duckdb_in(&path, &views, sql),
                format!("{runs}|0\n"),
                "{name} as {spelling}"
            );
        }
    }
}

#[test]
fn query_has_the_same_rows_in_place_of_damaged_files() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(6));
    for edges in [&[0, 9, 12, 15, 18, 30][..], &[40, 60]] {
        record_parts(dir.path(), &mut rng, &Recording { edges, boot: "b", classes: BOTH });
    }
    for table in ["2/whole_waits", "3/traces", "4/waits", "6/tasks", "6/gaps", "6/runs"] {
        fs::write(&files(&dir.path().join(format!("part-{table}")))[0], "").unwrap();
    }
    fs::write(dir.path().join("part-5/manifest.json"), "{").unwrap();
    for path in [dir.path(), &dir.path().join("part-6")] {
        let trace = Trace::open(Some(path)).unwrap();
        let views = views_of(&trace).unwrap();
        assert_agrees(&trace, &views);
        assert_eq!(
            duckdb_with(&views, "SELECT count(*) FROM processes WHERE comm = '[lost]'"),
            "3\n"
        );
    }
}
