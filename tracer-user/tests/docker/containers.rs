//! The oracle is `docker inspect`.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::engine::{Image, ask, docker, inspect, listening};
use crate::support::*;

tests! {
    a_container_is_listed_and_recorded_by_name_without_its_neighbor,
    #[alone] a_restart_is_followed_from_its_first_exec,
    a_paused_container_is_frozen_also_in_a_sleep,
    #[alone] one_that_is_started_or_made_anew_later_is_followed,
    containers_that_live_50_ms_are_named_from_their_first_exec,
    stacks_and_probes_outlive_a_deleted_container,
    probes_follow_a_container_to_another_image_and_reach_no_other,
    a_process_that_has_gone_is_named_through_its_container,
    the_recorder_runs_in_a_container_with_the_documented_privileges,
}

fn pid(container: &str) -> i64 {
    inspect(container, "State.Pid").parse().unwrap()
}

fn end(mut puppet: Process) {
    puppet.close_input();
    puppet.finish().exited(0);
}

/// The tasks that `program` became, in order.
fn execs_of<'a>(trace: &'a Trace, program: &str) -> Vec<&'a Row> {
    let execs = trace.rows("execs").into_iter().filter(|exec| exec["filename"] == program);
    execs.map(|exec| trace.task(&exec, "task_id")).collect()
}

fn has_lifecycle_gap(trace: &Trace) -> bool {
    trace.rows("gaps").iter().any(|gap| gap["class"] == "lifecycle")
}

#[track_caller]
fn assert_spun(trace: &Trace) {
    let stacks = trace.stacks(&trace.rows("samples"));
    let spun =
        |stack: &Vec<String>| stack.windows(2).any(|two| two == ["spin_middle", "spin_outer"]);
    assert!(stacks.iter().any(spun), "{stacks:?}");
}

fn a_container_is_listed_and_recorded_by_name_without_its_neighbor() {
    let image = Image::new();
    let (mut web, mut neighbor, name) =
        (image.serve("web"), image.serve("db"), image.container("web"));
    let id = inspect(&name, "Id");
    let listed = run(&mut tracer("list containers --format json")).exited(0).stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    let row = listed.iter().find(|row| row["container"] == name).expect("it is listed");
    assert!(row["container_id"] == id && row["image"] == image.name && row["runtime"] == "docker");

    let recorder = Recorder::start(&format!("--container {name}"));
    web.ask("nap 3 1000");
    neighbor.ask("nap 3 1000");
    let trace = recorder.stop();
    assert_eq!(trace.traced_pids(), [pid(&name)].into());
    let task = trace.thread(pid(&name))[0];
    assert!(task["container_id"] == id && task["container"] == name, "{task:?}");
    assert!(
        task["image"] == image.name && task["pod"].is_null() && task["ns_pid"] == 1,
        "{task:?}"
    );

    let mut hidden = Command::new("unshare");
    hidden.args(["-pf", "--mount-proc", &tracer_path(), "record", "--container", &name]);
    run(&mut hidden).exited(1).says(&["PID namespace", "--pid=host"]);
}

fn a_paused_container_is_frozen_also_in_a_sleep() {
    let image = Image::new();
    let (mut web, name) = (image.serve("web"), image.container("web"));
    let mut recorder = Recorder::start(&format!("--container {name} --flush-interval 100ms"));
    web.tell("nap 1 999999999");
    let sleeping = || std::fs::read_to_string(format!("/proc/{}/wchan", pid(&name))).unwrap();
    wait_until("it sleeps", || sleeping().contains("nanosleep"));
    let before = now();
    ask(&format!("pause {name}"));
    recorder.catch_up();
    recorder.catch_up();
    let paused = now();
    ask(&format!("unpause {name}"));
    let waits = recorder.stop().of("waits", pid(&name));
    let at = |time| waits.iter().find(|wait| wait.end() > time).unwrap();
    assert!(at(before)["reason"] == "sleep" && at(paused).int("ts") > before, "{waits:?}");
    assert!(at(paused)["state"] == "stopped" && at(paused)["reason"] == "frozen", "{waits:?}");
}

fn a_restart_is_followed_from_its_first_exec() {
    let image = Image::new();
    let (first, name) = (image.serve("web"), image.container("web"));
    let recorder = Recorder::start(&format!("--container {}", &inspect(&name, "Id")[..12]));
    // The kernel does it alone, and names come from the files of the container's first life.
    recorder.freeze();
    end(first);
    let pids = [(); 2].map(|()| {
        let mut again = listening(&mut docker(&format!("start -ai {name}")));
        again.ask("spin 100");
        let pid = pid(&name);
        end(again);
        pid
    });
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    assert!(!has_lifecycle_gap(&trace));
    let tasks = execs_of(&trace, "/app/server");
    assert_eq!(tasks.iter().map(|task| task.int("pid")).collect::<Vec<_>>(), pids);
    assert!(tasks.iter().all(|task| task["container"] == name), "{tasks:?}");
    assert_spun(&trace);
}

fn one_that_is_started_or_made_anew_later_is_followed() {
    let image = Image::new();
    let name = image.container("web");
    end(image.serve("web"));
    let probing = format!("record --container {name} --probe /app/server:triple");
    run(&mut tracer(&probing)).exited(1).says(&["not running"]);
    let recorder = Recorder::start(&format!("--flush-interval 50ms --container {name}"));
    assert!(recorder.stderr().contains("not running"));
    end(listening(&mut docker(&format!("start -ai {name}"))));
    let first = inspect(&name, "Id");
    ask(&format!("rm {name}"));
    let (_outsider, _again) = (image.serve("db"), image.serve("web"));
    let (second, pid) = (inspect(&name, "Id"), pid(&name));
    wait_until("it is traced", || !Trace::open("trace").thread(pid).is_empty());
    let trace = recorder.stop();
    let tasks = execs_of(&trace, "/app/server");
    let ids: Vec<_> = tasks.iter().map(|task| task["container_id"].as_str().unwrap()).collect();
    assert!(ids == [&first, &second] || ids == [&first] && has_lifecycle_gap(&trace), "{ids:?}");
}

