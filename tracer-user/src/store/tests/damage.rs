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

/// Damages one file at a time, and gives `judge` the outcome of reading its table.
fn damage<T: Table>(trace: &Path, rounds: usize, judge: impl Fn(&Path, Result<Vec<T>>)) {
    let (mut rng, path) = (seeded(1), files(&trace.join(T::INFO.name)).pop().unwrap());
    let (whole, opened) = (fs::read(&path).unwrap(), Trace::open(Some(trace)).unwrap());
    for _ in 0..rounds {
        let (mut bytes, at) = (whole.clone(), rng.random_range(0..whole.len()));
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..=at, [0xff, 0xff, 0xff, 0xff, 0x07])),
            _ => bytes[at] ^= 1 << rng.random_range(0..8),
        }
        fs::write(&path, bytes).unwrap();
        judge(&path, read(&opened));
    }
    fs::write(&path, whole).unwrap();
}

#[test]
fn any_damage_is_an_error_that_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[arbitrary_rows(&mut seeded(0), 40)]);
    damage::<Wait>(dir.path(), 500, |path, rows| assert!(cause(rows).contains(name(path))));
}

#[test]
fn without_checksums_damage_is_still_no_panic() {
    fn judge<T>(path: &Path, rows: Result<Vec<T>>) {
        assert!(rows.is_ok() || cause(rows).contains(name(path)));
    }
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[arbitrary_rows(&mut seeded(0), 40)]);
    edit_manifest(dir.path(), "files", serde_json::json!({}));
    damage::<Wait>(dir.path(), 1000, judge);
    damage::<Stack>(dir.path(), 1000, judge);
    damage::<Exec>(dir.path(), 1000, judge);
}

#[test]
fn a_missing_swapped_or_added_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let (trace, other) = (dir.path().join("a"), dir.path().join("b"));
    let batches = [1, 2].map(|ts| Rows { runs: vec![run(ts, 1)], ..Rows::default() });
    record(&trace, &batches);
    record(&other, &batches);
    let runs = trace.join("runs");
    for (path, stranger) in files(&runs).iter().zip(files(&other.join("runs"))) {
        let aside = dir.path().join("aside");
        fs::rename(path, &aside).unwrap();
        assert!(
            cause(read_all(&trace))
                .contains(&format!("runs/{}-*.parquet is missing", &name(path)[..10]))
        );

        fs::copy(&stranger, runs.join(name(&stranger))).unwrap();
        assert!(cause(read_all(&trace)).contains(name(&stranger)));
        fs::remove_file(runs.join(name(&stranger))).unwrap();

        rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
        assert!(
            cause(read_all(&trace)).contains(&format!("{}: it is not a regular file", name(path)))
        );
        fs::rename(aside, path).unwrap();
    }
    fs::write(runs.join("more.parquet"), "").unwrap();
    assert!(cause(read_all(&trace)).contains("more.parquet"));
}

#[test]
fn a_manifest_may_have_new_keys_but_not_a_new_version() {
    let dir = tempfile::tempdir().unwrap();
    record(dir.path(), &[]);
    edit_manifest(dir.path(), "novelty", 1.into());
    assert!(read_all(dir.path()).is_ok());
    edit_manifest(dir.path(), "state", "\x1b[2J".into());
    let message = cause(read_all(dir.path()));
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
    assert!(cause(read_all(dir.path())).contains("deep.parquet: its schema has more than"));
}
