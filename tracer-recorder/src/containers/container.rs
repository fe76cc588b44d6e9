//! What is known about one container.

use tracer_format::schema::Name;

use super::cgroup_names;
use super::store::Store;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub id: Name,
    pub name: Option<Name>,
    pub image: Option<Name>,
    pub pod: Option<Name>,
    pub namespace: Option<Name>,
    /// The store in which the container was found. Without one, only the id is known.
    pub store: Option<Store>,
    /// The paths that the container's cgroup is likely to have when it runs.
    pub cgroups: Vec<String>,
}

impl Container {
    /// Returns the name that the runtime gave, or else the short id.
    pub fn best_name(&self) -> Name {
        self.name.clone().unwrap_or_else(|| self.short_id().into())
    }

    /// Returns `NAMESPACE/POD`.
    pub fn pod_name(&self) -> Option<String> {
        Some(format!("{}/{}", self.namespace.as_ref()?, self.pod.as_ref()?))
    }

    /// Returns `NAMESPACE/POD/NAME`, or outside a pod the best name.
    pub fn full_name(&self) -> String {
        let name = self.best_name();
        self.pod_name().map_or_else(|| name.to_string(), |pod| format!("{pod}/{name}"))
    }

    pub fn short_id(&self) -> &str {
        if cgroup_names::is_id(&self.id) { &self.id[..12] } else { &self.id }
    }
}
