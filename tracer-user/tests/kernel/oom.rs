//! Kills for lack of memory, against the cgroup's own count.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

tests! {
    a_kill_names_its_victim_and_the_cgroup_at_its_limit,
    a_kill_fires_its_trigger,
}

const LIMIT: i64 = 16 << 20;

/// Returns a cgroup with a limit on its memory, and no swap.
fn limited() -> Group {
    let is_v1 = fs::read_to_string("/proc/self/cgroup").unwrap().contains(":memory:");
    let group = Group::with(if is_v1 { Version::V1 } else { Version::V2 }, "memory");
    let write = |name: &str, value: &str| fs::write(format!("{}/{name}", group.dir()), value);
    if in_guest() {
        write("../cgroup.subtree_control", "+memory").unwrap();
    }
    let files = [["memory.max", "memory.swap.max"], ["memory.limit_in_bytes", "memory.swappiness"]];
    let [limit, swap] = files[usize::from(is_v1)];
    if write(limit, &LIMIT.to_string()).is_err() {
        skip("the tests' cgroup does not pass the memory controller on");
    }
    let _ = write(swap, "0");
    group
}

fn kills_in(group: &Group) -> usize {
    let read = |name| fs::read_to_string(format!("{}/{name}", group.dir()));
    let text = read("memory.events").or_else(|_| read("memory.oom_control")).unwrap();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap()
}

/// The victim's own cgroup has no limit. The decoys are a plain SIGKILL, and a kill outside the scope.
fn a_kill_names_its_victim_and_the_cgroup_at_its_limit() {
    let (outer, others) = (limited(), limited());
    // Version 1 has no such file, and needs none.
    let _ = fs::write(format!("{}/cgroup.subtree_control", outer.dir()), "+memory");
    let inner = outer.child("inner");
    let [mut puppet, mut stranger] = [(); 2].map(|()| Process::workload("in_kernel", &[]).0);
    inner.take(&puppet);
    others.take(&stranger);
    let recorder = Recorder::attach(&puppet, "");
    puppet.ask("kill");
    stranger.ask("eat");
    let victim = puppet.ask("eat")["result"];
    let trace = recorder.stop();

    let events = trace.rows("events");
    assert_eq!((events.len(), kills_in(&inner), kills_in(&others)), (1, 1, 1), "{events:?}");
    assert_eq!(events[0]["name"], "oom_kill");
    assert_eq!(trace.task(&events[0], "task_id")["pid"], victim);
    let fields: Value = serde_json::from_str(events[0]["fields"].as_str().unwrap()).unwrap();
    assert_eq!(fields, json!({"short_of": "cgroup", "cgroup": outer.path, "limit_bytes": LIMIT}));

    let (who, why) = (
        format!("glutton {victim} was killed for lack of memory"),
        format!("the cgroup {} was at its limit of 16", outer.path),
    );
    let parent = format!("explain trace --tid {}", puppet.pid());
    for line in [&format!("explain trace --tid {victim}"), &parent, "explain trace"] {
        let answer = run(&mut tracer(line)).exited(0).stdout;
        assert!(answer.starts_with(&who) && answer.contains(&why), "{line}: {answer}");
    }
    let finding = json("report trace")["findings"][0]["text"].to_string();
    assert!(finding.contains(&who) && finding.contains(&why), "{finding}");
    assert_eq!(json("report trace --by event")[0]["comm"], "glutton");

    run(&mut tracer("redact trace -o shared")).exited(0);
    let answer = run(&mut tracer(&format!("explain shared --tid {victim}"))).exited(0).stdout;
    assert!(answer.starts_with(&who) && !answer.contains("tracer-test"), "{answer}");
}

fn a_kill_fires_its_trigger() {
    let group = limited();
    let (mut puppet, _) = Process::workload("in_kernel", &[]);
    group.take(&puppet);
    let mut recorder = Recorder::attach(&puppet, "--flight 1m --trigger oom");
    puppet.ask("kill");
    let victim = puppet.ask("eat")["result"];
    puppet.close_input();
    let who = format!("glutton {victim} was killed for lack of memory");
    recorder.finish().exited(0).says(&[&who]);
    assert_eq!(manifest("trace/incident-1")["incident"]["fired"], 1);
    let answer = run(&mut tracer("explain trace")).exited(0).stdout;
    assert!(answer.starts_with(&who), "{answer}");
}
