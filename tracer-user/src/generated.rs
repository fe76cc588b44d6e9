//! Files that the tests make from the code. With `TRACER_BLESS=1` they are written, not compared.

use std::collections::BTreeSet;
use std::fs;

/// `path` starts from the crate.
#[track_caller]
pub fn assert_fresh(path: &str, text: &str) {
    let whole = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("TRACER_BLESS").is_some_and(|value| value == "1") {
        fs::write(&whole, text).unwrap();
    }
    let is_fresh = fs::read_to_string(whole).is_ok_and(|found| found == text);
    assert!(is_fresh, "{path} is stale; run `cargo xtask docs`");
}

/// The same for a list of promises, which can only grow.
#[track_caller]
pub fn assert_kept(path: &str, lines: impl IntoIterator<Item = String>) {
    let promised = fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let lines = BTreeSet::from_iter(lines);
    let broken = Vec::from_iter(promised.lines().filter(|line| !lines.contains(*line)));
    assert!(broken.is_empty(), "programs rely on these, which are gone or changed: {broken:#?}");
    assert_fresh(path, &lines.iter().map(|line| format!("{line}\n")).collect::<String>());
}
