//! `cargo xtask vm`: the kernel-facing tests on Debian's kernels, under emulation.

mod downloads;
mod initramfs;
mod qemu;
mod results;
mod root;

use std::fmt;
use std::panic::resume_unwind;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use downloads::Downloads;
use qemu::{MARK, Machine, Qemu};
use results::Outcomes;
use root::Root;

const TIMEOUT_SECONDS: u32 = 2700;

/// A recording takes some ten seconds under emulation, so CI runs this much.
const CORE: &[&str] = &[
    "sched::competing_threads",
    "sched::futex_is",
    "wakes::a_timer",
    "wakes::a_disk",
    "wakes::a_loopback",
    "lifecycle::short_lived",
    "lifecycle::an_exec_from_a_thread",
    "lifecycle::an_exit_has",
    "samples::kernel_frames",
    "unwinding::a_signal_handler",
    "wait_stacks::long_waits",
    "wait_stacks::deadlocked",
    "counters::page_faults_agree",
    "calls::recursion",
    "calls::arguments",
    "probe_reach::descendants",
    "probe_reach::moved_code",
    "probe_files::a_file_that_is_overwritten",
    "static_probes::marks",
    "go::growing",
    "scopes::a_pid_namespace",
    "cgroups::v2_moves",
    "containers::crun_containers",
    "throttling::agrees_with_cpu_stat",
    "loss::switches_recorded",
    "host::two_capabilities",
    "host::the_capabilities_can",
    "kill::loses_at_most",
    "ctl::a_class_that_was_left_out",
    "flight::a_snapshot",
    "overhead::time_in_the_kernel",
    "machine::all_includes",
    "machine::a_cpu_that_goes",
    "lockdown::recording_goes_on",
    "many_cpus::",
    "pmu::cycles_and_instructions",
    "pmu::a_loop",
];

type Faults = Vec<String>;

#[derive(clap::Args)]
pub struct Options {
    /// Only this kernel. A realtime one runs only if it is named, and only on x86-64
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Only this architecture
    #[arg(long)]
    arch: Option<Arch>,
    /// Only the tests whose names contain this, or one of several separated by commas
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Only the tests that CI runs: about one for each thing that differs between kernels
    #[arg(long, conflicts_with_all = ["filter", "run"])]
    core: bool,
    /// Run this shell command instead, with tracer, kernel-tests and the workloads on PATH
    #[arg(long, value_name = "COMMAND", conflicts_with = "filter")]
    run: Option<String>,
    /// The machine for --run [default: main]
    #[arg(long, requires = "run")]
    machine: Option<Machine>,
    /// Fail a boot that takes longer
    #[arg(long, value_name = "SECONDS", default_value_t = TIMEOUT_SECONDS)]
    timeout: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.1-rt")]
    V6_1Realtime,
    #[value(name = "6.12-rt")]
    V6_12Realtime,
}

impl Kernel {
    fn is_realtime(self) -> bool {
        matches!(self, Self::V6_1Realtime | Self::V6_12Realtime)
    }
}

#[derive(Clone, Copy)]
struct Guest {
    kernel: Kernel,
    arch: Arch,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kernel, self.arch)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut guests = Vec::new();
    for arch in Arch::selected(options.arch) {
        let mut kernels = options.kernel.map_or(vec![Kernel::V6_1, Kernel::V6_12], |it| vec![it]);
        kernels.retain(|kernel| !kernel.is_realtime() || arch == Arch::X86_64);
        guests.extend(kernels.into_iter().map(|kernel| Guest { kernel, arch }));
    }
    ensure!(!guests.is_empty(), "the realtime guests are x86-64 only; leave out --arch");
    match &options.run {
        Some(job) => {
            run_job(&guests, options.machine.unwrap_or(Machine::Main), job, options.timeout)
        }
        None if options.core => run_tests(&guests, &CORE.join(","), options.timeout),
        None => run_tests(&guests, &options.filter, options.timeout),
    }
}

/// Both kernels and both architectures, in two guests.
pub fn run_ci_guests() -> Result<()> {
    let guests = [
        Guest { kernel: Kernel::V6_1, arch: Arch::X86_64 },
        Guest { kernel: Kernel::V6_12, arch: Arch::Aarch64 },
    ];
    run_tests(&guests, &CORE.join(","), TIMEOUT_SECONDS)
}

