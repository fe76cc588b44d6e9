//! Resolves what a user typed after `--container` or `--pod`, and decides which containers match
//! it, now and after they restart.

use anyhow::{Result, bail};
use tracer_format::pods::{PodName, pod_cgroup};
use tracer_format::text::escape_controls;

use super::cgroup_names;
use super::container::Container;

/// What another container must share with the first one to match.
#[derive(Clone, Copy, Debug, PartialEq)]
enum MatchBy {
    Id,
    /// The container's name, and its pod if it has one.
    Name,
    Pod,
}

/// Selects one container, and the others that count as the same.
#[derive(Debug)]
pub struct ContainerSelector {
    pub first: Container,
    by: MatchBy,
}

impl ContainerSelector {
    /// Finds a container as `docker` does: by the whole id, else by name, else by a prefix of an
    /// id. `stopped` is called only if no running container has that id or name.
    pub fn container(
        text: &str,
        running: &[&Container],
        stopped: impl FnOnce() -> Vec<Container>,
    ) -> Result<Self> {
        let named = |container: &Container| {
            container.name.as_deref() == Some(text) || container.full_name() == text
        };
        let exactly = |among: &[&Container]| {
            let by_id = Self::only(text, among, MatchBy::Id, |container| *container.id == *text)?;
            by_id.map_or_else(|| Self::only(text, among, MatchBy::Name, named), |one| Ok(Some(one)))
        };
        if let Some(selector) = exactly(running)? {
            return Ok(selector);
        }
        let stopped = stopped();
        let all: Vec<_> = running.iter().copied().chain(&stopped).collect();
        let begins = |container: &Container| {
            cgroup_names::is_id(&container.id) && container.id.starts_with(text)
        };
        let found = exactly(&all)
            .transpose()
            .or_else(|| Self::only(text, &all, MatchBy::Id, begins).transpose());
        found.unwrap_or_else(|| {
            let names = all.iter().map(|container| container.full_name());
            Err(unknown("container", text, names, running))
        })
    }

    pub fn pod(wanted: &PodName, running: &[&Container]) -> Result<Self> {
        let text = wanted.to_string();
        let inside = |container: &Container| container.pod_name().as_ref() == Some(&text);
        Self::only(&text, running, MatchBy::Pod, inside)?.ok_or_else(|| {
            unknown("pod", &text, running.iter().filter_map(|one| one.pod_name()), running)
        })
    }

    /// Returns a selector for the containers that `fits` accepts, or an error if they are not all
    /// the same one.
    fn only(
        text: &str,
        among: &[&Container],
        by: MatchBy,
        fits: impl Fn(&Container) -> bool,
    ) -> Result<Option<Self>> {
        let fitting: Vec<_> = among.iter().copied().filter(|one| fits(one)).collect();
        let Some(&first) = fitting.first() else { return Ok(None) };
        let by = match by {
            // The kubelet restarts a container by creating another with a new id.
            MatchBy::Id if first.pod.is_some() && first.name.is_some() => MatchBy::Name,
            MatchBy::Name if first.name.is_none() => MatchBy::Id,
            by => by,
        };
        let selector = Self { first: first.clone(), by };
        if fitting.iter().any(|other| !selector.matches(other)) {
            let listed = fitting
                .iter()
                .take(8)
                .map(|one| format!("{} ({})", one.full_name(), one.short_id()));
            bail!(
                "{} could be any of {} containers: {}; choose one with --container ID, or in a pod \
                 with --container NAMESPACE/POD/NAME",
                escape_controls(text),
                fitting.len(),
                escape_controls(&listed.collect::<Vec<_>>().join(", ")),
            );
        }
        Ok(Some(selector))
    }

    pub fn matches(&self, other: &Container) -> bool {
        let first = &self.first;
        let same_pod = (first.store, &first.namespace, &first.pod)
            == (other.store, &other.namespace, &other.pod);
        first.id == other.id
            || match self.by {
                MatchBy::Id => false,
                MatchBy::Name => same_pod && first.name == other.name,
                MatchBy::Pod => same_pod,
            }
    }

    /// Returns whether a container with another id can come to match.
    pub fn has_successors(&self) -> bool {
        self.by != MatchBy::Id
    }

    /// Returns the cgroup to record for a matching container whose own cgroup is `own`.
    pub fn cgroup_to_record<'a>(&self, own: &'a str) -> &'a str {
        if self.by == MatchBy::Pod { pod_cgroup(own).unwrap_or(own) } else { own }
    }
}

/// Returns the error for a name that matches nothing, with similar names or a likely cause.
fn unknown(
    kind: &str,
    text: &str,
    names: impl Iterator<Item = String>,
    running: &[&Container],
) -> anyhow::Error {
    let last = |name: &str| name.rsplit('/').next().unwrap_or(name).to_owned();
    let mut near: Vec<_> = names
        .filter(|name| {
            name.contains(text)
                || strsim::osa_distance(&last(name), &last(text)) <= text.len().min(8) / 3
        })
        .collect();
    near.sort_unstable();
    near.dedup();
    near.truncate(5);
    let hint = match running.iter().filter(|container| container.store.is_none()).count() {
        _ if !near.is_empty() => format!(" (similar: {})", escape_controls(&near.join(", "))),
        0 if running.is_empty() => {
            " (none is running; in a container, mount the host's /sys/fs/cgroup)".into()
        }
        0 => String::new(),
        nameless => format!(
            " (the names of {nameless} could not be read; in a container, mount the runtime's state)"
        ),
    };
    anyhow::anyhow!(
        "there is no {kind} {} on this host{hint}; `tracer list containers` shows those that run",
        escape_controls(text)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::containers::{Runtime, Store};

    fn container(id: &str, name: &str, pod: Option<&str>) -> Container {
        Container {
            id: format!("{id:0<64}").into(),
            name: Some(name.into()),
            pod: pod.map(Into::into),
            namespace: pod.map(|_| "prod".into()),
            store: Some(Store { runtime: Runtime::Docker, user: None }),
            ..Container::default()
        }
    }

    #[test]
    fn a_name_wins_over_the_beginning_of_an_id_even_if_it_is_stopped() {
        let (web, db) = (container("db1", "web", None), container("e", "db", None));
        let chosen =
            |text| ContainerSelector::container(text, &[&web], || vec![db.clone()]).unwrap().first;
        assert_eq!((chosen("db"), chosen("db1")), (db.clone(), web.clone()));
    }

    #[test]
    fn the_beginning_of_two_ids_is_ambiguous() {
        let running = [&container("ab", "web", None), &container("ac", "db", None)];
        let error = ContainerSelector::container("a", &running, Vec::new).unwrap_err().to_string();
        assert!(error.contains("web (ab0000000000), db (ac0000000000)"), "{error}");
    }

    #[test]
    fn an_id_has_successors_only_in_a_pod() {
        for pod in [None, Some("web-0")] {
            let (old, new) = (container("b", "app", pod), container("c", "app", pod));
            let choose = |text| ContainerSelector::container(text, &[&old], Vec::new).unwrap();
            assert!(choose("app").matches(&new));
            assert_eq!(choose("b").matches(&new), pod.is_some());
            assert!(!choose("app").matches(&container("d", "app", Some("web-1"))));
            let store = Some(Store { runtime: Runtime::Docker, user: Some(1000) });
            assert!(!choose("app").matches(&Container { store, ..new }));
        }
    }
}
