//! Turns `--container` and `--pod` into the cgroups of the scope, and keeps them up to date.
//!
//! [`SelectedContainers`] resolves the names before the recording starts. The `follower` thread
//! then predicts the cgroups of restarted containers, and `scope_cgroups` adds them to the kernel's
//! scope. Reading a runtime's files is left to `crate::containers`.

mod follower;
mod groups;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Options;
use crate::containers::{Choice, Container, Containers};
use crate::kernel::cgroups::{Cgroup, Tree};
use crate::kernel::{EventSource, Scope, proc};
use follower::Follower;
use groups::Groups;
use tracer_format::text::escape_controls;
use tracer_symbols::untrusted::TimeoutPolicy;

/// The timeout for each query of a runtime's state, unless `--file-timeout` sets another.
const PATIENCE: Duration = Duration::from_secs(5);

/// A container that has a cgroup.
pub struct Running {
    pub container: Arc<Container>,
    /// The path of the container's cgroup.
    pub path: String,
    pub cgroup: Cgroup,
}

/// Returns the containers that have a cgroup now.
pub fn running() -> Result<Vec<Running>> {
    Ok(find(&Tree::describing()?, &mut Containers::new(TimeoutPolicy::Always(PATIENCE))))
}

fn find(tree: &Tree, containers: &mut Containers) -> Vec<Running> {
    let mut found = Vec::new();
    tree.walk(|path| {
        let own = containers.of(&path.into()).filter(|(_, end)| *end == path.len());
        let (Some((container, _)), Some(cgroup)) = (own, tree.group(path)) else { return true };
        let may_hold_others = container.store.is_none();
        found.push(Running { container, path: path.into(), cgroup });
        may_hold_others
    });
    found
}

/// The containers and pods that the options name.
pub struct Chosen {
    tree: Tree,
    containers: Containers,
    choices: Vec<Choice>,
    /// The cgroups of the scope. Those of stopped containers do not exist yet.
    cgroups: Vec<Cgroup>,
    stopped: Vec<Container>,
    follower: Follower,
}

impl Chosen {
    /// Resolves the names in the options. Returns `None` if they name no container or pod.
    pub fn look_up(options: &Options) -> Result<Option<Self>> {
        if options.scope.containers.is_empty() && options.scope.pods.is_empty() {
            return Ok(None);
        }
        let tree = Tree::describing()?;
        let patience = TimeoutPolicy::Always(options.file_timeout.unwrap_or(PATIENCE));
        let mut containers = Containers::new(patience);
        let running = find(&tree, &mut containers);
        let among: Vec<_> = running.iter().map(|one| &*one.container).collect();
        let mut choices = Vec::new();
        for text in &options.scope.containers {
            choices.push(Choice::container(text, &among, || containers.runtimes.stored())?);
        }
        for pod in &options.scope.pods {
            choices.push(Choice::pod(pod, &among)?);
        }

        let (mut cgroups, mut stopped) = (Vec::new(), Vec::new());
        for choice in &choices {
            let covered: Vec<_> =
                running.iter().filter(|one| choice.covers(&one.container)).collect();
            let name = choice.first.full_name();
            let name = escape_controls(&name);
            if covered.is_empty() {
                if !options.probing.is_empty() {
                    bail!(
                        "container {name} is not running, so it has no files to probe; start it first"
                    );
                }
                cgroups.extend(choice.first.groups.iter().filter_map(|path| tree.group(path)));
                stopped.push(choice.first.clone());
            } else if !proc::sees_all_processes()
                && covered.iter().all(|one| one.cgroup.members().is_empty())
            {
                bail!(
                    "container {name} has no process in the recorder's PID namespace; record on \
                     the host, or from a container with --pid=host (in Kubernetes, hostPID: true)"
                );
            }
            cgroups.extend(covered.iter().filter_map(|one| tree.group(choice.group(&one.path))));
        }
        let follower = Follower::new(&mut containers, &choices, &running, &stopped);
        Ok(Some(Self { tree, containers, choices, cgroups, stopped, follower }))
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
        let Self { tree, containers, choices, follower, .. } = self;
        let log = event_source.log_cgroups(&tree.hierarchy)?;
        follower.start(Groups::new(tree, choices, log), containers).context("cannot start a thread")
    }
}
