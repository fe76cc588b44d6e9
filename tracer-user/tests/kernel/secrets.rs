//! Passwords in arguments. The programs that are given them are `true` under other names.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    a_planted_secret_is_in_no_byte_of_any_output,
    nor_in_parts_and_incidents,
    readers_mask_an_older_trace_and_show_a_full_one_whole,
    readers_mask_older_parts,
    a_command_that_cannot_run_is_named_without_its_secret,
    the_command_lines_of_real_builds_stay_whole,
}

const PLANTED: &str = include_str!("../../../tracer-format/src/mask/tests/planted.txt");
const SECRET: &str = "hunter2x";
const COMMAND: &str = "-- /bin/sh planted --password hunter2x";

/// Writes the script `planted`, and returns how many programs it runs.
fn plant() -> usize {
    fs::create_dir("bin").unwrap();
    let lines = PLANTED.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for program in lines.clone().filter_map(|line| line.split(' ').next()) {
        let link = Path::new("bin").join(program);
        if !link.exists() {
            std::os::unix::fs::symlink("/bin/true", link).unwrap();
        }
    }
    fs::write("planted", format!("PATH=$PWD/bin\n{PLANTED}")).unwrap();
    lines.count()
}

fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    entries.flat_map(|entry| files(&entry.unwrap().path())).collect()
}

/// Returns a file's name and its bytes, and then all that is compressed in it.
fn contents(path: &Path) -> Vec<u8> {
    let stored = fs::read(path).unwrap();
    let mut bytes = [path.as_os_str().as_encoded_bytes(), &stored].concat();
    if stored.starts_with(b"\x1f\x8b") {
        flate2::read::MultiGzDecoder::new(&stored[..]).read_to_end(&mut bytes).unwrap();
    } else if stored.starts_with(b"PAR1") {
        let file = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
        for group in (0..file.num_row_groups()).map(|at| file.get_row_group(at).unwrap()) {
            let pages = (0..group.num_columns()).map(|at| group.get_column_page_reader(at));
            pages.flat_map(Result::unwrap).for_each(|page| bytes.extend(page.unwrap().buffer()));
        }
    }
    bytes
}

/// The files at or below `path` that have `text` in them.
pub fn holding(path: &str, text: &str) -> Vec<PathBuf> {
    let holds = |file: &PathBuf| memchr::memmem::find(&contents(file), text.as_bytes()).is_some();
    files(Path::new(path)).into_iter().filter(holds).collect()
}

#[track_caller]
pub fn assert_lacks(path: &str, text: &str) {
    let files = holding(path, text);
    assert!(files.is_empty(), "{text} is in {files:?}");
}

/// Puts all that each reader makes of `trace` in a new directory, and returns its name.
pub fn read_every_way(trace: &str, subject: &str) -> String {
    need_program("duckdb");
    let shown = format!("shown-{}", trace.replace('/', "-"));
    fs::create_dir(&shown).unwrap();
    let save = |name: &str, command: &mut Command| {
        let output = run(command).exited(0);
        fs::write(format!("{shown}/{name}"), output.stdout + &output.stderr).unwrap();
    };
    for format in ["table", "json", "csv"] {
        for (name, line) in [
            ("report", format!("report {trace}")),
            ("tree", format!("report {trace} --by tree --limit 0")),
            ("explain", format!("explain {trace} {subject}")),
            ("neighbors", format!("neighbors {trace}")),
            ("diff", format!("diff {trace} {trace}")),
        ] {
            save(&format!("{name}.{format}"), &mut tracer(&format!("{line} --format {format}")));
        }
    }
    for (name, sql) in [
        ("execs", "FROM execs"),
        ("processes", "FROM processes"),
        ("bare", "FROM trace_table('execs')"),
    ] {
        save(name, tracer("query").args([sql, trace]));
    }
    save("check", &mut tracer(&format!("check {trace}")));
    save("page", &mut tracer(&format!("report {trace} --html {shown}/page.html")));
    for format in ["perfetto", "chrome", "pprof", "folded", "flamegraph"] {
        let time = if matches!(format, "perfetto" | "chrome") { "" } else { "--time wall" };
        let line = format!("export {trace} --format {format} {time} -o {shown}/{format}.gz");
        save(format, &mut tracer(&line));
    }
    for copy in ["compact", "symbolize"] {
        let mut command = tracer(&format!("{copy} {trace} -o {shown}/{copy}-copy"));
        save(copy, command.env_remove("DEBUGINFOD_URLS"));
    }
    shown
}

/// Returns what it printed, the stream included.
fn record_planted(flags: &str) -> String {
    let flags = format!("--classes sched --stream --debug {flags}");
    let output = run(&mut tracer(&format!("record -o trace {flags} {COMMAND}"))).exited(0);
    output.stdout + &output.stderr
}

