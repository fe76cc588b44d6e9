//! Probed files that are not simply at a path in the root of their process.

use std::fs;

use crate::changed_files::library;
use crate::shapes::start;
use crate::support::*;

tests! {
    a_daemon_that_has_called_chroot_is_probed_by_its_path_in_our_root,
    a_library_in_a_memfd_is_probed_by_its_descriptor_or_its_name,
    a_path_with_colons_is_probed,
}

/// Returns how many rows of `table` one command makes under these flags.
fn hits(process: &mut Process, flags: &str, command: &str, table: &str) -> usize {
    let _ = fs::remove_dir_all("trace");
    let recorder = Recorder::attach(process, flags);
    process.ask(command);
    let trace = recorder.stop();
    assert!(trace.rows("gaps").iter().all(|gap| gap["class"] != "calls"), "{flags}");
    trace.rows(table).len()
}

fn a_daemon_that_has_called_chroot_is_probed_by_its_path_in_our_root() {
    fs::create_dir("empty").unwrap();
    std::os::unix::fs::symlink(workload("mapper"), "link").unwrap();
    let mut process = Process::workload("mapper", &[]).0;
    process.ask("chroot");
    let shown = fs::read_link(format!("/proc/{}/exe", process.pid())).unwrap();
    for path in [shown, std::path::absolute("link").unwrap()] {
        let flags = format!("--probe {}:leaf --probe {0}:run_command", path.display());
        assert_eq!(hits(&mut process, &flags, "slot", "calls"), 1);
    }
}

fn a_library_in_a_memfd_is_probed_by_its_descriptor_or_its_name() {
    library("library.so", "work");
    let mut process = Process::workload("mapper", &[]).0;
    let descriptor = process.ask("memfd")["result"];
    let flags = format!("--probe usdt:/proc/{}/fd/{descriptor}:library:done", process.pid());
    assert_eq!(hits(&mut process, &flags, "call 0", "marks"), 1);
    assert_eq!(hits(&mut process, "--probe /memfd:made:here:work", "call 0", "calls"), 1);
}

fn a_path_with_colons_is_probed() {
    fs::create_dir("shop:v2").unwrap();
    let path = "./shop:v2/at:12:00";
    fs::copy(workload("noted"), path).unwrap();
    let flags = format!("--probe {path}:open_order --span usdt:{path}:shop:open,close:id");
    assert_eq!(hits(&mut start(path), &flags, "nested 1", "calls"), 2);
}
