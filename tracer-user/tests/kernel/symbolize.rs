//! `tracer symbolize`, against binutils' `addr2line`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::shapes::*;
use crate::support::*;

tests! {
    lines_and_inlined_frames_agree_with_addr2line,
    a_server_is_asked_only_if_named_and_believed_only_by_build_id,
    a_fifo_in_place_of_the_binary_gives_nothing,
    code_that_the_linker_discarded_lends_no_lines,
    split_dwarf_that_is_missing_is_named_and_read_once_it_is_found,
    a_stripped_go_program_gets_its_lines_from_its_own_table,
    generated_code_gets_no_advice_about_build_ids,
}

/// Records a stripped `./program`, whose debug info is then in `kept/program.debug`.
fn record_stripped() -> Trace {
    compile("program", "");
    shell(
        "mkdir kept; objcopy --only-keep-debug --compress-debug-sections program kept/program.debug; strip program",
    );
    profile(start("./program"), "nest 1");
    Trace::complete("trace")
}

fn symbolize(output: &str, flags: &str, urls: Option<&str>) -> (Trace, Output) {
    let mut command = tracer(&format!("symbolize trace -o {output} {flags}"));
    command.env_remove("DEBUGINFOD_URLS").envs(urls.map(|urls| ("DEBUGINFOD_URLS", urls)));
    command.env("DEBUGINFOD_CACHE_PATH", std::path::absolute("cache").unwrap());
    let said = run(command.env("no_proxy", "*")).exited(0);
    (Trace::complete(output), said)
}

fn assert_symbolized(trace: &Trace) {
    assert_chain(&sampled(trace, |_| true), &["burn", "leaf", "nest", "run_command", "main"], true);
}

fn has_names(trace: &Trace) -> bool {
    trace.rows("frames").iter().any(|frame| frame["function"] == "leaf")
}

fn lines_and_inlined_frames_agree_with_addr2line() {
    let before = record_stripped();
    let (after, _) = symbolize("after", "--debug-dir kept", None);
    assert_symbolized(&after);
    let disagrees = |frame: &Row| frame["function"].is_null() == frame["nameless_reason"].is_null();
    assert!(!after.rows("frames").iter().any(disagrees));
    assert_eq!(after.manifest["trace_id"], before.manifest["trace_id"]);
    for table in Trace::TABLES.into_iter().filter(|table| !["frames", "stacks"].contains(table)) {
        assert_eq!(after.rows(table), before.rows(table));
    }

    let frames = after.rows("frames");
    let own = frames.iter().filter(|frame| frame["module"].as_str().unwrap().ends_with("/program"));
    for frame in own.clone().filter(|frame| frame["kind"] == "user" && !frame["line"].is_null()) {
        let inlined = own
            .clone()
            .filter(|other| other["address"] == frame["address"] && other["kind"] == "inlined");
        let text = |frame: &Row| {
            let [function, file] =
                ["function", "file"].map(|column| frame[column].as_str().unwrap());
            format!("{function}\n{}:{}\n", file.rsplit('/').next().unwrap(), frame["line"])
        };
        let address = frame.int("address");
        let expected = shell(&format!(
            "addr2line -fis -e kept/program.debug {address:x} | sed 's/ (disc.*//'"
        ));
        assert_eq!(inlined.chain([frame]).map(text).collect::<String>(), expected);
    }

    // A second pass adds nothing twice.
    run(tracer("symbolize after -o again --debug-dir kept").env_remove("DEBUGINFOD_URLS"))
        .exited(0);
    assert_eq!(Trace::complete("again").rows("stacks"), after.rows("stacks"));
}

