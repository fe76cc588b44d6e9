//! The stacks of Java programs on HotSpot, which get no flag that would help.
//!
//! Each case runs on Debian's JDK, and in the full tests on those of conda-forge too.

mod bytecode;
pub mod jdk;

use std::collections::BTreeMap;
use std::fs;

use self::bytecode::assert_possible;
use self::jdk::Jdk;
use crate::shapes::{SOURCES, Sampled, sampled};
use crate::support::*;

tests!(
    a_split_is_found_in_a_container,
    inlined_methods_are_found_and_not_invented,
    samples_in_prologues_and_stubs_have_the_right_callers,
    unloaded_classes_leave_no_stale_names,
    waits_agree_with_jstack_in_a_stripped_jvm,
    waits_that_end_with_the_jvm_are_named,
    threads_get_their_whole_names,
    javac_is_followed_from_its_start,
    an_unknown_version_gets_native_frames_and_a_notice,
    flight_recorder_agrees,
    each_collector_and_compiler,
    java_8,
    java_11,
    java_21,
    java_22,
    java_23,
    java_24,
    java_25,
);

const SAMPLING: &str = "-e cpu-clock -F 999 --buffer-size 32M";

/// Records a JVM in `commands`, and returns the trace with each command's answer.
fn record_commands(java: &mut Process, pid: i64, commands: &[&str]) -> (Trace, Vec<Facts>) {
    let _ = fs::remove_dir_all("trace");
    let mut recorder = Recorder::start(&format!("-p {pid} {SAMPLING}"));
    let facts = commands.iter().map(|command| java.ask(command)).collect();
    recorder.catch_up();
    (recorder.stop(), facts)
}

/// Returns the samples of the thread that runs `main`, which HotSpot leaves with the process's name.
fn of_main(trace: &Trace, facts: &Facts) -> Vec<Sampled> {
    sampled(trace, |sample| sample.during(facts) && trace.task(sample, "task_id")["comm"] == "java")
}

fn java_frames(sample: &Sampled) -> Vec<&str> {
    let frames = sample.functions.iter().zip(&sample.frames);
    frames.filter(|(_, frame)| frame["kind"] == "java").map(|(name, _)| name.as_str()).collect()
}

fn has(sample: &Sampled, function: &str) -> bool {
    sample.functions.iter().any(|name| name == function)
}

fn percent(samples: &[Sampled], is_counted: impl Fn(&Sampled) -> bool) -> f64 {
    assert!(samples.len() >= 50, "only {} samples", samples.len());
    100.0 * samples.iter().filter(|sample| is_counted(sample)).count() as f64 / samples.len() as f64
}

/// Asserts that this percentage of stacks are complete, and that none of those lacks its outer frames.
#[track_caller]
fn assert_complete(samples: &[Sampled], at_least: f64) {
    let cut = samples.iter().filter(|it| !it.complete).map(|it| &it.functions);
    let share = percent(samples, |sample| sample.complete);
    println!("{share:.2}% of {} stacks are complete", samples.len());
    assert!(share >= at_least, "{share}% are complete; not: {:#?}", Vec::from_iter(cut.take(40)));
    for sample in samples.iter().filter(|sample| sample.complete) {
        assert_eq!(
            java_frames(sample).last(),
            Some(&"com.shop.Cart.main"),
            "{:?}",
            sample.functions
        );
    }
}

#[track_caller]
fn assert_right(jdk: &Jdk, samples: &[Sampled], at_least: f64) {
    assert_complete(samples, at_least);
    assert_possible(jdk, samples);
}

#[track_caller]
fn assert_split(samples: &[Sampled], expected: &[(&str, f64)], points: f64) {
    for (function, share) in expected {
        let found = percent(samples, |sample| has(sample, &format!("com.shop.{function}")));
        assert!((found - share).abs() <= points, "{function} has {found}%, not {share}%");
    }
}

