//! Containers staged from real cgroups and the files that each runtime would write, in the hierarchy
//! that describes tasks: v1 on a hybrid host, v2 in a guest. `tests/docker` has a real engine's.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::{Value, json};

use crate::support::*;

tests! {
    each_runtime_names_its_tasks_and_conmon_is_not_the_container,
    two_pods_with_an_app_each_are_kept_apart,
    with_only_cgroup_v1_mounted_the_answers_are_the_same,
    unknown_and_ambiguous_names_are_refused,
    a_pod_and_a_container_add_up_and_take_in_later_containers,
    a_successor_with_a_new_id_is_followed,
    a_successor_that_is_found_late_leaves_a_gap,
    a_task_is_traced_just_while_it_is_inside,
    a_hung_runtime_costs_only_its_names,
    a_name_that_comes_late_is_still_taken,
    crun_containers_are_followed_from_their_first_exec,
    the_recorder_runs_under_crun_as_in_the_daemon_set,
}

const TASKS: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io";
const STORAGE: &str = "var/lib/containers/storage/overlay-containers";

pub fn new_id() -> String {
    let uuid = || fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap();
    (uuid() + &uuid()).replace(['-', '\n'], "")
}

fn write(path: &str, contents: Value) {
    let path = format!("host/{path}");
    fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap();
    fs::write(path, contents.to_string()).unwrap();
}

fn staged(line: &str) -> Command {
    let mut command = tracer(line);
    command.env("TRACER_HOST_ROOT", "host");
    command
}

pub fn start(line: &str) -> Recorder {
    Recorder::spawn(&mut staged(&format!("record -o trace --flush-interval 50ms {line}")))
}

pub fn docker(id: &str, name: &str) {
    let state = json!({"Name": format!("/{name}"), "Config": {"Image": "nginx:1", "Labels": {}}});
    write(&format!("var/lib/docker/containers/{id}/config.v2.json"), state);
}

fn podman(id: &str, name: &str) {
    let metadata = json!({"image-name": "db:2", "name": name}).to_string();
    let list = json!([{"id": id, "names": [name], "metadata": metadata}]);
    write(&format!("{STORAGE}/containers.json"), list);
}

pub struct Pod {
    name: &'static str,
    pub group: Group,
}

impl Pod {
    pub fn new(kubepods: &Group, name: &'static str) -> Self {
        Self { name, group: kubepods.child(&format!("pod{}", &new_id()[..32])) }
    }

    /// Writes a container's bundle as containerd does, and returns its id.
    pub fn create(&self, name: &str) -> String {
        let id = new_id();
        let annotations = json!({
            "io.kubernetes.cri.container-name": name,
            "io.kubernetes.cri.image-name": "shop:3",
            "io.kubernetes.cri.sandbox-name": self.name,
            "io.kubernetes.cri.sandbox-namespace": "prod",
        });
        let linux = json!({"cgroupsPath": format!("{}/{id}", self.group.path)});
        write(
            &format!("{TASKS}/{id}/config.json"),
            json!({"annotations": annotations, "linux": linux}),
        );
        id
    }

    fn run(&self, name: &str) -> Container {
        Container::start(&self.group, self.create(name))
    }
}

struct Container {
    puppet: Process,
    group: Group,
    id: String,
}

impl Container {
    fn start(parent: &Group, id: String) -> Self {
        let group = parent.child(&id);
        Self { puppet: group.puppet(), group, id }
    }

    fn pid(&self) -> i64 {
        self.puppet.pid()
    }
}

fn names(task: &Row) -> Value {
    ["container_id", "container", "image", "namespace", "pod"].map(|key| task[key].clone()).into()
}

fn last_names(trace: &Trace, pid: i64) -> Value {
    names(trace.thread(pid).last().expect("it is in the trace"))
}

pub fn has_lifecycle_gap(trace: &Trace) -> bool {
    trace.rows("gaps").iter().any(|gap| gap["class"] == "lifecycle")
}