fn containers_that_live_50_ms_are_named_from_their_first_exec() {
    let image = Image::new();
    if ask("info --format {{.CgroupDriver}}") != "cgroupfs" {
        skip("it needs Docker's cgroupfs driver");
    }
    let verb = format!("run -i --rm --cgroup-parent /{}", image.name);
    run(&mut image.command(&verb, "first", "/bin/busybox true")).exited(0);
    let recorder = Recorder::start(&format!("-F 999 --cgroup /{}", image.name));
    let roles = ["a", "b", "c"];
    for role in roles {
        let mut brief = Process::spawn(&mut image.command(&verb, role, "/app/server"));
        brief.tell("spin 50");
        end(brief);
    }
    let trace = recorder.stop();
    let tasks = execs_of(&trace, "/app/server");
    let names: Vec<_> = tasks.iter().map(|task| task["container"].clone()).collect();
    assert_eq!(names, roles.map(|role| image.container(role)));
    assert!(tasks.iter().all(|task| task["image"] == image.name && task["exe"] == "/app/server"));
    assert_spun(&trace);
}

fn stacks_and_probes_outlive_a_deleted_container() {
    let image = Image::new();
    let (mut web, mut neighbor, name) =
        (image.serve("web"), image.serve("db"), image.container("web"));
    let probes = "--probe /app/server:triple --probe server:descend";
    let recorder = Recorder::start(&format!("--container {name} {probes}"));
    // The recorder is stopped so that no frame is named before the container has gone.
    recorder.freeze();
    let called = web.ask("call 100");
    neighbor.ask("call 7");
    web.ask("descend 2");
    web.ask("spin 200");
    drop(image);
    assert_ne!(run(&mut docker(&format!("inspect {name}"))).code, Some(0));
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    let (triples, others): (Vec<_>, Vec<_>) =
        trace.rows("calls").into_iter().partition(|call| call["function"] == "triple");
    assert_eq!((triples.len(), sum(&triples, "retval"), others.len()), (100, called["result"], 3));
    assert!(triples.iter().all(|call| trace.task(call, "task_id")["container"] == name));
    assert_spun(&trace);
}

fn probes_follow_a_container_to_another_image_and_reach_no_other() {
    let (next, image) = (Image::new(), Image::new());
    let (mut web, mut neighbor) = (image.serve("web"), image.serve("db"));
    let (name, code) = (image.container("web"), neighbor.ask("checksum")["result"]);
    let mut recorder = Recorder::start(&format!("--container {name} --probe /app/server:triple"));
    let patched = web.ask("checksum")["result"];
    assert!(patched != code);
    assert_eq!(neighbor.ask("checksum")["result"] == code, keeps_to_scope());
    web.ask("call 2");
    end(web);
    ask(&format!("rm {name}"));

    let deploy = format!("run -i --network none --name {name} {} /app/server", next.name);
    let mut web = listening(&mut docker(&deploy));
    let early = web.ask("call 1");
    wait_until("the new file is probed", || web.ask("checksum")["result"] == patched);
    recorder.catch_up();
    let late = web.ask("call 5");
    let trace = recorder.stop();
    let calls = trace.rows("calls");
    assert_eq!(calls.iter().filter(|call| call.during(&late)).count(), 5);
    assert!(calls.len() == 8 || is_in_gap(&trace, "file_changed", early["from"]), "{calls:?}");
}

fn a_process_that_has_gone_is_named_through_its_container() {
    let image = Image::new();
    let name = image.container("idle");
    run(&mut image.command("run -d", "idle", "/bin/busybox sleep 600")).exited(0);
    let recorder = Recorder::start(&format!("--container {name}"));
    recorder.freeze();
    let mut brief = listening(&mut docker(&format!("exec -i {name} /app/server")));
    brief.ask("spin 200");
    end(brief);
    recorder.signal(Signal::CONT);
    assert_spun(&recorder.stop());
}

fn the_recorder_runs_in_a_container_with_the_documented_privileges() {
    let page = include_str!("../../../docs/containers.md");
    let example =
        page.split_once("docker run --rm").unwrap().1.split_once("-v \"$PWD\"").unwrap().0;
    let privileges = example.replace('\\', "");
    let (image, tool) = (Image::new(), Image::of(&[(&tracer_path(), "/tracer")]));
    let (mut web, name) = (image.serve("web"), image.container("web"));
    let here = std::env::current_dir().unwrap();
    let verb = format!("run {privileges} -v {}:/traces", here.display());
    let line = format!(
        "/tracer record -o /traces/trace --file-timeout 60s --container {name} --probe server:triple"
    );
    let recorder = Recorder::spawn(&mut tool.command(&verb, "recorder", &line));
    web.ask("spin 200");
    web.ask("call 3");
    let trace = recorder.stop();
    assert_eq!(trace.rows("calls").len(), 3);
    assert_eq!(trace.traced_pids(), BTreeSet::from([pid(&name)]));
    assert_eq!(trace.thread(pid(&name))[0]["container"], name);
    assert_spun(&trace);
}
