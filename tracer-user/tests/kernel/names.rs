//! Names for programs that are stripped, gone, generated or hostile.

use std::fs::{self, File};
use std::process::Command;

use crate::shapes::*;
use crate::support::*;

tests! {
    stripped_symbols_are_found_by_link_and_in_mini_debug_info,
    a_wrong_debug_file_gives_offsets,
    debug_files_are_looked_for_in_the_root_of_the_process,
    names_outlive_the_process_and_its_replaced_binary,
    an_unloaded_library_keeps_its_names_when_another_takes_its_address,
    a_growing_jit_map_is_found_in_a_container_that_has_gone,
    a_jit_map_that_is_a_fifo_a_link_or_another_user_s_is_not_read,
    node_names_its_javascript,
    a_stalled_file_system_costs_only_names,
}

const NESTED: [&str; 4] = ["leaf", "nest", "run_command", "main"];
const SPLIT: &str = "objcopy --only-keep-debug program program.debug; strip program";

/// Asserts that the program's frames are all `program+0xOFFSET`, though unwound to the end.
#[track_caller]
fn assert_nameless(samples: &[Sampled]) {
    let frames = samples.iter().flat_map(|sample| sample.frames.iter().zip(&sample.functions));
    let own: Vec<_> = frames
        .filter(|(frame, _)| frame["module"].as_str().unwrap().ends_with("/program"))
        .collect();
    assert!(own.len() >= 40 && samples.iter().all(|sample| sample.complete), "{samples:?}");
    for (frame, shown) in own {
        assert!(frame["function"].is_null(), "{frame:?}");
        assert_eq!(*shown, format!("program+{:#x}", frame.int("file_offset")));
    }
}

fn stripped_symbols_are_found_by_link_and_in_mini_debug_info() {
    let link = "objcopy --add-gnu-debuglink=program.debug program";
    let hidden = &format!("{link}; mkdir .debug; mv program.debug .debug");
    let mini = "strip --strip-debug program.debug; xz program.debug
                objcopy --add-section .gnu_debugdata=program.debug.xz program";
    for (flags, script) in [("", link), ("", mini), ("-Wl,--build-id=none", hidden)] {
        compile("program", flags);
        shell(&format!("{SPLIT}; {script}"));
        assert_chain(&profile(start("./program"), "nest 1"), &NESTED, true);
    }
}

fn a_wrong_debug_file_gives_offsets() {
    for flags in ["", "-Wl,--build-id=none"] {
        compile("program", flags);
        compile("other", &format!("{flags} -O1"));
        shell(&format!("{SPLIT}; objcopy --add-gnu-debuglink=program.debug program"));
        shell(
            "rm program.debug; mv other program.debug; rm -rf .debug; mkdir .debug; mkfifo .debug/program.debug",
        );
        assert_nameless(&profile(start("./program"), "nest 1"));
        fs::remove_file("program.debug").unwrap();
    }
}

/// Starts `root/program` in PID and mount namespaces, with a `/tmp` that ends with it.
fn contained() -> Process {
    let script = "mkdir -p root/tmp; mount -t tmpfs tmpfs root/tmp; exec chroot root /program";
    let mut unshare = Command::new("unshare");
    let mut process = Process::spawn(unshare.args(["-mpf", "--kill-child", "sh", "-ec", script]));
    assert_eq!(process.facts()["pid"], 1);
    process
}

fn debug_files_are_looked_for_in_the_root_of_the_process() {
    compile("program", "-static");
    let id = shell("readelf -n program | sed -n 's/.*Build ID: //p'");
    let (directory, name) = id.trim().split_at(2);
    let directory = format!("root/usr/lib/debug/.build-id/{directory}");
    shell(&format!("{SPLIT}; mkdir -p {directory}; mv program root"));
    let with = |script: &str| {
        shell(&format!("rm -f {directory}/*; {script} {directory}/{name}.debug"));
        profile(contained(), "nest 1")
    };
    assert_chain(&with("cp program.debug"), &NESTED, true);
    assert_nameless(&with("ln -s $PWD/program.debug"));
    assert_nameless(&with("ln -s ../../../../../../program.debug"));
}

fn names_outlive_the_process_and_its_replaced_binary() {
    compile("program", "");
    compile("other", "-Dleaf=wrong -Dnest=mistaken -O1");
    let mut process = start("./program");
    let mut recorder = attach(&process);
    recorder.catch_up();
    // The recorder sees no sample until both are gone.
    recorder.signal(Signal::STOP);
    let facts = process.ask("nest 1 60");
    drop(process);
    fs::rename("other", "program").unwrap();
    recorder.signal(Signal::CONT);
    assert_chain(&sampled(&recorder.ends(), |sample| sample.during(&facts)), &NESTED, true);
}

