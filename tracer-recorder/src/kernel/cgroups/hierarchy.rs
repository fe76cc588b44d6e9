//! The cgroup hierarchies, and the cgroups that a thread belongs to in them.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hierarchy {
    Unified,
    /// A v1 hierarchy, identified by one of its controllers.
    Controller(String),
}

impl Hierarchy {
    /// Returns the kernel's number for the hierarchy, as in `/proc/PID/cgroup`. If that file does
    /// not list it, the result is `u32::MAX`, which matches no hierarchy.
    pub(in crate::kernel) fn number(&self) -> u32 {
        let Self::Controller(name) = self else { return 0 };
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut lines = own.lines().filter_map(|line| line.split_once(':'));
        let found =
            lines.find(|(_, rest)| rest.split(':').next().is_some_and(|list| has(list, name)));
        found.and_then(|(number, _)| number.parse().ok()).unwrap_or(u32::MAX)
    }
}

/// Returns the hierarchies that `tasks.cgroup` comes from, in order of preference. A v1 hierarchy
/// with the CPU controller comes first, because quotas are set there.
pub(in crate::kernel) fn describing_hierarchies() -> Vec<Hierarchy> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let v1_cpu = memberships(&own).any(|(controllers, _)| has(controllers, "cpu"));
    v1_cpu
        .then(|| Hierarchy::Controller("cpu".into()))
        .into_iter()
        .chain([Hierarchy::Unified])
        .collect()
}

/// Returns a thread's cgroup, chosen as the eBPF programs choose it. It is used when they cannot
/// read the path.
pub fn of_thread(tid: u32) -> Option<String> {
    let text = tracer_format::text::from_bytes(&std::fs::read(format!("/proc/{tid}/cgroup")).ok()?);
    let below_root = |wanted: &str| {
        memberships(&text).find(|(controllers, path)| has(controllers, wanted) && *path != "/")
    };
    Some(below_root("cpu").or_else(|| below_root("")).map_or("/", |(_, path)| path).to_owned())
}

/// Parses `/proc/PID/cgroup` into the controllers and the path of each line.
pub(super) fn memberships(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

fn has(controllers: &str, wanted: &str) -> bool {
    controllers.split(',').any(|controller| controller == wanted)
}
