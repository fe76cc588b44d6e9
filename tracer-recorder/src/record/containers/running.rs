//! Finds the running containers by walking the cgroup tree.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tracer_symbols::untrusted::TimeoutPolicy;

use crate::containers::{Container, Containers};
use crate::kernel::cgroups::{Cgroup, Tree};

/// The timeout for each query of a runtime's state, unless `--file-timeout` sets another.
pub const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);

/// A container that has a cgroup.
pub struct Running {
    pub container: Arc<Container>,
    /// The path of the container's cgroup.
    pub path: String,
    pub cgroup: Cgroup,
}

/// Returns the containers that have a cgroup now.
pub fn running_containers() -> Result<Vec<Running>> {
    Ok(find(&Tree::describing()?, &mut Containers::new(TimeoutPolicy::Fixed(RUNTIME_TIMEOUT))))
}

pub fn find(tree: &Tree, containers: &mut Containers) -> Vec<Running> {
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