fn each_runtime_names_its_tasks_and_conmon_is_not_the_container() {
    let top = Group::describing();
    let [a, b, c, d, e] = [(); 5].map(|()| new_id());
    docker(&a, "web");
    podman(&b, "db");
    let labels = json!({
        "io.kubernetes.cri-o.Name": "k8s_app_web-1_prod_0f1e_0",
        "io.kubernetes.cri-o.ImageName": "shop:3",
        "io.kubernetes.container.name": "app",
        "io.kubernetes.pod.name": "web-1",
        "io.kubernetes.pod.namespace": "prod",
    });
    write(&format!("{STORAGE}/{c}/userdata/config.json"), json!({"annotations": labels}));
    write(&format!("{TASKS}/{d}/config.json"), json!({"annotations": {"nerdctl/name": "cache"}}));
    let nothing = json!([null, null, null, null, null]);
    let cases = [
        (a.clone(), json!([a, "web", "nginx:1", null, null])),
        (format!("docker-{a}.scope"), json!([a, "web", "nginx:1", null, null])),
        (format!("libpod-{b}.scope"), json!([b, "db", "db:2", null, null])),
        (format!("libpod-conmon-{b}.scope"), nothing.clone()),
        (format!("crio-{c}"), json!([c, "app", "shop:3", "prod", "web-1"])),
        (format!("crio-conmon-{c}"), nothing),
        (format!("nerdctl-{d}.scope"), json!([d, "cache", null, null, null])),
        (format!("cri-containerd-{e}.scope"), json!([e, e[..12], null, null, null])),
    ];
    let groups = cases.each_ref().map(|(name, _)| top.child(name));
    let nested = groups.each_ref().map(|group| group.child("container"));
    let early = groups.each_ref().map(|group| (!in_guest()).then(|| group.puppet()));
    let recorder = start(&format!("--cgroup {}", top.dir()));
    let late = nested.each_ref().map(Group::puppet);
    let trace = recorder.stop();
    for ((early, late), (name, expected)) in early.iter().zip(&late).zip(cases) {
        for puppet in early.iter().chain([late]) {
            assert_eq!(last_names(&trace, puppet.pid()), expected, "{name}");
        }
    }
}

fn two_pods_with_an_app_each_are_kept_apart() {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let pods = ["web-0", "web-1"].map(|name| Pod::new(&kubepods, name));
    let apps = pods.each_ref().map(|pod| pod.run("app"));
    let listed = run(&mut staged("list containers --format json")).exited(0).stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    for (pod, app) in pods.iter().zip(&apps) {
        let row = json!({
            "container_id": app.id, "container": "app", "image": "shop:3", "pod": pod.name,
            "namespace": "prod", "runtime": "containerd", "cgroup": app.group.path,
        });
        assert!(listed.contains(&row), "{listed:?}");
    }
    let trace = start("--container prod/web-1/app").stop();
    assert_eq!(trace.traced_pids(), [apps[1].pid()].into());
    assert_eq!(
        last_names(&trace, apps[1].pid()),
        json!([apps[1].id, "app", "shop:3", "prod", "web-1"])
    );
}

fn with_only_cgroup_v1_mounted_the_answers_are_the_same() {
    let (top, id) = (Group::new(Version::V1), new_id());
    docker(&id, "web");
    let group = top.child(&id);
    let (puppet, _outsider) = (group.puppet(), top.puppet());
    let script = r#"umount -a -t cgroup2; ! grep cgroup2 /proc/mounts && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(tracer_path());
    command.args(["record", "-o", "trace", "--container", "web"]).env("TRACER_HOST_ROOT", "host");
    let trace = Recorder::spawn(&mut command).stop();
    assert_eq!(trace.traced_pids(), [puppet.pid()].into());
    assert_eq!(last_names(&trace, puppet.pid()), json!([id, "web", "nginx:1", null, null]));
}

