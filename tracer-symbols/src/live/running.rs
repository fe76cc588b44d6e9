//! Lists the runtimes that running processes have loaded.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_format::schema::{Name, Nanos};

use super::mapping::MappingProcess;
use super::modules::Modules;
use super::{clock, maps};
use crate::runtimes::{self, Binary};
use crate::untrusted::{Pid, TimeoutPolicy, Worker};

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct RunningRuntime {
    /// The binary, as its processes see it.
    pub path: Name,
    pub processes: usize,
    /// The runtime and its version, or why it gets only native frames.
    pub name: Result<String, String>,
}

/// Looks at each process's program, and at those of its libraries that are named like a runtime.
/// Processes that may not be read are left out.
pub fn running_runtimes() -> Vec<RunningRuntime> {
    let mut modules = Modules::new(Worker::new(TimeoutPolicy::Fixed(TIMEOUT)), Default::default());
    let mut examined = FxHashMap::default();
    let mut counts = BTreeMap::<_, usize>::new();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        let pid = Pid(process.pid as u32);
        let mapper = MappingProcess {
            pid,
            container_peer: None,
            container: None,
            ts: clock::now() as Nanos,
        };
        let regions = modules.worker.run_or_drop(move || maps::executable(pid)).unwrap_or_default();
        let is_named = |region: &&_| runtimes::is_named(&maps::path(region).to_string_lossy());
        let found = regions.iter().filter(is_named).chain(regions.first()).find_map(|region| {
            let module = modules.open(mapper, region);
            let examine =
                |file: &_| Some(runtimes::examine(&Binary::read(file)?)?.map(|build| build.name()));
            let name = examined
                .entry(module)
                .or_insert_with(|| modules.with_file(module, examine).flatten());
            Some((name.clone()?, modules.describe(module, mapper).path))
        });
        if let Some(runtime) = found {
            *counts.entry(runtime).or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|((name, path), processes)| RunningRuntime { path, processes, name })
        .collect()
}
