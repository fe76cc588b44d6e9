//! Files on overlays. From Linux 6.7 until a fix in 6.18, perf reports their paths within a layer.

use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    a_file_on_an_overlay_has_the_path_that_its_process_sees,
}

fn a_file_on_an_overlay_has_the_path_that_its_process_sees() {
    let _disk = Mount::new("-t tmpfs tmpfs");
    let mapper = workload("mapper");
    shell(&format!("cd disk; mkdir -p lower/bin upper work both; cp {mapper} lower/bin/live"));
    shell(&format!("cp {mapper} disk/lower/bin/gone"));
    let layers = "lowerdir=disk/lower,upperdir=disk/upper,workdir=disk/work";
    let mount = ["-t", "overlay", "-o", layers, "overlay", "disk/both"];
    if run(Command::new("mount").args(mount)).code != Some(0) {
        skip("overlay mounts are refused");
    }
    let mut commands = Process::spawn(&mut Command::new("sh"));
    let recorder = attach(&commands);
    recorder.freeze();
    commands.ask("disk/both/bin/gone 0; echo done=1");
    recorder.signal(Signal::CONT);
    commands.ask("exec disk/both/bin/live");
    let facts = burn(&mut commands, "spin");
    let trace = recorder.stop();

    assert_chain(&sampled(&trace, |sample| sample.during(&facts)), &["movable"], true);
    let here = std::env::current_dir().unwrap();
    for name in ["/bin/gone", "/bin/live"] {
        let seen = format!("{}/disk/both{name}", here.display());
        for (table, column) in [("mappings", "path"), ("tasks", "exe")] {
            let rows = trace.rows(table);
            let paths = rows.iter().filter_map(|row| row[column].as_str());
            let paths = Vec::from_iter(paths.filter(|path| path.ends_with(name)));
            assert!(!paths.is_empty() && paths.iter().all(|path| *path == seen), "{paths:?}");
        }
    }
}