fn unknown_and_ambiguous_names_are_refused() {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let pods = ["web-0", "web-1"].map(|name| Pod::new(&kubepods, name));
    let apps = pods.each_ref().map(|pod| pod.run("app"));
    let refused =
        |scope: &str, code| run(&mut staged(&format!("record -o trace {scope}"))).exited(code);
    refused("--container app", 1).says(&["prod/web-0/app", "prod/web-1/app", &apps[0].id[..12]]);
    refused("--container apq", 1).says(&["no container apq", "prod/web-0/app", "list containers"]);
    refused("--pod test/web-0", 1).says(&["no pod test/web-0", "prod/web-0"]);
    refused("--pod web-0", 2).says(&["NAMESPACE/NAME"]);
    refused("--container=", 2);
    assert!(!fs::exists("trace").unwrap());
}

fn a_pod_and_a_container_add_up_and_take_in_later_containers() {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let [wanted, other] = ["web-0", "web-1"].map(|name| Pod::new(&kubepods, name));
    let (app, proxy, _outsider) = (wanted.run("app"), other.run("proxy"), other.run("app"));
    let recorder = start(&format!("--pod prod/web-0 --container {}", &proxy.id[..12]));
    let (sidecar, _later_outsider) = (wanted.run("sidecar"), other.run("sidecar"));
    let trace = recorder.stop();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [app.pid(), proxy.pid(), sidecar.pid()].into());
    assert_eq!(last_names(&trace, sidecar.pid())[1], "sidecar");
}

fn a_successor_with_a_new_id_is_followed() {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let [pod, other] = ["web-0", "web-1"].map(|name| Pod::new(&kubepods, name));
    let first = pod.run("app");
    let first_pid = first.pid();
    let mut recorder = start("--container app");
    drop(first);
    let id = pod.create("app");
    // A runtime takes longer than this from the bundle to the cgroup.
    recorder.catch_up();
    let (mut second, _outsiders) =
        (Container::start(&pod.group, id), [other.run("app"), pod.run("proxy")]);
    let child = second.puppet.ask("fork 1")["result"];
    wait_until("it is traced", || !Trace::open("trace").thread(second.pid()).is_empty());
    let trace = recorder.stop();
    let mut traced = trace.traced_pids();
    assert!(traced.remove(&child) || has_lifecycle_gap(&trace));
    assert_eq!(traced, [first_pid, second.pid()].into());
    assert_eq!(last_names(&trace, second.pid())[0], second.id);
}

fn a_successor_that_is_found_late_leaves_a_gap() {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let (pod, again) = (Pod::new(&kubepods, "web-0"), Pod::new(&kubepods, "web-0"));
    let first = pod.run("app");
    let recorder = start("--pod prod/web-0");
    recorder.freeze();
    drop(first);
    let mut second = again.run("app");
    let missed = second.puppet.ask("nap 1");
    recorder.signal(Signal::CONT);
    let traced =
        || Trace::open("trace").thread(second.pid()).iter().any(|task| task["pod"] == "web-0");
    wait_until("it is traced", traced);
    let gaps = recorder.stop().rows("gaps");
    let covers = |gap: &Row| gap.int("ts") <= missed["from"] && gap.end() >= missed["to"];
    assert!(gaps.iter().any(|gap| gap["class"] == "lifecycle" && covers(gap)), "{gaps:?}");
}

fn a_task_is_traced_just_while_it_is_inside() {
    let top = Group::describing();
    let ids = [new_id(), new_id()];
    docker(&ids[0], "web");
    docker(&ids[1], "other");
    let [inside, outside] = ids.map(|id| Container::start(&top, id));
    let mut visitor = outside.group.puppet();
    let recorder = start("--container web");
    let naps = [&outside, &inside, &outside].map(|container| {
        procfs::wait_asleep(visitor.pid());
        container.group.take(&visitor);
        visitor.ask("nap 3 5000")
    });
    let trace = recorder.stop();
    let rows = [trace.of("runs", visitor.pid()), trace.of("waits", visitor.pid())].concat();
    assert!(rows.iter().all(|row| trace.task(row, "task_id")["container"] == "web"));
    let covered = naps.each_ref().map(|nap| {
        let clipped =
            |row: &Row| (row.end().min(nap["to"]) - row.int("ts").max(nap["from"])).max(0);
        rows.iter().map(clipped).sum::<i64>()
    });
    assert_eq!(covered, [0, naps[1]["to"] - naps[1]["from"], 0]);
    assert_eq!(last_names(&trace, visitor.pid())[1], "other");
}