fn shares_of(facts: &Facts) -> [(&'static str, f64); 3] {
    let all = (facts["total"] + facts["tax"] + facts["shipping"]) as f64;
    ["Cart.total", "Cart.tax", "Cart.shipping"].map(|it| (it, 100.0 * facts[&it[5..]] as f64 / all))
}

fn a_split_is_found_in_a_container() {
    split(&Jdk::system(), "");
}

fn split(jdk: &Jdk, options: &str) {
    let (mut java, pid) = jdk.start_contained(options);
    java.ask("split 20");
    java.ask("jni 20");
    // Either margin is four standard deviations.
    let long_split = format!("split {}", widened(1000, 4500));
    let points = widened(65, 30) as f64 / 10.0;
    let commands = [long_split.as_str(), "jni 300", "deep 100", "deep 5000"];
    let (trace, facts) = record_commands(&mut java, pid, &commands);
    let [split, jni, deep, too_deep] = [0, 1, 2, 3].map(|index| of_main(&trace, &facts[index]));
    assert_split(&split, &shares_of(&facts[0]), points);

    let source = fs::read_to_string(format!("{SOURCES}/java/Cart.java")).unwrap();
    let line = source.lines().position(|line| line.contains("tax(second")).unwrap() + 1;
    let frames = split.iter().flat_map(|sample| sample.frames.windows(2));
    for pair in frames.filter(|pair| pair[0]["function"] == "com.shop.Cart.tax") {
        assert!(pair[1]["file"] == "Cart.java" && pair[1]["line"] == line, "{pair:?}");
    }

    let in_order = |sample: &Sampled, chain: &[&str]| {
        let mut functions = sample.functions.iter();
        chain.iter().all(|wanted| functions.any(|name| name == wanted))
    };
    let down = ["Java_com_shop_Jni_down", "com.shop.Jni.down", "com.shop.Jni.run"];
    for leaf in [&["burn_in_c"][..], &["com.shop.Jni.up", "call_back"]] {
        let chain = [leaf, &down].concat();
        assert!(percent(&jni, |sample| in_order(sample, &chain)) > 3.0, "{chain:?}");
        let lacking =
            jni.iter().find(|it| it.complete && has(it, leaf[0]) && !in_order(it, &chain));
        assert!(lacking.is_none(), "{lacking:?}");
    }

    let at_bottom = |sample: &&Sampled| has(sample, "com.shop.Cart.größe𝒳");
    let depth = |it: &Sampled| it.functions.iter().filter(|it| it.ends_with(".descend")).count();
    assert!(percent(&deep, |it| at_bottom(&it) && it.complete) > 50.0);
    assert!(deep.iter().filter(at_bottom).all(|it| !it.complete || depth(it) == 101));
    assert!(percent(&too_deep, |it| at_bottom(&it) && depth(it) > 300) > 50.0);
    assert!(too_deep.iter().filter(at_bottom).all(|it| !it.complete || depth(it) == 5001));
    assert_right(jdk, &Vec::from_iter([split, jni, deep].into_iter().flatten()), 99.0);
}

fn inlined_methods_are_found_and_not_invented() {
    inlined(&Jdk::system(), "");
}

fn inlined(jdk: &Jdk, options: &str) {
    let eager = "-XX:-TieredCompilation -XX:-UseOnStackReplacement";
    let forced = ["heavy", "medium", "light", "cheap"];
    let forced = forced.map(|name| format!("-XX:CompileCommand=inline,com.shop.Inlined::{name}"));
    let mut java = jdk.start(&format!("{eager} {} {options}", forced.join(" ")));
    java.ask("warm 0");
    let pid = java.pid();
    let (trace, facts) = record_commands(&mut java, pid, &["inlined 1000", "straight 300"]);
    let [loops, straight] = [0, 1].map(|index| of_main(&trace, &facts[index]));
    let expected = [("Inlined.heavy", 60.0), ("Inlined.medium", 30.0), ("Inlined.light", 10.0)];
    assert_split(&loops, &expected, 10.0);
    assert_split(&straight, &[("Inlined.neverInlinedRoots", 100.0), ("Inlined.cheap", 0.0)], 30.0);
    assert_right(jdk, &Vec::from_iter(loops.into_iter().chain(straight)), 99.0);
}

fn samples_in_prologues_and_stubs_have_the_right_callers() {
    short_calls(&Jdk::system(), "");
}

/// The methods are compiled, and compiled again, while they are recorded.
fn short_calls(jdk: &Jdk, options: &str) {
    let mut java = jdk.start(options);
    java.ask("calls 1");
    let pid = java.pid();
    let (trace, facts) = record_commands(&mut java, pid, &["calls 1500"]);
    let samples = of_main(&trace, &facts[0]);
    // Shenandoah's barrier in an adapter saves all the registers, which is not followed.
    assert_right(jdk, &samples, if options.contains("Shenandoah") { 70.0 } else { 97.0 });
    assert!(samples.iter().any(|sample| has(sample, "[jvm interpreter]")));
    if !options.contains("-Xint") {
        assert!(samples.iter().any(|sample| has(sample, "[jvm adapter]")));
    }
    assert!(samples.iter().any(|sample| has(sample, "com.shop.Calls$$Lambda.applyAsLong")));
}

fn unloaded_classes_leave_no_stale_names() {
    churn(&Jdk::system());
}

fn churn(jdk: &Jdk) {
    const COUNT: i64 = 25;
    let mut java = jdk.start("-XX:+UseSerialGC");
    let pid = java.pid();
    // The first command gives the recorder time to find the JVM.
    let mut recorder = Recorder::start(&format!("-p {pid} {SAMPLING}"));
    java.ask("split 20");
    recorder.catch_up();
    let facts = java.ask(&format!("churn {COUNT}"));
    // The last class stays loaded until the recorder has caught up, so some are named on any machine.
    recorder.catch_up();
    let trace = recorder.stop();
    let mut named = 0;
    let samples = trace.rows("samples");
    let samples = Vec::from_iter(samples.into_iter().filter(|it| !it["stack_id"].is_null()));
    for (sample, stack) in samples.iter().zip(trace.stacks(&samples)) {
        for name in stack.iter().filter_map(|name| name.strip_prefix("com.shop.Tenant")) {
            let [begin, end] = ["begin", "end"].map(|it| facts[&format!("{it}{}", &name[..4])]);
            assert!((begin..=end).contains(&sample.int("ts")), "{stack:?} at another's time");
            named += 1;
        }
    }
    println!("{named} of {} samples are named", samples.len());
    assert!(named >= 5, "{named}");
}

/// Returns the stack of each thread's longest wait, by the thread's `comm`.
fn longest_waits(trace: &Trace) -> BTreeMap<String, Vec<String>> {
    let mut waits = trace.rows("waits");
    waits.retain(|wait| !wait["stack_id"].is_null());
    waits.sort_by_key(|wait| wait.int("dur"));
    let comm = |wait| trace.task(wait, "task_id")["comm"].as_str().unwrap().to_owned();
    waits.iter().map(comm).zip(trace.stacks(&waits)).collect()
}

const BLOCKED: [&str; 5] = ["holder", "in-method", "in-block", "in-compiled", "deoptimised"];

fn waits_agree_with_jstack_in_a_stripped_jvm() {
    waits(&Jdk::system().with_library("strip --remove-section=.gnu_debuglink libjvm.so"));
}

fn waits(jdk: &Jdk) {
    let mut java = jdk.start("");
    java.ask("block 0");
    let pid = java.pid();
    let (trace, facts) = record_commands(&mut java, pid, &["collect 20"]);
    let dump = run(jdk.tool("jstack").arg(pid.to_string())).exited(0).stdout;
    let stacks = longest_waits(&trace);
    let frames = trace.rows("frames");
    for thread in BLOCKED {
        let lines = dump.split(&format!("\"{thread}\"")).nth(1).unwrap().lines();
        let lines = lines.take_while(|line| !line.is_empty());
        let expected = lines.filter_map(|line| line.trim().strip_prefix("at ")?.split_once('('));
        let expected = Vec::from_iter(expected.filter(|(name, _)| !name.contains("$$Lambda")));
        let stack = &stacks[thread];
        let is_java = |name: &&String| name.starts_with("java.") || name.starts_with("com.shop.");
        let is_shown = |name: &str| !name.contains("$$Lambda") && !name.ends_with("runWith");
        let names = expected.iter().map(|(name, _)| *name);
        let names =
            names.filter(|it| is_shown(it) && (it.starts_with("java.") || it.starts_with("com.")));
        let found = stack.iter().filter(is_java).filter(|name| is_shown(name));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(names), "{stack:?}");
        // `jstack` gives the line after `monitorenter` for an interpreted frame.
        for (name, place) in expected.iter().skip(1) {
            let has_line = |it: &Row| place.ends_with(&format!(":{})", it["line"]));
            let is_found = frames.iter().any(|it| it["function"] == *name && has_line(it));
            assert!(is_found || place.contains("Native"), "{name}({place}");
        }
        let is_locking = stack.iter().any(|name| name == "[jvm monitorenter]");
        assert_eq!(is_locking, thread.starts_with("in-"), "{stack:?}");
    }

    let mut stopped = trace.rows("waits");
    stopped.retain(|wait| wait.during(&facts[0]));
    let stacks = trace.stacks(&stopped);
    for spinner in ["com.shop.Waits.busy", "com.shop.Waits.neverCompiledBusy"] {
        let is_stopped = |it: &[String]| it[0] == "[jvm safepoint]" && it[1] == spinner;
        assert!(stacks.iter().any(|stack| stack.windows(2).any(is_stopped)), "{spinner}");
    }
}