/// Tracer did not always say how it kept arguments, and then kept them whole.
fn make_older(trace: &str) {
    for path in files(Path::new(trace)).iter().filter(|it| it.ends_with("manifest.json")) {
        let mut manifest = manifest(path.parent().unwrap());
        manifest["settings"].as_object_mut().unwrap().remove("argv_mode").unwrap();
        fs::write(path, manifest.to_string()).unwrap();
    }
}

fn a_planted_secret_is_in_no_byte_of_any_output() {
    let programs = plant();
    let printed = record_planted("");
    assert!(printed.contains("-p***") && !printed.contains(SECRET), "{printed}");
    let trace = Trace::complete("trace");
    let masked =
        trace.rows("execs").into_iter().filter(|it| it["argv"].to_string().contains("***"));
    assert_eq!(masked.count(), programs + 1);
    assert_eq!(trace.manifest["settings"]["command"][3], "***");
    assert_lacks("trace", SECRET);
    assert_lacks(&read_every_way("trace", ""), SECRET);
}

fn nor_in_parts_and_incidents() {
    plant();
    fs::write("then", format!("/bin/sh planted; '{}' ctl trace snapshot", tracer_path())).unwrap();
    let line = "record -o trace --retain 1h --flight 10m -- /bin/sh then --password hunter2x";
    run(&mut tracer(line)).exited(0);
    for member in ["trace/part-1/execs", "trace/incident-1/execs"] {
        assert!(!holding(member, "-p***").is_empty(), "{member}");
    }
    assert_lacks("trace", SECRET);
}

fn readers_mask_an_older_trace_and_show_a_full_one_whole() {
    plant();
    assert!(record_planted("--argv full").contains(SECRET));
    assert!(!holding("trace/execs", SECRET).is_empty());
    let shown = read_every_way("trace", "");
    for name in ["tree.table", "tree.json", "execs", "processes", "compact-copy/execs"] {
        assert!(!holding(&format!("{shown}/{name}"), SECRET).is_empty(), "{name}");
    }

    fs::rename("trace", "older").unwrap();
    make_older("older");
    let shown = read_every_way("older", "");
    assert_lacks(&shown, SECRET);
    for name in ["tree.table", "tree.json", "execs", "processes", "compact-copy/execs"] {
        assert!(!holding(&format!("{shown}/{name}"), "-p***").is_empty(), "{name}");
    }
}

/// The directory has a part from before an upgrade, and one from after it.
fn readers_mask_older_parts() {
    let programs = plant();
    record_planted("--argv full --retain 1h");
    make_older("trace");
    record_planted("--retain 1h");
    assert_lacks(&read_every_way("trace", ""), SECRET);
    let sql = "SELECT count(*) AS n FROM execs WHERE argv::TEXT LIKE '%***%'";
    let counted = run(tracer("query --format csv").args([sql, "trace"])).exited(0).stdout;
    assert_eq!(counted, format!("n\n{}\n", 2 * (programs + 1)));
}

fn a_command_that_cannot_run_is_named_without_its_secret() {
    let output = run(&mut tracer("record -o trace -- PGPASSWORD=hunter2x psql")).exited(1);
    assert!(!output.says(&["cannot run PGPASSWORD=***"]).stderr.contains(SECRET));
}

fn the_command_lines_of_real_builds_stay_whole() {
    ["make", "cc", "rustc", "go", "git"].into_iter().for_each(need_program);
    shell(&format!(
        "mkdir -p auth && cp '{SOURCES}/loop.c' auth/token.c && cp '{SOURCES}/workload.h' auth && \
         echo 'fn main() {{}}' > password.rs && echo 'package main; func main() {{}}' > key.go"
    ));
    let recipes = "all: c rust go git\n\
        c:\n\t$(MAKE) -C auth CFLAGS='-pthread -pipe -DUSE_TOKEN' token\n\
        rust:\n\trustc -C incremental=cache password.rs\n\
        go:\n\tHOME=$$PWD GOPROXY=off go build key.go\n\
        git:\n\tgit init -q . && git cat-file -t $$(git hash-object -w key.go)\n";
    fs::write("Makefile", recipes).unwrap();
    let execs = record("--classes lifecycle -- make -j2").rows("execs");
    let lines = Vec::from_iter(execs.iter().map(|exec| exec["argv"].to_string()));
    for part in ["cc1", "collect2", "-buildid", "rcgu.o", "cat-file"] {
        assert!(lines.iter().any(|line| line.contains(part)), "{part}");
    }
    let masked = Vec::from_iter(lines.iter().filter(|line| line.contains("***")));
    assert!(masked.is_empty(), "{masked:#?}");
}