fn a_name_that_comes_late_is_still_taken() {
    let (top, id) = (Group::describing(), new_id());
    let group = top.child(&id);
    let puppet = group.puppet();
    docker(&new_id(), "other");
    let mut recorder = start(&format!("-p {}", puppet.pid()));
    recorder.catch_up();
    docker(&id, "web");
    let is_named = || run(&mut tracer("report trace --container web")).code == Some(0);
    wait_until("the container has its name", is_named);
    assert_eq!(last_names(&recorder.stop(), puppet.pid())[1], "web");
}

fn a_hung_runtime_costs_only_its_names() {
    let top = Group::describing();
    let (hung, healthy) = (new_id(), new_id());
    podman(&healthy, "db");
    // Nobody answers on this FUSE connection, which is where Docker's files are.
    let Ok(connection) = File::options().read(true).write(true).open("/dev/fuse") else {
        skip("this kernel has no FUSE");
    };
    fcntl_setfd(&connection, FdFlags::empty()).unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", connection.as_raw_fd());
    let _mount = Mount::new(&format!("-i -t fuse -o {options} hung"));
    fcntl_setfd(&connection, FdFlags::CLOEXEC).unwrap();
    write("etc/docker/daemon.json", json!({"data-root": "/disk"}));
    for entry in ["etc", "var"] {
        fs::rename(format!("host/{entry}"), entry).unwrap();
    }
    let groups = [top.child(&hung), top.child(&format!("libpod-{healthy}"))];
    let mut puppets = groups.each_ref().map(Group::puppet);
    let scope = format!("--container {} --container db", &hung[..12]);
    let mut command = tracer(&format!("record -o trace --file-timeout 2s {scope}"));
    let recorder = Recorder::spawn(command.env("TRACER_HOST_ROOT", "."));
    let nap = puppets[0].ask("nap 5 1000");
    let trace = recorder.stop();
    trace.assert_whole();
    assert_eq!(last_names(&trace, puppets[0].pid()), json!([hung, hung[..12], null, null, null]));
    assert_eq!(last_names(&trace, puppets[1].pid())[1], "db");
    assert!(
        trace.of("waits", puppets[0].pid()).iter().filter(|wait| wait.during(&nap)).count() >= 5
    );
}