fn waits_that_end_with_the_jvm_are_named() {
    exit(&Jdk::system());
}

/// The recorder is stopped while the JVM exits, so it reads nothing after the threads have woken.
fn exit(jdk: &Jdk) {
    // Code that is compiled again meanwhile would be new to it.
    let mut java = jdk.start("-XX:TieredStopAtLevel=1");
    java.ask("block 0");
    let mut recorder = Recorder::attach(&java, SAMPLING);
    java.ask("split 100");
    recorder.catch_up();
    recorder.freeze();
    let facts = java.ask("split 100");
    java.close_input();
    java.finish().exited(0);
    recorder.signal(Signal::CONT);
    let trace = recorder.ends();
    assert!(percent(&of_main(&trace, &facts), |it| has(it, "com.shop.Cart.main")) > 70.0);
    let stacks = longest_waits(&trace);
    // Some hosts withhold the switch that ends a wait, and then it has no stack.
    let stacks = Vec::from_iter(BLOCKED.iter().filter_map(|thread| stacks.get(*thread)));
    assert!(!stacks.is_empty());
    for stack in stacks {
        assert!(stack.iter().any(|name| name == "java.lang.Thread.run"), "{stack:?}");
    }
}

fn threads_get_their_whole_names() {
    thread_names(&Jdk::system(), "");
}

