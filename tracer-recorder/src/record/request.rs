//! Turns the options into a request for the event source, which checks them before anything starts.

use std::time::Duration;

use anyhow::Result;
use tracer_format::mask::Argv;
use tracer_symbols::untrusted::Pid;

use super::containers::SelectedContainers;
use super::options::Options;
use super::probing::{AutomaticOptions, Planned, Purpose};
use crate::kernel::{self, Request, cgroups, proc};

impl Options {
    /// Looks up the processes, cgroups and functions that the options name. Returns the request for
    /// the event source, and the plan of the probes if there are any.
    pub(super) fn request(
        &self,
        command_pid: Option<u32>,
        selected: Option<&SelectedContainers>,
    ) -> Result<(Request, Option<Planned>)> {
        let named = &self.scope;
        let mut scope = kernel::Scope { all: named.all, ..Default::default() };
        scope.pids = named.pids.iter().map(|&pid| proc::process_of(pid)).collect::<Result<_>>()?;
        selected.inspect(|selected| selected.add_to(&mut scope));
        for name in &named.cgroups {
            scope.cgroups.extend(cgroups::resolve(name)?);
        }
        scope.command = !named.command.is_empty() && named.is_empty();

        let purposes = [Purpose::Runtimes, Purpose::OpenSsl].into_iter().filter(|&purpose| {
            self.on.has(purpose.class()) && (purpose != Purpose::OpenSsl || self.tls_probes)
        });
        let program = named.command.first().filter(|_| scope.command || named.all);
        let automatic = AutomaticOptions {
            purposes: purposes.collect(),
            command: command_pid.map(Pid).zip(program.map(|it| it.to_string_lossy().into())),
            patience: self.file_timeout.unwrap_or(Duration::from_secs(1)),
        };
        let (probes, planned) = if self.probing.is_empty() {
            let has_any = !automatic.purposes.is_empty();
            has_any.then(|| self.probing.plan(&[], automatic)).transpose()?.unzip()
        } else {
            let members = scope.cgroups.iter().flat_map(|cgroup| cgroup.members());
            let everyone = if named.all { proc::processes() } else { Vec::new() };
            let roots = scope.pids.iter().copied().chain(members).chain(everyone);
            Some(
                self.probing
                    .plan(&Vec::from_iter(roots.map(Pid).map(Pid::live_thread)), automatic)?,
            )
            .unzip()
        };
        let request = Request {
            scope,
            command_pid,
            enabled_classes: self.on,
            metered: self.max_overhead.is_some(),
            argv: self.argv != Argv::None,
            sampling: self.sampling.clone(),
            wait_stacks: self.wait_stacks,
            stack_timeout: self.file_timeout,
            counters: self.counters.clone(),
            kernel_probes: self.probing.plan_kernel(probes.as_ref())?,
            probes,
            ring_size: self.buffer_size,
            is_trial: false,
            debug: self.debug,
        };
        Ok((request, planned))
    }
}
