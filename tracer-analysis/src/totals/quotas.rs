//! Describes the CPU quotas that were reached: whose they are, and how many CPUs they allow.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Selection, Task};
use tracer_format::schema::{Name, Nanos, Throttle};
use tracer_format::store::Trace;

/// The cgroups that were throttled in some time range, each with its lowest and highest limit in
/// that range.
#[derive(Default)]
pub struct QuotaLimits(FxHashMap<Name, Option<Cpus>>);

/// The lowest and the highest limit, in thousandths of a CPU as in Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpus {
    min: i64,
    max: i64,
}

/// A quota displays as `web (0.5 CPUs)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub cgroup: Name,
    /// The container or pod that the cgroup belongs to, or else the cgroup's path.
    pub owner: Name,
    pub cpus: Option<Cpus>,
}

impl QuotaLimits {
    pub fn read(trace: &Trace, time: Range<Nanos>) -> Result<Self> {
        let mut this = Self::default();
        for throttle in trace.rows::<Throttle>(Some(time.clone())) {
            let Throttle { ts, dur, cgroup, quota_dur, period_dur, .. } = throttle?;
            let is_inside = ts < time.end && ts.saturating_add(dur) > time.start;
            let Some(cgroup) = cgroup.filter(|_| is_inside) else { continue };
            let known = this.0.entry(cgroup).or_default();
            if let (Some(quota @ 1..), Some(period @ 1..)) = (quota_dur, period_dur) {
                let now = (1000.0 * quota as f64 / period as f64).round() as i64;
                let so_far = known.get_or_insert(Cpus { min: now, max: now });
                *so_far = Cpus { min: so_far.min.min(now), max: so_far.max.max(now) };
            }
        }
        Ok(this)
    }

    /// Returns the quotas that were reached by the task's cgroup and its ancestors, innermost
    /// first.
    pub fn above(&self, task: &Task) -> impl Iterator<Item = Quota> {
        let own = task.cgroup.as_deref().filter(|&path| path != "/");
        let paths = std::iter::successors(own, |path| Some(path.rsplit_once('/')?.0));
        // The root of a cgroup namespace can have a quota.
        let found = paths.chain(["/"]).filter_map(|path| self.0.get_key_value(path));
        found.map(|(cgroup, &cpus)| {
            let owner = owner(task, cgroup).unwrap_or_else(|| cgroup.clone());
            Quota { cgroup: cgroup.clone(), owner, cpus }
        })
    }