/// The JVM's own threads are there before the recording, and the workload's begin in it.
fn thread_names(jdk: &Jdk, options: &str) {
    let (mut java, pid) = jdk.start_contained(options);
    let (trace, _) = record_commands(&mut java, pid, &["block 0"]);
    let tasks = trace.rows("tasks");
    let name = |comm: &str| {
        let task = tasks.iter().find(|task| task["comm"].as_str().unwrap().starts_with(comm));
        task.unwrap()["thread_name"].as_str()
    };
    assert_eq!(name("Reference Handl"), Some("Reference Handler"));
    assert_eq!(name("inventory-refre"), Some("inventory-refresh-worker-12"));
    assert_eq!(name("größenberechn"), Some("größenberechnung-für-körbe-€"));
    assert_eq!(name("holder"), None);
}

fn javac_is_followed_from_its_start() {
    javac(&Jdk::system());
}

fn javac(jdk: &Jdk) {
    let _ = fs::remove_dir_all("trace");
    // The workload calls it, so that the JVM stays until the recorder has caught up.
    let cart = jdk.cart(&format!("-XX:+BackgroundCompilation -Dsources={SOURCES}/java"));
    let mut recorder = Recorder::start(&format!("-e cpu-clock -F 499 -- {cart}"));
    recorder.facts();
    let facts = recorder.ask("javac 1");
    recorder.catch_up();
    recorder.close_input();
    let samples = of_main(&recorder.ends(), &facts);
    let is_compiling = |it: &Sampled| it.functions.iter().any(|it| it.contains(".JavaCompiler."));
    assert!(percent(&samples, is_compiling) > 30.0);
    assert_complete(&samples, 97.0);
    // Listing all of its bytecode takes longer than the rest.
    if is_full() {
        assert_possible(jdk, &samples);
    }
}

