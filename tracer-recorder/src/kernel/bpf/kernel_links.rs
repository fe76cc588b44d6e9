//! Attaches the eBPF programs to the tracepoints, system calls and kernel functions of `--probe`.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::programs::links::FdLink;

use super::programs::misses;
use super::{Programs, sys};
use crate::kernel::{KernelProbes, Refusal, perf};

const SCAN: &str = "scan_syscalls";

#[derive(Default)]
pub struct KernelLinks {
    /// The kernel is slow to remove these, so they stay while their class is disabled.
    lasting: Vec<OwnedFd>,
    function_programs: Vec<OwnedFd>,
    /// These slow every system call of the machine, so they go with their class.
    syscalls: Vec<FdLink>,
    /// Whether anything is probed, whether any system calls are, and whether their entries are held.
    pub is_wanted: bool,
    has_syscalls: bool,
    holds_entries: bool,
    /// A warning for each function of a glob that the kernel has refused.
    pub left_out: Vec<String>,
}

impl KernelLinks {
    /// Attaches all but the programs for system calls.
    pub fn new(probes: &KernelProbes, programs: &mut Programs) -> Result<Self> {
        let has_syscalls = !probes.syscalls.is_empty();
        let holds_entries = has_syscalls && probes.min_duration.is_some();
        let is_wanted = !probes.is_empty();
        let mut links = Self { is_wanted, has_syscalls, holds_entries, ..Self::default() };
        links.attach_functions(probes, programs)?;
        if !probes.tracepoints.is_empty() {
            let program = programs.load_any_tracepoint()?;
            for (index, format) in (0..).zip(&probes.tracepoints) {
                let cookie = bytemuck::cast(format.cookie(index));
                let link = perf::trace_event_everywhere(format.id).and_then(|event| {
                    sys::link_perf_event(program.as_fd(), event.0.as_fd(), cookie)
                });
                let link =
                    link.with_context(|| format!("cannot probe the tracepoint {}", format.name));
                links.lasting.push(link?);
            }
        }
        if holds_entries {
            programs.load_iterator(SCAN)?;
        }
        Ok(links)
    }

    fn attach_functions(&mut self, probes: &KernelProbes, programs: &mut Programs) -> Result<()> {
        let ids = usize::from(probes.first_id) + probes.syscalls.len()..;
        for (index, (id, name)) in ids.zip(&probes.functions).enumerate() {
            let Err(error) = self.attach_function(name, id as u64, programs) else { continue };
            log::debug!("{error:#}");
            let found = format!("the kernel refused to probe {name}: {}", error.root_cause());
            let was_last_hope = self.lasting.is_empty() && index + 1 == probes.functions.len();
            if was_last_hope || probes.required.contains(name) {
                let needed =
                    "a kernel that allows fentry programs, and a function that it can trace";
                let remedy = "probe a tracepoint:GROUP:NAME or a syscall:NAME near it instead, or use \
                              a kernel with CONFIG_FUNCTION_TRACER=y, of 6.4 or later on arm64";
                return Err(Refusal::new(found, needed, remedy).into());
            }
            self.left_out.push(found);
        }
        Ok(())
    }

    /// The exit comes first, so that no entry is reported whose exit could be missed.
    fn attach_function(&mut self, name: &str, id: u64, programs: &mut Programs) -> Result<()> {
        let exit = programs.load_for_function("function_exit", name)?;
        let entry = programs.load_for_function("function_entry", name)?;
        let exit_link = sys::link_function(exit.as_fd(), sys::ATTACH_FEXIT, id)?;
        let entry_link = sys::link_function(entry.as_fd(), sys::ATTACH_FENTRY, id)?;
        self.lasting.extend([entry_link, exit_link]);
        self.function_programs.extend([entry, exit]);
        Ok(())
    }

    pub fn attach_syscalls(&mut self, programs: &mut Programs) -> Result<()> {
        if self.has_syscalls {
            let exit = programs.link("syscall_exit", "sys_exit")?;
            self.syscalls = vec![programs.link("syscall_enter", "sys_enter")?, exit];
        }
        Ok(())
    }

    pub fn detach_syscalls(&mut self) {
        self.syscalls.clear();
    }

    /// Returns the iterator that copies held entries, if there can be any.
    pub fn scan(&self) -> Option<&'static str> {
        (self.holds_entries && !self.syscalls.is_empty()).then_some(SCAN)
    }

    pub fn function_misses(&self) -> u64 {
        self.function_programs.iter().filter_map(|program| misses(program.as_fd())).sum()
    }
}