    /// Returns the quotas that each group of chosen tasks reached in the window. `group` maps a
    /// task's position to its group.
    pub fn by_group(
        Selection { trace, window, tasks, .. }: &Selection,
        group: impl Fn(usize) -> usize,
    ) -> Result<FxHashMap<usize, Vec<Quota>>> {
        let this = Self::read(trace, window.bounds.clone())?;
        let (mut groups, mut seen) = (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
        for (position, task) in tasks.all().iter().enumerate().filter(|(_, task)| task.chosen) {
            let group = group(position);
            for quota in this.above(task).filter(|it| seen.insert((group, it.cgroup.clone()))) {
                groups.entry(group).or_default().push(quota);
            }
        }
        Ok(groups)
    }

    /// Returns the quota that throttled the task, if only one can have done so.
    pub fn only_quota(&self, task: &Task) -> Option<Quota> {
        let mut above = self.above(task);
        let first = above.next()?;
        above.next().is_none().then_some(first)
    }
}

impl Quota {
    /// Lists the quotas, as `0.5 CPUs` if `own` is the owner and otherwise as `pod prod/web-0: 2
    /// CPUs`.
    pub fn list(quotas: &[Self], own: Option<&Name>) -> Option<String> {
        const MAX_LISTED: usize = 3;
        let words = quotas.iter().take(MAX_LISTED).filter_map(|Self { owner, cpus, .. }| {
            match (Some(owner) == own, cpus) {
                (true, cpus) => cpus.map(|cpus| cpus.to_string()),
                (false, Some(cpus)) => Some(format!("{owner}: {cpus}")),
                (false, None) => Some(owner.to_string()),
            }
        });
        let more = (quotas.len() > MAX_LISTED).then(|| "…".into());
        Some(Vec::from_iter(words.chain(more)).join("; ")).filter(|text| !text.is_empty())
    }
}

/// Returns `None` for a cgroup above the pod, which may hold other containers too and so is named
/// by its path.
pub(crate) fn owner(task: &Task, path: &str) -> Option<Name> {
    let container = task.container.as_ref()?;
    let cgroup = task.cgroup.as_ref()?;
    let id_at = container.ids.iter().find_map(|id| cgroup.rfind(&**id));
    // A redacted path holds no id.
    let own_end = id_at.and_then(|at| Some(at + cgroup[at..].find('/')?)).unwrap_or(cgroup.len());
    if let Some(below) = path.strip_prefix(&cgroup[..own_end]) {
        return Some(format!("{}{below}", container.label).into());
    }
    let is_pod = tracer_format::pods::pod_cgroup(&cgroup[..own_end]) == Some(path);
    container.pod.as_ref().filter(|_| is_pod).map(|pod| format!("pod {}", pod.label).into())
}

impl fmt::Display for Cpus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [min, max] = [self.min, self.max].map(|it| it as f64 / 1000.0);
        match (self.min, self.max) {
            (1000, 1000) => write!(out, "1 CPU"),
            (one, other) if one == other => write!(out, "{min} CPUs"),
            _ => write!(out, "{min} to {max} CPUs"),
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.owner)?;
        self.cpus.map_or(Ok(()), |cpus| write!(out, " ({cpus})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Filter, Tasks, Window};
    use tracer_format::fixtures::{Stored, contained, task, throttle};
    use tracer_format::schema::{self, Rows};

    const POD: &str = "/kubepods/pod0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";

    fn described(throttles: Vec<Throttle>, time: Range<Nanos>) -> Vec<String> {
        let app = contained(task(1, 1, "java"), "aa11", "app", Some("prod/web-0"));
        let app = schema::Task { cgroup: Some(format!("{POD}/aa11/jobs").into()), ..app };
        let rows = Rows { tasks: vec![app], throttles, ..Rows::default() };
        let stored = Stored::new(rows, 1000, serde_json::json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        let tasks = Tasks::read(&trace, &window, &Filter::default()).unwrap();
        let limits = QuotaLimits::read(&trace, time).unwrap();
        limits.above(&tasks.all()[0]).map(|quota| quota.to_string()).collect()
    }

    #[test]
    fn a_quota_is_named_after_a_container_or_pod_only_if_it_is_theirs_alone() {
        let paths = ["/aa11/jobs", "/aa11", "", "/bb22"].map(|below| format!("{POD}{below}"));
        let paths = paths.iter().map(String::as_str).chain(["/kubepods"]);
        assert_eq!(
            described(paths.map(|path| throttle(path, 0, 0, 10)).collect(), 0..1000),
            ["prod/web-0/app/jobs", "prod/web-0/app", "pod prod/web-0", "/kubepods"]
                .map(|owner| format!("{owner} (0.5 CPUs)"))
        );
    }

    #[test]
    fn a_limit_is_that_of_the_time_asked_about() {
        let with = |ts, quota_dur| Throttle { quota_dur, ..throttle("/kubepods", 0, ts, 10) };
        let rows =
            || vec![with(0, Some(25_000_000)), with(100, Some(100_000_000)), with(200, None)];
        assert_eq!(described(rows(), 0..50), ["/kubepods (0.25 CPUs)"]);
        assert_eq!(described(rows(), 50..150), ["/kubepods (1 CPU)"]);
        assert_eq!(described(rows(), 0..150), ["/kubepods (0.25 to 1 CPUs)"]);
        assert_eq!(described(rows(), 150..250), ["/kubepods"]);
        assert_eq!(described(rows(), 250..300), [""; 0]);
    }
}
