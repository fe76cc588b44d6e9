//! Tests against staged state files. Each layout is written as that runtime's source code writes
//! it.

use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const A: &str = "a1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2";
const B: &str = "b1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2c3d4e5f6a1b2";
const POD: &str = "/kubepods/burstable/pod0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";
const SLICE: &str = "kubepods-burstable-pod0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0.slice";
const TASKS: &str = "run/containerd/io.containerd.runtime.v2.task";
const STORAGE: &str = "var/lib/containers/storage/overlay-containers";
const USER: &str = "/user.slice/user-1000.slice/user@1000.service/user.slice";

struct Host {
    root: TempDir,
    containers: Containers,
}

impl Host {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let timeout = TimeoutPolicy::Fixed(Duration::from_secs(600));
        Self {
            containers: Containers::under(root.path().into(), root.path().join("proc"), timeout),
            root,
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, contents: impl ToString) {
        fs::write(self.path(path), contents.to_string()).unwrap();
    }

    fn docker(&self, root: &str, id: &str, name: &str, labels: Value) {
        let config = json!({"Image": "nginx:1", "Labels": labels});
        let state = json!({"ID": id, "Name": name, "Image": "sha256:00", "Config": config});
        self.write(&format!("{root}/containers/{id}/config.v2.json"), state);
    }

    /// Stages a daemon whose root is `proc/PID/root`. `pids` has its pid in each of its namespaces.
    fn dockerd(&self, pids: &str, uid: u32, arguments: &str, environment: &str) {
        let process = format!("proc/{}", pids.split(' ').next().unwrap());
        self.write(&format!("{process}/comm"), "dockerd\n");
        self.write(&format!("{process}/status"), format!("Uid:\t{uid}\t{uid}\nNSpid:\t{pids}\n"));
        self.write(
            &format!("{process}/cmdline"),
            format!("dockerd {arguments} ").replace(' ', "\0"),
        );
        self.write(&format!("{process}/environ"), environment.replace(' ', "\0"));
    }

    fn stored(&mut self) -> Vec<String> {
        self.containers.runtimes.stored().iter().map(Container::full_name).collect()
    }

    fn bundle(&self, directory: &str, group: &str, annotations: Value) {
        let bundle = json!({"annotations": annotations, "linux": {"cgroupsPath": group}});
        self.write(&format!("{directory}/config.json"), bundle);
    }

    fn podman(&self, list: &str, id: &str, name: &str) {
        let metadata = json!({"image-name": "quay.io/db:2", "name": name}).to_string();
        self.write(list, json!([{"id": id, "names": [name], "image": "00", "metadata": metadata}]));
    }

    /// Returns `NAME IMAGE NAMESPACE/POD`, with `-` for what is unknown.
    fn names(&mut self, cgroup: &str) -> Option<String> {
        let (found, _) = self.containers.of(&cgroup.into())?;
        let [image, namespace, pod] =
            [&found.image, &found.namespace, &found.pod].map(|name| name.as_deref().unwrap_or("-"));
        Some(format!("{} {image} {namespace}/{pod}", found.best_name()))
    }

    /// Asserts that the cgroup and those below it have these names, and that its path was
    /// predicted.
    #[track_caller]
    fn expect(&mut self, cgroup: &str, names: &str) {
        for below in ["/container/init.scope", ""] {
            assert_eq!(self.names(&format!("{cgroup}{below}")).as_deref(), Some(names));
        }
        let (found, end) = self.containers.of(&format!("{cgroup}/deeper").into()).unwrap();
        assert_eq!(end, cgroup.len());
        assert!(found.cgroups.iter().any(|group| group == cgroup), "{found:?}");
    }
}

fn in_pod_slice(name: &str) -> String {
    format!("/kubepods.slice/kubepods-burstable.slice/{SLICE}/{name}")
}

fn cri(pod: &str) -> Value {
    json!({
        "io.kubernetes.cri.container-type": "container",
        "io.kubernetes.cri.container-name": "app",
        "io.kubernetes.cri.image-name": "shop:3",
        "io.kubernetes.cri.sandbox-name": pod,
        "io.kubernetes.cri.sandbox-namespace": "prod",
    })
}

