//! Tests a recorder that starts in a series that has been damaged, or copied through macOS.

use super::*;
use crate::fixtures::task;

fn open_series(path: &Path) -> Result<Series> {
    let destination = Destination::check_for_series(path, false, me())?;
    Series::open(destination, 0, Description::default(), |_| false)
}

/// Acts as a recorder that writes one part, with a task of the next id, and is then killed. Returns
/// the part's number, the task's id and the series' id.
fn add_part(path: &Path) -> (u64, i64, String) {
    let mut series = open_series(path).unwrap();
    let (series_store, id) = (series.series_store.clone(), series.last_id() + 1);
    let (number, series_id) =
        (series_store.next_number(SeriesMember::Part), series_store.series_id.clone());
    let part = Part { number, series_id: series_id.clone(), ..Part::default() };
    let role = Role { part: Some(part), ..Role::default() };
    let (name, description) =
        (SeriesMember::Part.name(number), Description { role, ..Default::default() });
    let mut writer =
        Writer::create(series_store.draft(&name).unwrap(), header(), description).unwrap();
    let tasks = vec![Task { task_id: TaskId(id), ..task(1, 1, "a") }];
    writer.append(&Rows { tasks, ..Rows::default() }).unwrap();
    writer.finish(2000, &Cost::default()).and_then(|()| series_store.publish(&name)).unwrap();
    series.flush(2000, &Cost::default(), id).unwrap();
    series.fail("killed");
    (number, id, series_id)
}

#[test]
fn a_damaged_manifest_costs_no_id_and_no_number() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("t");
    let write = |name: &str, text: &str| fs::write(path.join(name), text).unwrap();
    let damages: [&dyn Fn(u64); 5] = [
        &|_| write("manifest.json", ""),
        &|_| fs::remove_file(path.join("manifest.json")).unwrap(),
        &|_| {
            write("manifest.json", r#"{"format_version":1,"state":"complete","complete_until":0}"#)
        },
        &|_| ["manifest.json", "views.sql"].iter().for_each(|name| write(name, "\0\0")),
        &|last| {
            write("manifest.json", "{");
            for number in [last - 1, last] {
                files(&path.join(SeriesMember::Part.name(number)))
                    .iter()
                    .for_each(|it| fs::write(it, "").unwrap());
            }
        },
    ];
    for damage in damages {
        add_part(&path);
        let (number, id, series_id) = add_part(&path);
        damage(number);
        let next = add_part(&path);
        assert!(next.0 == number + 1 && next.1 > id && next.2 == series_id, "{next:?} after {id}");
    }
    write("manifest.json", r#"{"format_version":2}"#);
    assert!(open_series(&path).is_err());
}

#[test]
fn an_unrelated_directory_is_not_taken_for_a_damaged_one() {
    let scratch = tempfile::tempdir().unwrap();
    let [ours, copies, project] = ["t", "copies", "project"].map(|name| scratch.path().join(name));
    add_part(&ours);
    fs::create_dir(&copies)
        .and_then(|()| fs::rename(ours.join("part-1"), copies.join("part-1")))
        .unwrap();
    fs::create_dir_all(project.join("part-1")).unwrap();
    ["manifest.json", "views.sql"]
        .iter()
        .for_each(|name| fs::write(project.join(name), "mine").unwrap());
    for path in [copies, project] {
        assert!(cause(open_series(&path)).contains("is not empty"));
    }
}

fn add_macos_metadata(directory: &Path) {
    for entry in Vec::from_iter(fs::read_dir(directory).unwrap().map(Result::unwrap)) {
        fs::write(directory.join(format!("._{}", entry.file_name().display())), "fork").unwrap();
        if entry.path().is_dir() {
            add_macos_metadata(&entry.path());
        }
    }
    fs::write(directory.join(".DS_Store"), "view").unwrap();
}

#[test]
fn macos_metadata_files_stop_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path();
    add_macos_metadata(path);
    (0..3).for_each(|_| drop(add_part(path)));
    fs::create_dir(path.join(".new-part-4")).unwrap();
    add_macos_metadata(path);

    let mut series = open_series(path).unwrap();
    series
        .series_store
        .move_to_trash("part-1")
        .and_then(|()| series.series_store.compact("part-2"))
        .unwrap();
    series.series_store.empty_trash().unwrap();
    series.finish(0, &Cost::default(), 0).unwrap();
    let directories = fs::read_dir(path).unwrap().filter(|it| it.as_ref().unwrap().path().is_dir());
    assert_eq!(directories.count(), 2);

    let destination = Destination::check(path, true, me()).unwrap();
    Writer::create(destination, header(), Description::default()).unwrap();
    assert!(!path.join("part-3").exists());
}
