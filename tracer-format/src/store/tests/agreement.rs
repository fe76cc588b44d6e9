//! Checks that `views.sql`, the views of `tracer query` and our own reader all give the same rows.

use super::damage::edit_manifest;
use super::duckdb_oracle::{duckdb_in, duckdb_with, views_at};
use super::history::{
    Recording, SCHED_AND_SAMPLES, add_macos_metadata, record_incident, record_parts,
};
use super::*;

/// Returns every row of every table as text, sorted.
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

/// Has DuckDB write out the view of each table, reads that as a plain trace, and compares it with
/// `trace`.
#[track_caller]
fn assert_agrees(trace: &Trace, views: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let (to, mut sql) = (scratch.path(), String::new());
    for TableInfo { name, .. } in TABLES {
        fs::create_dir(to.join(name)).unwrap();
        let file = to.join(name).join("all.parquet");
        sql += &format!("COPY (FROM {name}) TO '{}' (PARQUET_VERSION V1);", file.display());
    }
    let written = to.join("*/all.parquet");
    sql += &format!(
        "SELECT DISTINCT trace_id FROM read_parquet('{}', union_by_name = true)",
        written.display()
    );
    let views = only_table_views(views, &Vec::from_iter(TABLES.iter().map(|table| table.name)));
    assert_eq!(duckdb_with(&views, &sql).trim(), trace.manifest().trace_id);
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
pub fn assert_all_agree(path: &Path) -> Trace {
    let trace = Trace::open(Some(path)).unwrap();
    assert_agrees(&trace, &views_of(&trace).unwrap());
    assert_agrees(&trace, &views_at(path));
    trace
}

#[test]
fn the_readers_agree_across_boots_recorders_and_classes_and_after_a_copy_through_macos() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(3));
    for (edges, boot, classes) in [
        (&[500, 510, 520][..], "old", SCHED_AND_SAMPLES),
        (&[5, 12, 19, 20, 33, 40, 47], "new", SCHED_AND_SAMPLES),
        (&[48, 60, 70], "new", &["lifecycle", "sched"]),
        (&[90, 95, 99, 120], "new", &["lifecycle", "sched", "wait-stacks"]),
    ] {
        record_parts(dir.path(), &mut rng, &Recording { edges, boot, classes });
    }
    record_incident(dir.path(), &mut rng, 100..110);
    let before = contents(&Trace::open(Some(dir.path())).unwrap());
    add_macos_metadata(dir.path());
    let trace = assert_all_agree(dir.path());
    assert!(contents(&trace) == before && trace.damage().is_empty());
    let gaps = read::<Gap>(&trace).unwrap();
    let count = |reason| gaps.iter().filter(|gap| gap.reason == reason).count();
    // There are two breaks between recorders in each of four classes. Five parts lack samples, and
    // eight lack wait stacks.
    assert_eq!([GapReason::NotRecorded, GapReason::Disabled].map(count), [8, 13]);
}

#[test]
fn the_readers_agree_when_parts_and_files_are_missing() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(4));
    let edges = &[0, 9, 18, 21, 24, 30, 33, 41, 50];
    record_parts(dir.path(), &mut rng, &Recording { edges, boot: "b", classes: SCHED_AND_SAMPLES });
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
fn a_directory_with_only_incidents_reads_as_its_newest() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(5));
    (0..11).for_each(|at| record_incident(dir.path(), &mut rng, at * 10..at * 10 + 30));
    assert!(assert_all_agree(dir.path()).path().ends_with("incident-11"));
}

#[test]
fn the_views_do_not_depend_on_how_the_path_is_spelled() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(7));
    let recording = Recording { edges: &[0, 9, 20], boot: "b", classes: SCHED_AND_SAMPLES };
    record_parts(&dir.path().join("parts"), &mut rng, &recording);
    fs::write(dir.path().join("parts/part-1/manifest.json"), "").unwrap();
    record_incident(&dir.path().join("incidents"), &mut rng, 0..30);
    for (index, name) in ["parts", "parts/part-2", "incidents"].into_iter().enumerate() {
        let path = dir.path().join(name);
        let runs = read::<Run>(&Trace::open(Some(&path)).unwrap()).unwrap().len();
        let views = fs::read_to_string(path.join("views.sql")).unwrap();
        let views = only_table_views(&views, &["runs", "gaps"]);
        let roundabout = format!("'.././/{}/'", path.file_name().unwrap().display());
        let spellings = ["NULL", &roundabout];
        // A quick run tries both spellings on the first directory, and one on each of the others.
        let tried =
            if is_full_run() || index == 0 { &spellings } else { &spellings[index - 1..index] };
        for spelling in tried {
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
        record_parts(
            dir.path(),
            &mut rng,
            &Recording { edges, boot: "b", classes: SCHED_AND_SAMPLES },
        );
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
