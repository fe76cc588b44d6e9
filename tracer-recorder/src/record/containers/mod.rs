//! Turns `--container` and `--pod` into the cgroups of the scope, and keeps them up to date.
//!
//! [`SelectedContainers`] resolves the names before the recording starts. The `follower` thread
//! then predicts the cgroups of restarted containers, and `scope_cgroups` adds them to the kernel's
//! scope. Reading a runtime's files is left to `crate::containers`.

mod follower;
mod running;
mod scope_cgroups;

use anyhow::{Context, Result, bail};
use tracer_format::text::escape_controls;
use tracer_symbols::untrusted::TimeoutPolicy;

use super::options::Options;
use crate::containers::{Container, ContainerSelector, Containers};
use crate::kernel::cgroups::{Cgroup, Tree};
use crate::kernel::{EventSource, Scope, proc};
use follower::Follower;
use running::{RUNTIME_TIMEOUT, find};
use scope_cgroups::ScopeCgroups;

pub use running::{Running, running_containers};

/// The containers and pods that the options name.
pub struct SelectedContainers {
    tree: Tree,
    containers: Containers,
    selectors: Vec<ContainerSelector>,
    /// The cgroups of the scope. Those of stopped containers do not exist yet.
    cgroups: Vec<Cgroup>,
    stopped: Vec<Container>,
    follower: Follower,
}

impl SelectedContainers {
    /// Resolves the names in the options. Returns `None` if they name no container or pod.
    pub fn look_up(options: &Options) -> Result<Option<Self>> {
        if options.scope.containers.is_empty() && options.scope.pods.is_empty() {
            return Ok(None);
        }
        let tree = Tree::describing()?;
        let timeout = TimeoutPolicy::Fixed(options.file_timeout.unwrap_or(RUNTIME_TIMEOUT));
        let mut containers = Containers::new(timeout);
        let running = find(&tree, &mut containers);
        let among: Vec<_> = running.iter().map(|one| &*one.container).collect();
        let mut selectors = Vec::new();
        for text in &options.scope.containers {
            selectors
                .push(ContainerSelector::container(text, &among, || containers.runtimes.stored())?);
        }
        for pod in &options.scope.pods {
            selectors.push(ContainerSelector::pod(pod, &among)?);
        }

        let mut cgroups = Vec::new();
        let mut stopped = Vec::new();
        for selector in &selectors {
            let matching: Vec<_> =
                running.iter().filter(|one| selector.matches(&one.container)).collect();
            let name = selector.first.full_name();
            let name = escape_controls(&name);
            if matching.is_empty() {
                if !options.probing.is_empty() {
                    bail!(
                        "container {name} is not running, so it has no files to probe; start it first"
                    );
                }
                cgroups.extend(selector.first.cgroups.iter().filter_map(|path| tree.group(path)));
                stopped.push(selector.first.clone());
            } else if !proc::sees_all_processes()
                && matching.iter().all(|one| one.cgroup.members().is_empty())
            {
                bail!(
                    "container {name} has no process in the recorder's PID namespace; record on \
                     the host, or from a container with --pid=host (in Kubernetes, hostPID: true)"
                );
            }
            cgroups.extend(
                matching.iter().filter_map(|one| tree.group(selector.cgroup_to_record(&one.path))),
            );
        }
        let follower = Follower::new(&mut containers, &selectors, &running, &stopped);
        Ok(Some(Self { tree, containers, selectors, cgroups, stopped, follower }))
    }

    pub fn add_to(&self, scope: &mut Scope) {
        scope.cgroups.extend(self.cgroups.iter().cloned());
        scope.grows_in = Some(self.tree.hierarchy.clone());
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.stopped.iter().map(|container| {
            let name = container.full_name();
            format!(
                "container {} is not running; it is recorded once it starts",
                escape_controls(&name)
            )
        })
    }

    /// Starts the thread that adds the containers' successors to the scope while the recording
    /// lasts.
    pub fn follow(self, event_source: &mut EventSource) -> Result<()> {
        let Self { tree, containers, selectors, follower, .. } = self;
        let log = event_source.log_cgroups(&tree.hierarchy)?;
        follower
            .start(ScopeCgroups::new(tree, selectors, log), containers)
            .context("cannot start a thread")
    }
}