fn an_unloaded_library_keeps_its_names_when_another_takes_its_address() {
    let libraries = ["library_1", "library_2"];
    for name in libraries {
        compile(&format!("{name}.so"), &format!("-shared -fPIC -DLIBRARY={name}"));
    }
    let mut process = start(&workload("shapes"));
    let recorder = attach(&process);
    let loads = ["load 1", "load 2"].map(|shape| burn(&mut process, shape));
    assert_eq!(loads[0]["address"], loads[1]["address"]);
    let trace = recorder.stop();
    for (name, facts) in libraries.into_iter().zip(loads) {
        assert_chain(
            &sampled(&trace, |sample| sample.during(&facts)),
            &[name, "load", "run_command"],
            true,
        );
    }
}

fn a_growing_jit_map_is_found_in_a_container_that_has_gone() {
    fs::create_dir("root").unwrap();
    compile("root/program", "-static");
    let mut process = contained();
    let mut recorder = attach(&process);
    let first = burn(&mut process, "jit 1");
    recorder.catch_up();
    recorder.signal(Signal::STOP);
    let second = process.ask("jit 2 60");
    process.close_input();
    process.finish();
    recorder.signal(Signal::CONT);
    let trace = recorder.ends();
    for (name, facts) in [("jit_1", first), ("jit_2", second)] {
        let samples = sampled(&trace, |sample| sample.during(&facts));
        assert_chain(&samples, &["leaf", name, "framed", "run_command"], true);
    }
}

fn a_jit_map_that_is_a_fifo_a_link_or_another_user_s_is_not_read() {
    let planted = "echo '0 7fffffffffffffff planted' >";
    let linked = &format!("{planted} /tmp/linked; ln -s linked $map");
    for script in ["mkfifo $map", linked, &format!("{planted} $map; chown 65534 $map")] {
        let samples = profile(start_jit(script), "jit 1");
        for sample in assert_chain(&samples, &["leaf", "*", "framed"], true) {
            assert!(sample.functions.iter().any(|name| name.starts_with("anon+0x")), "{sample:?}");
        }
    }
}

fn node_names_its_javascript() {
    need_program("node");
    let script = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } fib(39)";
    shell("cp $(command -v node) node");
    fs::write("run", format!("{OWN_TMP}; exec ./node --perf-basic-prof")).unwrap();
    let mut node = Recorder::start("-F 499 -- unshare -m sh -e run");
    node.tell(script);
    node.close_input();
    let trace = node.ends();
    let samples = sampled(&trace, |_| true);
    let in_fib =
        |sample: &&Sampled| sample.functions.iter().filter(|name| name.contains("fib")).count() > 5;
    assert!(samples.iter().filter(in_fib).count() * 3 > samples.len());
}

fn a_stalled_file_system_costs_only_names() {
    compile("program", "");
    shell(&format!("{SPLIT}; objcopy --add-gnu-debuglink=program.debug program; rm program.debug"));
    // Nobody answers on this FUSE connection, so the search for the debug file hangs.
    let Ok(connection) = File::options().read(true).write(true).open("/dev/fuse") else {
        skip("this kernel has no FUSE");
    };
    fs::create_dir(".debug").unwrap();
    let mut mount = Command::new("mount");
    mount.args([
        "-i",
        "-t",
        "fuse",
        "-o",
        "fd=0,rootmode=40000,user_id=0,group_id=0",
        "stalled",
        ".debug",
    ]);
    assert!(mount.stdin(connection).status().unwrap().success());

    let (mut stalled, mut healthy) = (start("./program"), start(&workload("shapes")));
    let pids = format!("{},{}", stalled.pid(), healthy.pid());
    let recorder = Recorder::start(&format!("-p {pids} -F 499 --file-timeout 20s"));
    let (first, second) = (stalled.ask("nest 1 1500"), burn(&mut healthy, "nest 1"));
    let trace = recorder.stop();
    drop(mount);
    shell("umount -l .debug");

    trace.assert_whole();
    // The kernel drops a few samples whenever another test changes an eBPF map, whatever the recorder does.
    let gaps = trace.rows("gaps");
    assert!(gaps.iter().all(|gap| gap["reason"] == "kernel_skipped"), "{gaps:?}");
    let samples = sampled(&trace, |sample| sample.during(&first));
    let nameless = samples.iter().filter(|sample| sample.functions[0].starts_with("program+0x"));
    assert!(nameless.count() > 500);
    assert_chain(&sampled(&trace, |sample| sample.during(&second)), &NESTED, true);
}
