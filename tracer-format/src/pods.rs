//! How Kubernetes pods are named, by users and in the paths of cgroups.

use std::fmt::{self, Display};
use std::str::FromStr;

/// A pod as a user names it: `NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct PodName {
    namespace: String,
    name: String,
}

impl FromStr for PodName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match *text.split('/').collect::<Vec<_>>() {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write it as NAMESPACE/NAME, as in default/web-0".into()),
        }
    }
}

impl Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Returns the cgroup of the Kubernetes pod that holds the container's cgroup `group`, if the
/// kubelet created one.
pub fn pod_cgroup(group: &str) -> Option<&str> {
    let (parent, _) = group.rsplit_once('/')?;
    let (above, name) = parent.rsplit_once('/')?;
    let uid = match name.strip_suffix(".slice") {
        Some(unit) => unit.rsplit_once("-pod")?.1,
        None => name.strip_prefix("pod")?,
    };
    let is_uid = uid.len() >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || "-_".contains(c));
    (is_uid && above.contains("kubepods")).then_some(parent)
}
