//! The manifests in `deploy/`.

use crate::support::*;

tests! {
    the_daemon_set_applies_before_kubernetes_1_30,
    the_daemon_set_has_half_a_cpu_on_a_busy_node,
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
