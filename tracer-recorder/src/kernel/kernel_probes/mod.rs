//! Finds the tracepoints, system calls and kernel functions that `--probe` names, before anything is
//! attached.

mod spec;

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
#[cfg(target_arch = "aarch64")]
use syscalls::arm::Sysno as CompatSysno;
#[cfg(target_arch = "x86_64")]
use syscalls::x86::Sysno as CompatSysno;
use tracer_common::events::{MAX_KERNEL_ARGUMENTS, MAX_SYSCALLS};
use tracer_format::text::Pattern;
use tracer_symbols::probes::{ArgTypes, nearest};

pub use self::spec::KernelSpec;
use super::uprobes::mounts;
use super::{Refusal, bpf};
use crate::records::TracepointFormat;

/// The kernel takes up to 0.1 s to detach from each tracepoint or function.
const MAX_ATTACHED: usize = 128;
const TRACEFS: &str = "/sys/kernel/tracing";

#[derive(Clone, Default)]
pub struct KernelProbes {
    pub tracepoints: Vec<TracepointFormat>,
    /// The function ids begin at `first_id`, for the system calls and then the kernel functions.
    pub first_id: u16,
    pub syscalls: Vec<String>,
    pub functions: Vec<String>,
    /// The functions that were named without a glob, and so must not be left out.
    pub required: BTreeSet<String>,
    pub args: ArgTypes,
    pub min_duration: Option<Duration>,
}

impl KernelProbes {
    /// `first_id` is the first function id that no probe in a program can get.
    pub fn find(
        specs: &[KernelSpec],
        first_id: u32,
        args: &ArgTypes,
        min_duration: Option<Duration>,
    ) -> Result<Self> {
        let [mut tracepoints, mut syscalls, mut functions] = [const { Vec::new() }; 3];
        for spec in specs {
            match spec {
                KernelSpec::Tracepoint(name) => tracepoints.push(name.as_str()),
                KernelSpec::Syscall(name) => syscalls.push(name.as_str()),
                KernelSpec::Function(name) => functions.push(name.as_str()),
            }
        }
        let known = if functions.is_empty() { Vec::new() } else { bpf::kernel_functions()? };
        let found = Self {
            tracepoints: if tracepoints.is_empty() { Vec::new() } else { formats(&tracepoints)? },
            first_id: first_id as u16,
            syscalls: select("system call", &syscalls, syscall_names().flatten())?,
            functions: select("function", &functions, known.iter().map(String::as_str))?,
            required: functions.into_iter().map(String::from).collect(),
            args: args.clone(),
            min_duration,
        };
        ensure_few(found.functions.len(), "kernel functions")?;
        let calls = found.syscalls.len() + found.functions.len();
        ensure!(
            calls == 0 || first_id as usize + calls < u16::MAX.into(),
            "too many functions match; use a narrower glob"
        );
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.tracepoints.is_empty() && !self.has_calls()
    }

    pub fn has_calls(&self) -> bool {
        !(self.syscalls.is_empty() && self.functions.is_empty())
    }

    pub(super) fn arguments(&self) -> u32 {
        self.args.words(false).min(MAX_KERNEL_ARGUMENTS) as u32
    }

    /// Returns the table for [`tracer_common::events::EventSettings::syscalls`].
    pub(super) fn syscall_table(&self) -> [u16; 2 * MAX_SYSCALLS] {
        let mut table = [0; 2 * MAX_SYSCALLS];
        for (entry, name) in table.iter_mut().zip(syscall_names()) {
            let index =
                name.and_then(|name| self.syscalls.binary_search_by(|it| (**it).cmp(name)).ok());
            *entry = index.map_or(0, |index| self.first_id + index as u16 + 1);
        }
        table
    }
}

/// Returns the name for each number, first of 64-bit programs and then of 32-bit ones.
fn syscall_names() -> impl Iterator<Item = Option<&'static str>> + Clone {
    let native = (0..MAX_SYSCALLS).map(|n| syscalls::Sysno::new(n).map(|call| call.name()));
    native.chain((0..MAX_SYSCALLS).map(|n| CompatSysno::new(n).map(|call| call.name())))
}

/// Returns the `known` names that any of the globs matches, in order. Each glob must match some.
fn select<'a>(
    noun: &str,
    globs: &[&str],
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<Vec<String>> {
    let mut all = BTreeSet::new();
    for glob in globs {
        let pattern = Pattern::new(glob);
        let found = Vec::from_iter(known.clone().filter(|name| pattern.matches(name)));
        // A tracepoint's group is easy to get wrong, so only its own name is compared.
        let own = |name: &str| name.rsplit(':').next().unwrap_or(name).to_owned();
        let names = known.clone().map(|name| (own(name), name.to_owned()));
        ensure!(
            !found.is_empty(),
            "this kernel has no {noun} {glob}{}",
            nearest(&own(glob), names)
        );
        all.extend(found);
    }
    Ok(all.into_iter().map(String::from).collect())
}

fn ensure_few(count: usize, what: &str) -> Result<()> {
    ensure!(
        count <= MAX_ATTACHED,
        "{count} {what} match, and at most {MAX_ATTACHED} can be probed; use a narrower glob, or \
         for system calls --probe 'syscall:GLOB'"
    );
    Ok(())
}

fn formats(globs: &[&str]) -> Result<Vec<TracepointFormat>> {
    let mounted = mounts::mount(c"tracefs").ok();
    let root =
        mounted.as_ref().map_or(TRACEFS.into(), |it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let known = fs::read_to_string(format!("{root}/available_events")).map_err(|error| {
        Refusal::new(
            format_args!("the kernel's tracepoints cannot be listed: {error}"),
            "tracefs, and no lockdown=confidentiality",
            format_args!(
                "run with sudo, or `mount -t tracefs none {TRACEFS}` and make it readable"
            ),
        )
    })?;
    let names = select("tracepoint", globs, known.lines())?;
    ensure_few(names.len(), "tracepoints")?;
    let read = |name: &String| {
        let format = fs::read(format!("{root}/events/{}/format", name.replace(':', "/")));
        let format = format.with_context(|| format!("cannot read the format of {name}"))?;
        TracepointFormat::parse(name, &String::from_utf8_lossy(&format))
            .with_context(|| format!("the format of {name} is of a newer kind; upgrade tracer"))
    };
    names.iter().map(read).collect()
}