fn kubelet() -> Value {
    json!({
        "io.kubernetes.container.name": "app",
        "io.kubernetes.pod.name": "web-0",
        "io.kubernetes.pod.namespace": "prod",
    })
}

#[test]
fn docker_with_either_driver() {
    let mut host = Host::new();
    host.docker("var/lib/docker", A, "/web", Value::Null);
    host.expect(&format!("/docker/{A}"), "web nginx:1 -/-");
    host.expect(&format!("/system.slice/docker-{A}.scope"), "web nginx:1 -/-");
}

#[test]
fn stopped_containers_are_those_that_can_start_again() {
    let mut host = Host::new();
    host.docker("var/lib/docker/1000.1000", A, "/remapped", Value::Null);
    let of_crio = json!([{"id": B, "names": ["k8s_app"], "metadata": r#"{"pod-id": "1"}"#}]);
    host.write(&format!("{STORAGE}/volatile-containers.json"), of_crio);
    host.bundle(&format!("{STORAGE}/{B}/userdata"), POD, json!({}));
    let stored = host.containers.runtimes.stored();
    assert_eq!(Vec::from_iter(stored.iter().map(Container::best_name)), ["remapped".into()]);
}

#[test]
fn docker_under_a_kubelet_with_a_data_root_of_its_own() {
    let mut host = Host::new();
    host.write("etc/docker/daemon.json", json!({"data-root": "/data"}));
    host.docker("data", A, "/k8s_app_web-0_prod_0f1e_0", kubelet());
    host.write(&format!("data/containers/{A}/hostconfig.json"), json!({"CgroupParent": SLICE}));
    host.expect(&in_pod_slice(&format!("docker-{A}.scope")), "app nginx:1 prod/web-0");
}

#[test]
fn a_data_root_that_no_file_names_is_found_through_the_bundle() {
    let mut host = Host::new();
    host.docker("srv/1000.1000", A, "/web", json!({}));
    let mounts = json!([{"source": format!("/srv/1000.1000/containers/{A}/hostname")}]);
    host.write(&format!("{TASKS}/moby-1000.1000/{A}/config.json"), json!({"mounts": mounts}));
    host.expect(&format!("/docker/{A}"), "web nginx:1 -/-");
}

#[test]
fn a_running_daemon_says_where_its_data_root_is_and_outranks_a_stale_copy() {
    for (arguments, file, data_root) in [
        ("-H fd://", "etc/docker/daemon.json", "in-file"),
        ("--config-file=/opt/d.json", "opt/d.json", "in-file"),
        ("--data-root /old --data-root=/by-flag", "nowhere.json", "by-flag"),
        ("-g /by-flag", "nowhere.json", "by-flag"),
        ("", "nowhere.json", "var/lib/docker"),
    ] {
        let mut host = Host::new();
        host.dockerd("70", 0, &format!("--cgroup-parent /ours {arguments}"), "");
        host.write(&format!("proc/70/root/{file}"), json!({"data-root": "/in-file"}));
        host.docker(&format!("proc/70/root/{data_root}"), A, "/web", Value::Null);
        host.docker("var/lib/docker", A, "/stale", Value::Null);
        assert_eq!(host.stored(), ["web"], "{arguments}");
        host.expect(&format!("/ours/{A}"), "web nginx:1 -/-");
    }
}

#[test]
fn a_daemon_in_a_container_names_nothing_of_the_hosts() {
    let mut host = Host::new();
    host.dockerd("70 1", 0, "", "");
    host.docker("proc/70/root/var/lib/docker", A, "/web", Value::Null);
    assert_eq!(host.stored(), [""; 0]);
}

#[test]
fn the_snap_is_found_beside_another_installation_and_where_it_was_moved() {
    let mut host = Host::new();
    host.write("etc/docker/daemon.json", json!({"data-root": "/data"}));
    host.docker("var/snap/docker/common/var-lib-docker", A, "/web", Value::Null);
    host.expect(&format!("/system.slice/docker-{A}.scope"), "web nginx:1 -/-");
    host.write("var/snap/docker/2893/config/daemon.json", json!({"data-root": "/mnt/big"}));
    std::os::unix::fs::symlink("2893", host.path("var/snap/docker/current")).unwrap();
    host.docker("mnt/big", B, "/moved", Value::Null);
    assert_eq!(host.stored(), ["moved"]);
}

#[test]
fn a_rootless_data_root_that_was_moved_within_the_home_needs_no_daemon() {
    let mut host = Host::new();
    host.write("etc/passwd", "ann:x:1000:1000::/home/ann:/bin/sh\n");
    host.write("home/ann/.config/docker/daemon.json", json!({"data-root": "/home/ann/big"}));
    host.docker("home/ann/big", A, "/mine", Value::Null);
    host.expect(&format!("{USER}/docker-{A}.scope"), "mine nginx:1 -/-");
}

#[test]
fn a_rootless_daemon_leads_to_its_users_own_files_wherever_they_are() {
    let own = rustix::process::geteuid().as_raw();
    let uid = if own == 0 { 54_321 } else { own };
    for (environment, data_root) in
        [("HOME=/h", "h/.local/share/docker"), ("HOME=/h XDG_DATA_HOME=/scratch", "scratch/docker")]
    {
        let mut host = Host::new();
        let root = format!("proc/70/root/{data_root}");
        host.docker(&root, A, "/mine", Value::Null);
        let state = host.path(&format!("{root}/containers/{A}/config.v2.json"));
        std::os::unix::fs::chown(state, Some(uid), None).unwrap();
        host.dockerd("70", uid, "", environment);
        // Another user's daemon is pointed at the same files.
        host.dockerd("71", uid + 1, "", environment);
        std::os::unix::fs::symlink("../70/root", host.path("proc/71/root")).unwrap();
        assert_eq!(host.stored(), ["mine"]);
        let [own, others] = [uid, uid + 1]
            .map(|uid| format!("{}/docker-{A}.scope", USER.replace("1000", &uid.to_string())));
        host.expect(&own, "mine nginx:1 -/-");
        assert_eq!(host.names(&others).unwrap(), "a1b2c3d4e5f6 - -/-");
    }
}

#[test]
fn containerd_with_either_driver_keeps_two_apps_apart() {
    let mut host = Host::new();
    host.bundle(&format!("{TASKS}/k8s.io/{A}"), &format!("{POD}/{A}"), cri("web-0"));
    let of_k3s = format!("run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/{B}");
    host.bundle(&of_k3s, &format!("{SLICE}:cri-containerd:{B}"), cri("web-1"));
    host.expect(&format!("{POD}/{A}"), "app shop:3 prod/web-0");
    host.expect(&in_pod_slice(&format!("cri-containerd-{B}.scope")), "app shop:3 prod/web-1");
    let mixed = format!("/system.slice/containerd.service/{SLICE}:cri-containerd:{B}");
    assert_eq!(host.names(&mixed).unwrap(), "app shop:3 prod/web-1");
}

#[test]
fn containerd_sandboxes_nerdctl_and_ctr() {
    let mut host = Host::new();
    let sandbox = json!({
        "io.kubernetes.cri.container-type": "sandbox",
        "io.kubernetes.cri.sandbox-name": "web-0",
        "io.kubernetes.cri.sandbox-namespace": "prod",
    });
    host.bundle(&format!("{TASKS}/k8s.io/{A}"), &format!("{POD}/{A}"), sandbox);
    host.expect(&format!("{POD}/{A}"), "POD - prod/web-0");
    let group = format!("system.slice:nerdctl:{B}");
    host.bundle(&format!("{TASKS}/default/{B}"), &group, json!({"nerdctl/name": "cache"}));
    host.expect(&format!("/system.slice/nerdctl-{B}.scope"), "cache - -/-");
    host.bundle(&format!("{TASKS}/default/redis"), "/default/redis", Value::Null);
    host.expect("/default/redis", "redis - -/-");
    assert_eq!(host.names("/services/redis"), None);
}

#[test]
fn crio_with_either_driver_and_conmon_beside_it() {
    let mut host = Host::new();
    let mut labels = kubelet();
    labels["io.kubernetes.cri-o.Name"] = "k8s_app_web-0_prod_0f1e_0".into();
    labels["io.kubernetes.cri-o.ImageName"] = "shop:3".into();
    host.bundle(&format!("{STORAGE}/{A}/userdata"), &format!("{SLICE}:crio:{A}"), labels.clone());
    host.expect(&in_pod_slice(&format!("crio-{A}.scope")), "app shop:3 prod/web-0");
    assert_eq!(host.names(&in_pod_slice(&format!("crio-conmon-{A}.scope"))), None);

    host.write("etc/containers/storage.conf", "# runroot = \"/no\"\nrunroot = \"/fast\" # here");
    let (directory, group) =
        (format!("fast/vfs-containers/{B}/userdata"), format!("{POD}/crio-{B}"));
    host.bundle(&directory, &group, labels);
    host.expect(&group, "app shop:3 prod/web-0");
    assert_eq!(host.names(&format!("{POD}/crio-conmon-{B}")), None);
}

#[test]
fn podmans_list_is_read_again_when_it_changes() {
    let (mut host, list) = (Host::new(), format!("{STORAGE}/containers.json"));
    for (id, name) in [(A, "db"), (B, "newcomer")] {
        host.podman(&list, id, name);
        host.expect(&format!("/libpod_parent/libpod-{id}"), &format!("{name} quay.io/db:2 -/-"));
    }
}

#[test]
fn podman_with_either_driver_and_conmon_beside_it() {
    let mut host = Host::new();
    host.podman(&format!("{STORAGE}/containers.json"), A, "db");
    host.podman(&format!("{STORAGE}/volatile-containers.json"), B, "once");
    host.expect(&format!("/machine.slice/libpod-{A}.scope"), "db quay.io/db:2 -/-");
    host.expect(&format!("/libpod_parent/libpod-{B}"), "once quay.io/db:2 -/-");
    for inside in [
        format!("/system.slice/db.service/libpod-payload-{A}"),
        format!("/libpod_parent/{B}/libpod-{A}"),
    ] {
        assert_eq!(host.names(&inside).unwrap(), "db quay.io/db:2 -/-");
    }
    for container_peer in [
        format!("/machine.slice/libpod-conmon-{A}.scope"),
        format!("/machine.slice/machine-libpod_pod_{B}.slice"),
        format!("/libpod_parent/{B}/conmon"),
        "/libpod_parent/conmon".into(),
        "/system.slice/db.service/runtime".into(),
        format!("/system.slice/{A}.service"),
    ] {
        assert_eq!(host.names(&container_peer), None, "{container_peer}");
    }
}

#[test]
fn rootless_containers_are_named_from_their_owners_home_alone() {
    let mut host = Host::new();
    host.write("etc/passwd", "ann:x:1000:1000::/home/ann:/bin/sh\n");
    host.podman("home/ann/.local/share/containers/storage/vfs-containers/containers.json", A, "db");
    host.expect(&format!("{USER}/libpod-{A}.scope"), "db quay.io/db:2 -/-");
    host.docker("home/ann/.local/share/docker", A, "/mine", Value::Null);
    host.expect(&format!("{USER}/docker-{A}.scope"), "mine nginx:1 -/-");

    host.docker("var/lib/docker", B, "/roots", Value::Null);
    let link = host.path(&format!("home/ann/.local/share/docker/containers/{B}"));
    std::os::unix::fs::symlink(format!("../../../../../../var/lib/docker/containers/{B}"), link)
        .unwrap();
    assert_eq!(host.names(&format!("{USER}/docker-{B}.scope")).unwrap(), "b1b2c3d4e5f6 - -/-");
}

#[test]
fn of_nested_containers_the_outermost_known_one_counts() {
    let nested = format!("/docker/{A}/docker/{B}");
    assert_eq!(Host::new().names(&nested).unwrap(), "b1b2c3d4e5f6 - -/-");
    for (known, expected) in [(&[A, B][..], "/a"), (&[A], "/a"), (&[B], "/b")] {
        let mut host = Host::new();
        for id in known {
            host.docker("var/lib/docker", id, &format!("/{}", &id[..1]), Value::Null);
        }
        assert_eq!(host.names(&nested).unwrap(), format!("{} nginx:1 -/-", &expected[1..]));
    }
}

#[test]
fn a_name_outlives_the_containers_files() {
    let mut host = Host::new();
    host.docker("var/lib/docker", A, "/web", Value::Null);
    host.names(&format!("/docker/{A}/first"));
    fs::remove_dir_all(host.path("var/lib")).unwrap();
    host.expect(&format!("/docker/{A}"), "web nginx:1 -/-");
}

#[test]
fn a_fifo_a_huge_file_or_rubbish_costs_only_the_name() {
    let spoilers: [fn(&PathBuf); 4] = [
        |path| rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o600.into()).unwrap(),
        |path| fs::File::create(path).unwrap().set_len(1 << 40).unwrap(),
        |path| fs::write(path, "[".repeat(1 << 20)).unwrap(),
        |path| fs::write(path, r#"{"Name": "/web", "Conf"#).unwrap(),
    ];
    for spoil in spoilers {
        let mut host = Host::new();
        spoil(&host.path(&format!("var/lib/docker/containers/{A}/config.v2.json")));
        assert_eq!(host.names(&format!("/docker/{A}")).unwrap(), "a1b2c3d4e5f6 - -/-");
    }
}

#[test]
fn a_runtime_that_hangs_is_skipped_and_delays_no_other() {
    let host = Host::new();
    host.docker("var/lib/docker", A, "/web", Value::Null);
    host.podman(&format!("{STORAGE}/containers.json"), B, "db");
    let backlogged = Arc::new(std::sync::atomic::AtomicBool::new(true));
    let timeout = TimeoutPolicy::Adaptive(backlogged.clone());
    let mut runtimes = Runtimes::new(host.root.path().into(), host.path("proc"), timeout);
    let [docker, podman] =
        [Runtime::Docker, Runtime::Podman].map(|runtime| Store { runtime, user: None });
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    assert_eq!(runtimes.ask(docker, move |_, _| released.recv().ok()), None);
    backlogged.store(false, std::sync::atomic::Ordering::Relaxed);

    assert_eq!(runtimes.read(docker, A), None);
    let mut eventually = |store, id| {
        (0..600_000).find_map(|_| {
            std::thread::sleep(Duration::from_millis(1));
            runtimes.read(store, id)?.name
        })
    };
    assert_eq!(eventually(podman, B).as_deref(), Some("db"));
    drop(release);
    assert_eq!(eventually(docker, A).as_deref(), Some("web"));
}

#[test]
fn a_pods_group_is_the_kubelets() {
    assert_eq!(tracer_format::pods::pod_cgroup(&format!("{POD}/{A}")), Some(POD));
    let scope = in_pod_slice(&format!("crio-{A}.scope"));
    assert_eq!(
        tracer_format::pods::pod_cgroup(&scope),
        scope.rsplit_once('/').map(|(parent, _)| parent)
    );
    assert_eq!(tracer_format::pods::pod_cgroup(&format!("/kubepods/podman/{A}")), None);
    assert_eq!(tracer_format::pods::pod_cgroup(&format!("/k8s.io/{A}")), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn any_path_has_whole_names_for_candidates(
        path in "(/(docker-|crio-|é|user@1.service|a-b.slice|:|\\.\\.)?([ab]{64})?(\\.scope)?){0,5}",
    ) {
        for candidate in cgroup_names::candidates(&path) {
            prop_assert!(path[..candidate.end].contains(candidate.id));
            prop_assert!(matches!(path[candidate.end..].chars().next(), None | Some('/')));
        }
        let expanded = cgroup_names::expand(&path, None).unwrap_or_default();
        prop_assert!(!expanded.split('/').any(|name| name == ".."));
        tracer_format::pods::pod_cgroup(&path);
    }
}
