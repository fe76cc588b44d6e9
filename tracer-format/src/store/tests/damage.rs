//! Tests reading a plain trace whose files are damaged, missing or out of place.

use super::*;

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

pub fn edit_manifest(trace: &Path, key: &str, value: serde_json::Value) {
    let path = trace.join("manifest.json");
    let mut manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest[key] = value;
    fs::write(path, manifest.to_string()).unwrap();
}

/// Returns the rows of a table, and the damage that was found while reading them.
fn salvaged<T: Table>(path: &Path) -> Result<(Vec<T>, String)> {
    let trace = Trace::open(Some(path))?;
    Ok((read(&trace)?, trace.damage().join("\n")))
}

/// Damages a table's last file in many ways, and gives `check_outcome` the outcome of reading the table.
fn damage<T: Table>(
    trace: &Path,
    rounds: usize,
    check_outcome: impl Fn(&Path, Result<(Vec<T>, String)>),
) {
    let (mut rng, path) = (seeded(1), files(&trace.join(T::INFO.name)).pop().unwrap());
    let whole = fs::read(&path).unwrap();
    for _ in 0..rounds {
        let (mut bytes, at) = (whole.clone(), rng.random_range(0..whole.len()));
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..=at, [0xff, 0xff, 0xff, 0xff, 0x07])),
            _ => bytes[at] ^= 1 << rng.random_range(0..8),
        }
        fs::write(&path, bytes).unwrap();
        check_outcome(&path, salvaged(trace));
    }
    fs::write(&path, whole).unwrap();
}

#[test]
fn any_damage_costs_that_file_and_names_it() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(0));
    let batches = [3, 40].map(|rows| arbitrary_rows(&mut rng, rows));
    record(dir.path(), &batches);
    damage::<Wait>(dir.path(), if is_full_run() { 500 } else { 60 }, |path, outcome| {
        let (rows, damage) = outcome.unwrap();
        assert!(rows == batches[0].waits && damage.contains(name(path)), "{damage}");
    });
}

#[test]
fn without_checksums_damage_is_still_no_panic() {
    fn check_outcome<T>(path: &Path, outcome: Result<(Vec<T>, String)>) {
        let message = outcome.map_or_else(|error| format!("{error:#}"), |(_, damage)| damage);
        assert!(message.is_empty() || message.contains(name(path)), "{message}");
    }
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[arbitrary_rows(&mut seeded(0), 40)]);
    edit_manifest(dir.path(), "files", serde_json::json!({}));
    let rounds = if is_full_run() { 1000 } else { 100 };
    damage::<Wait>(dir.path(), rounds, check_outcome);
    damage::<Stack>(dir.path(), rounds, check_outcome);
    damage::<Exec>(dir.path(), rounds, check_outcome);
}

#[test]
fn a_missing_swapped_or_added_file_is_named_and_the_rest_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let (trace, other) = (dir.path().join("a"), dir.path().join("b"));
    let batches = [1, 2].map(|ts| Rows { runs: vec![run(ts, 1)], ..Rows::default() });
    record(&trace, &batches);
    record(&other, &batches);
    let runs = trace.join("runs");
    let assert_reports = |phrase: &str, left: &[Nanos]| {
        let (rows, damage) = salvaged::<Run>(&trace).unwrap();
        assert!(damage.contains(phrase) && damage.lines().count() == 1, "{damage}");
        assert_eq!(Vec::from_iter(rows.iter().map(|run| run.ts)), left, "{damage}");
    };
    let others = files(&other.join("runs")).into_iter().zip([&[1, 2][..], &[2], &[1]]);
    for (path, (misplaced, left)) in files(&runs).iter().zip(others) {
        let aside = dir.path().join("aside");
        fs::copy(&misplaced, runs.join(name(&misplaced))).unwrap();
        assert_reports(name(&misplaced), &[1, 2]);
        fs::rename(path, &aside).unwrap();
        assert_reports(name(&misplaced), left);
        fs::remove_file(runs.join(name(&misplaced))).unwrap();
        assert_reports(&format!("runs/{}-*.parquet is missing", &name(path)[..10]), left);
        rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
        assert_reports(&format!("{}: it is not a regular file", name(path)), left);
        fs::rename(aside, path).unwrap();
    }
    fs::write(runs.join("more.parquet"), "").unwrap();
    assert_reports("more.parquet", &[1, 2]);
    fs::remove_dir_all(&runs).unwrap();
    assert_reports("runs: No such file", &[]);
}