fn an_unknown_version_gets_native_frames_and_a_notice() {
    let jdk =
        Jdk::system().with_library(r"LC_ALL=C sed -i 's/ VM ([12][0-9]\./ VM (99./' libjvm.so");
    let mut java = jdk.start("");
    let mut recorder = Recorder::attach(&java, SAMPLING);
    java.ask("split 100");
    recorder.catch_up();
    let said = recorder.stderr();
    let trace = recorder.stop();
    assert_eq!(said.matches("only versions 8 to 25 are known").count(), 1, "{said}");
    assert!(said.contains("HotSpot 99."), "{said}");
    assert!(trace.rows("samples").len() > 20);
    assert!(trace.rows("frames").iter().all(|frame| frame["kind"] != "java"));
}

fn flight_recorder_agrees() {
    need_full();
    let jdk = Jdk::system();
    let options =
        "-Xlog:jfr+startup=off -XX:StartFlightRecording=filename=cart.jfr,settings=profile";
    let mut java = jdk.start(options);
    let pid = java.pid();
    let (trace, facts) = record_commands(&mut java, pid, &["split 6000"]);
    java.close_input();
    java.finish().exited(0);
    let print = ["print", "--stack-depth", "64", "--events", "jdk.ExecutionSample", "cart.jfr"];
    let events = run(jdk.tool("jfr").args(print)).exited(0).stdout;
    let count = |function: &str| events.matches(&format!("com.shop.{function}(")).count() as f64;
    assert!(count("Cart.split") > 100.0, "{events}");
    let shares = shares_of(&facts[0]).map(|(it, _)| (it, 100.0 * count(it) / count("Cart.split")));
    // It takes only a hundred samples a second, of running and runnable threads alike.
    assert_split(&of_main(&trace, &facts[0]), &shares, 15.0);
}

fn each_collector_and_compiler() {
    need_full();
    let jdk = Jdk::system();
    for options in [
        "-XX:+UseG1GC -XX:-UsePerfData",
        "-XX:+UseParallelGC -XX:+PreserveFramePointer",
        "-XX:+UseZGC",
        "-XX:+UseShenandoahGC",
        "-XX:TieredStopAtLevel=1",
        "-Xint -Xshare:off",
    ] {
        println!("{options}");
        short_calls(&jdk, options);
    }
    thread_names(&jdk, "-XX:-UseCompressedOops -XX:-UseCompressedClassPointers");
    inlined(&jdk, "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints");
}

/// A virtual thread's stack is cut where its callers are still on the heap, and skips none of them.
fn virtual_threads(jdk: &Jdk) {
    let mut java = jdk.start("");
    let pid = java.pid();
    let (trace, _) = record_commands(&mut java, pid, &["virtual 400"]);
    let mut samples = sampled(&trace, |_| true);
    samples.retain(|sample| has(sample, "com.shop.Cart.mix"));
    let is_whole = |sample: &Sampled| has(sample, "java.util.concurrent.ForkJoinWorkerThread.run");
    assert!(percent(&samples, |it| has(it, "com.shop.Waits.fresh") && is_whole(it)) > 20.0);
    assert!(percent(&samples, |it| has(it, "com.shop.Waits.resumed")) > 20.0);
    for sample in samples.iter().filter(|sample| sample.complete || is_whole(sample)) {
        assert!(has(sample, "jdk.internal.vm.Continuation.enter"), "{:?}", sample.functions);
    }
    assert_possible(jdk, &samples);
}

fn every_case(major: u32) {
    let jdk = &Jdk::from_conda(major);
    split(jdk, "");
    inlined(jdk, "");
    short_calls(jdk, "");
    waits(jdk);
    if major > 8 {
        thread_names(jdk, "");
    }
    javac(jdk);
    if major >= 21 {
        virtual_threads(jdk);
    }
    if major >= 25 {
        thread_names(jdk, "-XX:+UseCompactObjectHeaders");
    }
    for case in [churn, exit] {
        fs::remove_dir_all("trace").unwrap();
        case(jdk);
    }
}

fn java_8() {
    every_case(8);
}

fn java_11() {
    every_case(11);
}

fn java_21() {
    every_case(21);
}

fn java_22() {
    every_case(22);
}

fn java_23() {
    every_case(23);
}

fn java_24() {
    every_case(24);
}

fn java_25() {
    every_case(25);
}
