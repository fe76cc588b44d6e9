//! Attaches the eBPF programs for sockets, and detaches them, so that their classes cost nothing
//! while they are disabled.

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::EventSource;
use crate::kernel::features::tried;
use crate::kernel::{OptionalFeature, Refusal, clock};
use crate::records::{Skipped, class};

impl EventSource {
    pub(super) fn attach_sockets(&mut self) -> Result<()> {
        // Payloads are about to pass through this process, and a core dump would keep them.
        setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
        let attached = self.socket_hooks.attach(&mut self.programs);
        let feature = tried(&attached);
        self.features.insert(OptionalFeature::Requests, feature.clone());
        feature.map_err(|cause| Refusal::missing(OptionalFeature::Requests, cause))?;
        let mut links = attached?;
        let watched = links.watch_unix_closes(&mut self.programs);
        self.features.insert(OptionalFeature::UnixCloses, tried(&watched));
        links.misses = self.socket_misses(&links.recording);
        self.socket_links = Some(links);
        Ok(())
    }

    pub(super) fn detach_sockets(&mut self) {
        self.report_socket_misses();
        self.socket_links = None;
    }

    /// Async tasks can be followed without these programs, so a refusal is only noted.
    pub(super) fn attach_async_sockets(&mut self) {
        let attached = self.socket_hooks.attach_for_async(&mut self.programs);
        self.features.insert(OptionalFeature::AsyncSenders, tried(&attached));
        self.async_socket_links = attached.unwrap_or_default();
    }

    pub fn sees_unix_closes(&self) -> bool {
        self.features.get(&OptionalFeature::UnixCloses) == Some(&Ok(()))
    }

    fn socket_misses(&self, programs: &[&str]) -> u64 {
        programs.iter().filter_map(|name| self.programs.misses(name)).sum()
    }

    /// Reports the calls for which the kernel skipped a program, as it does while a run of that
    /// program is preempted.
    pub(super) fn report_socket_misses(&mut self) {
        let Some(mut links) = self.socket_links.take() else { return };
        let total = self.socket_misses(&links.recording);
        let lost = total.saturating_sub(std::mem::replace(&mut links.misses, total));
        if lost > 0 {
            let (why, time) = (Skipped::BY_KERNEL, self.last_tick..clock::now());
            self.synthetic.push(&Skipped::new(class::REQUESTS, why, Skipped::ALL_CPUS, time, lost));
        }
        self.socket_links = Some(links);
    }
}
