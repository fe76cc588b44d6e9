//! The manifests in `deploy/`.

use crate::support::*;

tests! {
    the_daemon_set_applies_before_kubernetes_1_30,
    the_daemon_set_has_half_a_cpu_on_a_busy_node,
    the_daemon_set_gives_its_traces_the_name_of_the_node,
    the_service_keeps_no_command_lines,
}

fn daemon_set() -> String {
    let lines = include_str!("../../../deploy/daemonset.yaml").lines();
    lines.map(|line| format!("{}\n", line.split('#').next().unwrap())).collect()
}

fn the_daemon_set_applies_before_kubernetes_1_30() {
    let manifest = daemon_set();
    assert!(!manifest.contains("appArmorProfile"));
    let after = |key| manifest.split_once(key).unwrap().1.split_whitespace();
    let container = after("containers:").nth(2).unwrap();
    let annotation =
        format!("container.apparmor.security.beta.kubernetes.io/{container}: unconfined");
    assert!(after("template:").collect::<Vec<_>>().join(" ").contains(&annotation));
}

fn the_daemon_set_has_half_a_cpu_on_a_busy_node() {
    let manifest = daemon_set();
    let between = |start, end| manifest.split_once(start).unwrap().1.split_once(end).unwrap().0;
    assert!(between("requests: {cpu: ", "m").parse::<u32>().unwrap() >= 500);
    assert!(!between("limits: {", "}").contains("cpu"));
    assert!(between("add: [", "]").contains("SYS_NICE"));
}

fn the_daemon_set_gives_its_traces_the_name_of_the_node() {
    let manifest = daemon_set();
    let line = manifest.lines().find(|line| line.contains("fieldPath: spec.nodeName")).unwrap();
    let variable = line.split_once("name: ").unwrap().1.split_once(',').unwrap().0;
    run(tracer("record -o trace --classes lifecycle -- true").env(variable, "node-7")).exited(0);
    assert_eq!(Trace::complete("trace").rows("traces")[0]["host"], "node-7");
}

fn the_service_keeps_no_command_lines() {
    let unit = include_str!("../../../deploy/tracer.service");
    let flags = unit.split_once("TRACER_FLAGS=").unwrap().1.split_once('"').unwrap().0;
    run(&mut tracer(&format!("record -o trace {flags} -- true private"))).exited(0);
    let execs = Trace::complete("trace/part-1").rows("execs").to_vec();
    assert!(!execs.is_empty() && execs.iter().all(|exec| exec["argv"].is_null()), "{execs:?}");
}
