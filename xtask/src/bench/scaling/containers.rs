//! Containers without a runtime: cgroups of our own, and the files that three runtimes would write.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

const CONTAINERD: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io";
const PODMAN: &str = "var/lib/containers/storage/overlay-containers/containers.json";

/// The cgroups are removed when this is dropped, so it must outlive their processes.
pub struct Containers {
    pub parent: PathBuf,
    groups: Vec<PathBuf>,
}

impl Containers {
    /// `host` stands for the root directory. The workload knows the groups' names.
    pub fn stage(count: u32, host: &Path) -> Result<Self> {
        let parent = TempDir::with_prefix_in("tracer-bench-", own_group()?)?.keep();
        let (mut this, mut listed) = (Self { parent, groups: Vec::new() }, Vec::new());
        for number in 0..count {
            let (id, name) = (format!("{number:064x}"), format!("app-{number}"));
            match number % 3 {
                0 => {
                    let state = json!({"Name": name, "Config": {"Image": "app:1"}});
                    write(host, &format!("var/lib/docker/containers/{id}/config.v2.json"), state)?;
                }
                1 => {
                    let annotations = json!({
                        "io.kubernetes.cri.container-name": "app",
                        "io.kubernetes.cri.sandbox-name": name,
                        "io.kubernetes.cri.sandbox-namespace": "bench",
                    });
                    let bundle = json!({"annotations": annotations});
                    write(host, &format!("{CONTAINERD}/{id}/config.json"), bundle)?;
                }
                _ => listed.push(json!({"id": id, "names": [name]})),
            }
            let group = this.parent.join(if number % 3 == 2 { format!("libpod-{id}") } else { id });
            fs::create_dir(&group).with_context(|| format!("cannot make {}", group.display()))?;
            this.groups.push(group);
        }
        write(host, PODMAN, listed.into())?;
        Ok(this)
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        for group in self.groups.iter().chain([&self.parent]) {
            if let Err(error) = fs::remove_dir(group) {
                eprintln!("cannot remove {}: {error}", group.display());
            }
        }
    }
}

fn write(host: &Path, path: &str, contents: Value) -> Result<()> {
    let path = host.join(path);
    fs::create_dir_all(path.parent().unwrap_or(host))?;
    Ok(fs::write(path, contents.to_string())?)
}

/// Returns our directory in the hierarchy of the CPU controller, whose paths a trace records.
fn own_group() -> Result<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let lines = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let has_cpu = |(controllers, _): &(&str, &str)| controllers.split(',').any(|it| it == "cpu");
    let found = lines.clone().find(has_cpu).or(lines.clone().find(|line| line.0.is_empty()));
    let (controllers, path) = found.context("no cgroup hierarchy has the CPU controller")?;
    Ok(format!("/sys/fs/cgroup/{controllers}{path}").into())
}