/// Serves `file` at `wanted` on loopback. Returns its URL, and the paths asked for.
fn serve(wanted: String, file: &str) -> (String, Receiver<String>) {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0").unwrap(), fs::read(file).unwrap());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let (status, body) = if path == wanted { (200, &body[..]) } else { (404, &[][..]) };
            let _ = sender.send(path.to_owned());
            let head = format!("HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    (url, requests)
}

fn a_server_is_asked_only_if_named_and_believed_only_by_build_id() {
    record_stripped();
    let id = shell("readelf -n program | sed -n 's/.*Build ID: //p'");
    let path = format!("/buildid/{}/debuginfo", id.trim());
    compile("other", "-O1");
    shell("rm program");

    let (trace, said) = symbolize("offline", "", None);
    said.says(&["no debug info", "/program"]);
    assert!(!has_names(&trace) && !fs::exists("cache").unwrap());

    let (wrong, _) = serve(path.clone(), "other");
    let (trace, said) = symbolize("misled", "", Some(&wrong));
    said.says(&["build id is not"]);
    assert!(!has_names(&trace));

    let (right, requests) = serve(path.clone(), "kept/program.debug");
    assert_symbolized(&symbolize("served", "", Some(&format!("{wrong} {right}"))).0);
    assert!(requests.try_iter().any(|asked| asked == path));

    assert_symbolized(&symbolize("cached", "", Some(&right)).0);
    assert!(!requests.try_iter().any(|asked| asked == path));
}

fn a_fifo_in_place_of_the_binary_gives_nothing() {
    record_stripped();
    shell("rm program; mkfifo program");
    assert!(!has_names(&symbolize("after", "", None).0));
    run(&mut tracer("symbolize trace -o trace --overwrite")).exited(1).says(&["another path"]);
}

fn code_that_the_linker_discarded_lends_no_lines() {
    fs::write(
        "unused.c",
        format!("void unused(volatile int *n) {{\n{}}}\n", "*n += 1;\n".repeat(9000)),
    )
    .unwrap();
    compile("program", "-ffunction-sections -Wl,--gc-sections unused.c");
    profile(start("./program"), "nest 1");
    let (after, _) = symbolize("after", "", None);
    let mut files =
        after.rows("frames").into_iter().filter_map(|it| it["file"].as_str().map(String::from));
    assert!(has_names(&after) && !files.any(|file| file.ends_with("unused.c")));
}

fn split_dwarf_that_is_missing_is_named_and_read_once_it_is_found() {
    compile("program", "-gsplit-dwarf");
    shell("mkdir kept; mv *.dwo kept");
    profile(start("./program"), "nest 1");
    symbolize("without", "", None).1.says(&["split DWARF", "shapes.dwo", "--debug-dir"]);

    let mut again = tracer("symbolize without -o with --debug-dir kept");
    assert!(!run(again.env_remove("DEBUGINFOD_URLS")).exited(0).stderr.contains("split DWARF"));
    assert_symbolized(&Trace::complete("with"));
}

fn a_stripped_go_program_gets_its_lines_from_its_own_table() {
    need_program("go");
    let source = r#"package main
        import "syscall"
        func nap(time *syscall.Timespec) { syscall.Nanosleep(time, nil) }
        func main() {
            for i := 0; i < 20; i++ { nap(&syscall.Timespec{Nsec: 5e6}) }
        }"#;
    fs::write("program.go", source).unwrap();
    shell("HOME=${HOME:-$PWD} GOPROXY=off go build -ldflags='-s -w' program.go");
    record("-- ./program");
    let (after, said) = symbolize("after", "", None);
    assert!(!said.stderr.contains("/program"), "{}", said.stderr);
    let frames = after.rows("frames");
    let own =
        frames.iter().filter(|it| it["file"].as_str().is_some_and(|it| it.ends_with("program.go")));
    let own =
        Vec::from_iter(own.map(|it| format!("{} {} {}", it["kind"], it["function"], it["line"])));
    for expected in [r#""inlined" "main.nap" 3"#, r#""user" "main.main" 5"#] {
        assert!(own.iter().any(|frame| frame == expected), "{own:?}");
    }
}

fn generated_code_gets_no_advice_about_build_ids() {
    let samples = profile(start_jit("mkfifo $map"), "jit 1");
    let is_generated = |frame: &Row| frame["module"] == "//anon" || frame["module"] == "";
    assert!(samples.iter().any(|sample| sample.frames.iter().any(is_generated)), "{samples:?}");
    let (_, said) = symbolize("after", "", None);
    assert!(!said.stderr.contains("build id"), "{}", said.stderr);
}