#[test]
fn a_gap_covers_the_rows_of_a_damaged_file_even_if_they_are_not_read() {
    const MS: Nanos = 1_000_000;
    let dir = tempfile::tempdir().unwrap();
    let mut writer = create(dir.path());
    for ts in [10, 20, 30] {
        writer.append(&Rows { runs: vec![run(ts * MS, 3 * MS)], ..Rows::default() }).unwrap();
        writer.flush((ts + 5) * MS, &Cost::default()).unwrap();
    }
    writer.finish(40 * MS, &Cost::default()).unwrap();
    let runs = files(&dir.path().join("runs"));
    let gaps = |window| {
        let trace = Trace::open(Some(dir.path())).unwrap();
        trace.verify_within(Some(&window)).unwrap();
        Vec::from_iter(read::<Gap>(&trace).unwrap().iter().map(|it| (it.class, it.ts, it.dur)))
    };
    // The first file has no rows.
    runs.iter().step_by(2).for_each(|path| fs::write(path, "").unwrap());
    assert_eq!(gaps(0..Nanos::MAX), [(Class::Sched, 20 * MS, 3 * MS)]);
    assert_eq!(gaps(0..15 * MS), []);
    fs::remove_file(&runs[2]).unwrap();
    assert_eq!(gaps(0..15 * MS), [(Class::Sched, 1000, 40 * MS - 1000)]);
}

#[test]
fn a_file_that_is_removed_while_it_is_being_read_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[Rows { runs: vec![run(1, 1)], ..Rows::default() }]);
    let trace = Trace::open(Some(dir.path())).unwrap();
    trace.verify().unwrap();
    fs::remove_dir_all(dir.path().join("runs")).unwrap();
    assert!(cause(read::<Run>(&trace)).contains("changed while it was being read"));
}

#[test]
fn a_table_that_is_newer_than_the_trace_is_empty() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[]);
    let mut counts = Trace::open(Some(dir.path())).unwrap().manifest().files.clone();
    counts.remove("marks");
    edit_manifest(dir.path(), "files", serde_json::json!(counts));
    fs::remove_dir_all(dir.path().join("marks")).unwrap();
    assert_eq!(salvaged::<Mark>(dir.path()).unwrap(), (vec![], String::new()));
}

#[test]
fn a_manifest_may_have_new_keys_but_not_a_new_version() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[]);
    edit_manifest(dir.path(), "novelty", 1.into());
    assert!(read_all(dir.path()).is_ok());
    edit_manifest(dir.path(), "state", "\x1b[2J".into());
    let (_, message) = salvaged::<Run>(dir.path()).unwrap();
    assert!(message.contains("manifest.json: it is damaged") && !message.contains('\x1b'));
    edit_manifest(dir.path(), "format_version", 2.into());
    assert!(cause(read_all(dir.path())).contains("use a newer tracer"));
}

#[test]
fn a_deeply_nested_schema_is_refused_before_it_overflows_the_stack() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[]);
    edit_manifest(dir.path(), "files", serde_json::json!({}));
    // 2^18 required groups named `g`, each the only child of the one before.
    let groups = [0x35, 0, 0x18, 1, b'g', 0x15, 2, 0].repeat(1 << 18);
    let footer = [&[0x15, 2, 0x19, 0xfc, 0x80, 0x80, 0x10], &groups[..]].concat();
    let file = [&footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    fs::write(dir.path().join("runs/deep.parquet"), file).unwrap();
    assert!(
        salvaged::<Run>(dir.path()).unwrap().1.contains("deep.parquet: its schema has more than")
    );
}
