//! Containers without a runtime: cgroups of our own, and the files that three runtimes would write.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

const CONTAINERD: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io";
const PODMAN: &str = "var/lib/containers/storage/overlay-containers/containers.json";

/// The runtime whose files and cgroup name a container imitates.
#[derive(Clone, Copy)]
enum Runtime {
    Docker,
    Containerd,
    Podman,
}

/// The containers take these runtimes in turn.
const RUNTIMES: [Runtime; 3] = [Runtime::Docker, Runtime::Containerd, Runtime::Podman];

/// The cgroups are removed when this is dropped, so it must outlive their processes.
pub struct Containers {
    /// The cgroup that holds the containers' cgroups.
    pub parent: PathBuf,
    cgroups: Vec<PathBuf>,
}

impl Containers {
    /// Makes `count` cgroups, and writes the runtimes' files under `fake_root` instead of `/`.
    ///
    /// `xtask/workloads/scaling.c` computes the same cgroup names to move its processes into them,
    /// so the ids, the `libpod-` prefix and the order of [`RUNTIMES`] must match that file.
    pub fn stage(count: u32, fake_root: &Path) -> Result<Self> {
        let parent = TempDir::with_prefix_in("tracer-bench-", own_cgroup()?)?.keep();
        let mut containers = Self { parent, cgroups: Vec::new() };
        let mut podman_entries = Vec::new();
        for (number, runtime) in (0..count).zip(RUNTIMES.into_iter().cycle()) {
            let (id, name) = (format!("{number:064x}"), format!("app-{number}"));
            match runtime {
                Runtime::Docker => {
                    let state = json!({"Name": name, "Config": {"Image": "app:1"}});
                    let path = format!("var/lib/docker/containers/{id}/config.v2.json");
                    write(fake_root, &path, state)?;
                }
                Runtime::Containerd => {
                    let annotations = json!({
                        "io.kubernetes.cri.container-name": "app",
                        "io.kubernetes.cri.sandbox-name": name,
                        "io.kubernetes.cri.sandbox-namespace": "bench",
                    });
                    let bundle = json!({"annotations": annotations});
                    write(fake_root, &format!("{CONTAINERD}/{id}/config.json"), bundle)?;
                }
                Runtime::Podman => podman_entries.push(json!({"id": id, "names": [name]})),
            }
            let cgroup = containers.parent.join(match runtime {
                Runtime::Docker | Runtime::Containerd => id,
                Runtime::Podman => format!("libpod-{id}"),
            });
            fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
            containers.cgroups.push(cgroup);
        }
        write(fake_root, PODMAN, podman_entries.into())?;
        Ok(containers)
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        for cgroup in self.cgroups.iter().chain([&self.parent]) {
            if let Err(error) = fs::remove_dir(cgroup) {
                eprintln!("cannot remove {}: {error}", cgroup.display());
            }
        }
    }
}

fn write(fake_root: &Path, path: &str, contents: Value) -> Result<()> {
    let path = fake_root.join(path);
    fs::create_dir_all(path.parent().unwrap_or(fake_root))?;
    Ok(fs::write(path, contents.to_string())?)
}

/// Returns our directory in the hierarchy of the CPU controller, whose paths a trace records.
fn own_cgroup() -> Result<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    // Each line is `number:controllers:path`.
    let lines = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let has_cpu = |(controllers, _): &(&str, &str)| controllers.split(',').any(|it| it == "cpu");
    // The line of cgroup v2 lists no controllers.
    let is_v2 = |(controllers, _): &(&str, &str)| controllers.is_empty();
    let found = lines.clone().find(has_cpu).or(lines.clone().find(is_v2));
    let (controllers, path) = found.context("no cgroup hierarchy has the CPU controller")?;
    Ok(format!("/sys/fs/cgroup/{controllers}{path}").into())
}
