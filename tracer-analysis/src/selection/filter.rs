//! Which tasks a question is about.

/// The kernel keeps `TASK_COMM_LEN - 1` bytes of a name.
const COMM_BYTES: usize = 15;

/// A filter chooses the tasks whose time is reported. Any task can still appear as a waker or a
/// culprit. An empty list chooses all tasks.
#[derive(Default)]
pub struct Filter {
    pub pids: Vec<i32>,
    pub comms: Vec<String>,
    /// Each entry is a container's name, its label or a prefix of its id.
    pub containers: Vec<String>,
    /// Each entry is `NAMESPACE/NAME`.
    pub pods: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.comms.is_empty() && !self.names_containers()
    }

    pub fn names_containers(&self) -> bool {
        !(self.containers.is_empty() && self.pods.is_empty())
    }

    pub fn matches_pid(&self, pid: Option<i32>) -> bool {
        self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid))
    }

    pub fn matches_comm(&self, comm: &str) -> bool {
        let matches = |wanted: &String| wanted == comm || wanted.get(..COMM_BYTES) == Some(comm);
        self.comms.is_empty() || self.comms.iter().any(matches)
    }
}