/// This runs crun as Podman does, with the cgroupfs driver.
fn crun_containers_are_followed_from_their_first_exec() {
    need_guest();
    let (top, id) = (Group::new(Version::V2), new_id());
    podman(&id, "db");
    let bundle = format!("{STORAGE}/{id}/userdata");
    let rootfs = std::env::current_dir().unwrap().join("rootfs");
    ["app", "dev"].iter().for_each(|name| fs::create_dir_all(rootfs.join(name)).unwrap());
    fs::copy(workload("puppet"), rootfs.join("app/server")).unwrap();
    let library = |at| json!({"destination": at, "source": "/lib", "options": ["bind", "ro"]});
    let proc = json!({"destination": "/proc", "type": "proc", "source": "proc"});
    write(
        &format!("{bundle}/config.json"),
        json!({
            "ociVersion": "1.0.2",
            "root": {"path": rootfs},
            "process": {"args": ["/app/server"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "mounts": [proc, library("/lib"), library("/lib64")],
            "linux": {
                "cgroupsPath": format!("{}/libpod-{id}", top.path),
                "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "cgroup"}],
            },
        }),
    );
    let crun = || {
        let arguments = ["--root", "crun", "run", "--bundle", &format!("host/{bundle}"), &id];
        let mut container = Process::spawn(Command::new("crun").args(arguments));
        assert_eq!(container.facts()["pid"], 1);
        container
    };
    let first = crun();
    let mut recorder = start("--container db --probe /app/server:triple");
    let mut work = |mut container: Process| {
        container.ask("spin 300");
        // Under emulation the recorder can be seconds behind. It must see the binary before that is
        // deleted, and probe a new process before its calls.
        recorder.catch_up();
        container.ask("call 5");
        container.close_input();
        container.finish().exited(0);
    };
    work(first);
    work(crun());
    fs::remove_dir_all(rootfs).unwrap();
    let trace = recorder.stop();
    assert!(!has_lifecycle_gap(&trace));
    let execs = trace.rows("execs");
    assert!(execs.len() == 1 && execs[0]["filename"] == "/app/server", "{execs:?}");
    let task = trace.task(&execs[0], "task_id");
    assert!(
        names(task) == json!([id, "db", "db:2", null, null]) && task["ns_pid"] == 1,
        "{task:?}"
    );
    assert_eq!(trace.rows("calls").len(), 10);
    let stacks = trace.stacks(&trace.of("samples", task.int("tid")));
    assert!(stacks.iter().flatten().any(|function| function == "spin_middle"), "{stacks:?}");
}

/// The recorder runs in a cgroup namespace, from which the host's hierarchy is above the root.
fn the_recorder_runs_under_crun_as_in_the_daemon_set() {
    need_guest();
    let top = Group::new(Version::V2);
    let kubepods = top.child("kubepods");
    let pod = Pod::new(&kubepods, "web-0");
    let mut app = pod.run("app");
    let example = include_str!("../../../deploy/daemonset.yaml");
    let added = example.split_once("add: [").unwrap().1.split_once(']').unwrap().0;
    let held: Vec<_> = added.split(", ").map(|name| format!("CAP_{name}")).collect();
    let here = std::env::current_dir().unwrap();
    let bind = |at: &str, from: Value| json!({"destination": at, "source": from, "options": ["bind", "ro"]});
    fs::create_dir_all("rootfs/dev").unwrap();
    let line = "/tracer record -o /traces/trace --file-timeout 60s --pod prod/web-0";
    write(
        "recorder/config.json",
        json!({
            "ociVersion": "1.0.2",
            "root": {"path": here.join("rootfs"), "readonly": true},
            "process": {
                "args": line.split(' ').collect::<Vec<_>>(),
                "env": ["TRACER_HOST_ROOT=/host"],
                "cwd": "/",
                "user": {"uid": 0, "gid": 0},
                "capabilities": {"bounding": held, "effective": held, "permitted": held},
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
                {"destination": "/traces", "source": here, "options": ["bind"]},
                bind("/sys/fs/cgroup", "/sys/fs/cgroup".into()),
                bind("/host", json!(here.join("host"))),
                bind("/tracer", tracer_path().into()),
                bind("/lib", "/lib".into()),
                bind("/lib64", "/lib".into()),
            ],
            "linux": {
                "cgroupsPath": format!("{}/recorder", top.path),
                "namespaces": [{"type": "mount"}, {"type": "cgroup"}, {"type": "network"}],
            },
        }),
    );
    let arguments = "--root crun run --bundle host/recorder recorder".split(' ');
    let recorder = Recorder::spawn(Command::new("crun").args(arguments));
    app.puppet.ask("nap 3 1000");
    let trace = recorder.stop();
    assert_eq!(trace.traced_pids(), [app.pid()].into());
    assert_eq!(last_names(&trace, app.pid()), json!([app.id, "app", "shop:3", "prod", "web-0"]));
    assert_eq!(trace.thread(app.pid())[0]["exe"], workload("puppet"));
}
