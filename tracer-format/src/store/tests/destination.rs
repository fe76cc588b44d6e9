//! Tests where a trace may be written, and that links cannot redirect the writer.

use std::os::unix::fs::{MetadataExt, symlink};

use super::*;

#[test]
fn discarding_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a b/c=1/it's [*]/");
    let destination = Destination::check(&path, false, me()).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    let writer = Writer::create(destination, header(), Description::default()).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o700);
    writer.discard();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn only_a_finished_trace_with_nothing_else_in_it_is_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let check = |overwrite| Destination::check(dir.path(), overwrite, me());
    fs::write(dir.path().join("manifest.json"), "{}").unwrap();
    assert!(cause(check(false)).contains("is not empty"));
    assert!(cause(check(true)).contains("is not a trace"));
    fs::remove_file(dir.path().join("manifest.json")).unwrap();

    let mut writer = create(dir.path());
    assert!(cause(check(true)).contains("another recorder"));
    writer.append(&arbitrary_rows(&mut seeded(0), 3)).unwrap();
    writer.finish(1001, &Cost::default()).unwrap();
    assert!(cause(check(false)).contains("--overwrite"));
    for name in ["notes.txt", "runs/mine.parquet"] {
        let (checked, before) = (check(true).unwrap(), files(dir.path()).len());
        fs::write(dir.path().join(name), "").unwrap();
        assert!(cause(check(true)).contains(name));
        assert!(cause(Writer::create(checked, header(), Description::default())).contains(name));
        fs::remove_file(dir.path().join(name)).unwrap();
        assert_eq!(files(dir.path()).len(), before);
    }
    let mut writer =
        Writer::create(check(true).unwrap(), header(), Description::default()).unwrap();
    writer.finish(1001, &Cost::default()).unwrap();
    assert_eq!(read_all(dir.path()).unwrap(), joined(&[]));
}

#[test]
fn a_link_may_lead_to_a_parent_but_not_to_the_trace() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    fs::create_dir(at("real")).unwrap();
    for (target, link) in [("real", "link"), ("loop", "loop"), ("absent", "dangling")] {
        symlink(target, at(link)).unwrap();
    }
    for refused in ["link", "link/", "link/.", "dangling", "dangling/t", "loop/t"] {
        assert!(
            cause(Destination::check(&at(refused), true, me())).contains("symbolic link"),
            "{refused}"
        );
    }
    record(&at("link/t"), &[]);
    assert!(at("real/t/manifest.json").exists());
}

#[test]
fn swapping_entries_during_a_recording_redirects_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    fs::create_dir(at("other")).unwrap();
    fs::write(at("other/file"), "kept").unwrap();
    let mut writer = create(&at("t"));
    fs::rename(at("t/runs"), at("t/moved")).unwrap();
    symlink(at("other"), at("t/runs")).unwrap();
    symlink(at("other/file"), at("t/manifest.json")).unwrap();
    writer.append(&Rows { runs: vec![run(1, 1)], ..Rows::default() }).unwrap();
    writer.flush(1002, &Cost::default()).unwrap();
    symlink(at("other/file"), at("t/.partial")).unwrap();
    assert!(cause(writer.flush(1003, &Cost::default())).contains(".partial"));
    writer.discard();
    assert_eq!(files(&at("other")), [at("other/file")]);
    assert_eq!(fs::read(at("other/file")).unwrap(), b"kept");
}