/// Runs a shell script where there is no C library.
pub fn run_bare(tracer: &Path, job: &str) -> Result<()> {
    let (guest, downloads) =
        (Guest { kernel: Kernel::V6_1, arch: Arch::X86_64 }, &Downloads::default());
    let root = &Root::bare(guest.arch, downloads, tracer)?;
    let qemu = Qemu { guest, root, downloads, timeout_seconds: TIMEOUT_SECONDS };
    conclude(&qemu.boot(Machine::Main, job)?.faults)
}

fn run_job(guests: &[Guest], machine: Machine, job: &str, timeout: u32) -> Result<()> {
    ensure!(
        guests.iter().all(|guest| machine.exists_on(guest.arch)),
        "only the arm64 guests have a PMU; add --arch aarch64"
    );
    let (_, faults) = for_each(guests, timeout, |qemu| {
        eprintln!("Booting {}", qemu.guest);
        Ok(((), qemu.boot(machine, job)?.faults))
    })?;
    conclude(&faults)
}

fn run_tests(guests: &[Guest], filter: &str, timeout: u32) -> Result<()> {
    let (matrix, mut faults) = for_each(guests, timeout, |qemu| test_guest(qemu, filter))?;
    println!("\n{}", results::matrix(&matrix));
    if !matrix.iter().any(|(_, outcomes)| results::any_ran(outcomes)) {
        faults.push("no test ran".into());
    }
    conclude(&faults)
}

fn test_guest(qemu: &Qemu, filter: &str) -> Result<(Outcomes, Vec<String>)> {
    let (mut outcomes, mut faults) = (Outcomes::new(), Vec::new());
    let mut output = String::new();
    for &machine in Machine::value_variants() {
        let name = machine.name();
        // The first boot says which of the others the filter leaves anything for.
        let wanted = machine == Machine::Main
            || filter.is_empty()
            || output.contains(&format!("{MARK}elsewhere {name}\n"));
        if !wanted || !machine.exists_on(qemu.guest.arch) {
            continue;
        }
        // Lockdown cannot be undone, so its tests come last.
        let groups = if machine == Machine::Main { "main lockdown" } else { name };
        let job = format!("run-tests '{}' {groups}", filter.replace('\'', r"'\''"));

        eprintln!("Booting {} ({name})", qemu.guest);
        let start = Instant::now();
        let mut boot = qemu.boot(machine, &job)?;
        eprintln!("{} ({name}) took {} s", qemu.guest, start.elapsed().as_secs());

        let found = results::parse(&boot.output);
        boot.faults.extend(results::failures(&found, &boot.output));
        if filter.is_empty() && !results::any_ran(&found) {
            boot.faults.push(format!("the {name} boot ran no test"));
        }
        outcomes.extend(found);
        faults.extend(boot.faults);
        output += &boot.output;
    }
    Ok((outcomes, faults))
}

/// Calls `visit` on each guest, and gathers what it returns, with its faults. An emulator uses one
/// core, so the architectures run side by side.
fn for_each<T: Send>(
    guests: &[Guest],
    timeout_seconds: u32,
    visit: impl Fn(&Qemu) -> Result<(T, Faults)> + Sync,
) -> Result<(Vec<(String, T)>, Faults)> {
    ensure!(cfg!(target_arch = "x86_64"), "guests can only be built on an x86-64 machine");
    // First, since apt runs one at a time.
    let downloads = Downloads::default();
    for &guest in guests {
        downloads.kernel(guest)?;
        downloads.qemu(guest.arch)?;
        downloads.busybox(guest.arch)?;
        downloads.crun(guest.arch)?;
        downloads.compiler(guest.arch)?;
    }
    let visit_alike = |alike: &[Guest]| -> Result<Vec<_>> {
        let downloads = &Downloads::default();
        let root = &Root::build(alike[0].arch, downloads)?;
        alike
            .iter()
            .map(|&guest| visit(&Qemu { guest, root, downloads, timeout_seconds }))
            .collect()
    };
    let visited = std::thread::scope(|scope| {
        let alike = guests.chunk_by(|a, b| a.arch == b.arch);
        let threads: Vec<_> = alike.map(|alike| scope.spawn(|| visit_alike(alike))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|found| found.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect::<Result<Vec<_>>>()
    })?;
    let (mut results, mut faults) = (Vec::new(), Vec::new());
    for (guest, (result, found)) in guests.iter().zip(visited.into_iter().flatten()) {
        results.push((guest.to_string(), result));
        faults.extend(found.iter().map(|fault| format!("{guest}: {fault}")));
    }
    Ok((results, faults))
}

fn conclude(faults: &[String]) -> Result<()> {
    ensure!(faults.is_empty(), "{}", faults.join("\n       "));
    Ok(())
}
