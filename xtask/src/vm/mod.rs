//! `cargo xtask vm`: the kernel-facing tests on Debian's kernels, under emulation.
//!
//! `downloads` fetches the kernels and QEMU, and `root` makes a disk with tracer and its tests. `qemu`
//! boots a guest with a shell script as its job, and `results` reads the tests' outcomes from what
//! that prints. Nothing here needs a privilege or a network in the guest.

mod downloads;
mod initramfs;
mod qemu;
mod results;
mod root;
mod selections;

use std::fmt;
use std::panic::resume_unwind;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use qemu::{MARK, Machine, Qemu};
use results::Outcomes;
pub use root::Programs;
use root::Root;
use selections::{CORE, SMOKE};

const TIMEOUT_SECONDS: u32 = 2700;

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
    /// Only the few tests of `cargo xtask test`
    #[arg(long, conflicts_with_all = ["filter", "run", "core"])]
    smoke: bool,
    /// Only the tests of `cargo xtask test --full`: about one for each thing that differs between kernels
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

/// The verifier of the oldest kernel refuses the most.
const OLDEST: Guest = Guest { kernel: Kernel::V6_1, arch: Arch::X86_64 };

/// What the boots of one command have in common.
#[derive(Clone, Copy)]
struct Plan<'a> {
    guests: &'a [Guest],
    /// These are the programs for x86-64, if they have been built already.
    built: Option<&'a Programs>,
    timeout_seconds: u32,
}

fn choose(kernel: Option<Kernel>, arch: Option<Arch>) -> Vec<Guest> {
    let mut guests = Vec::new();
    for arch in Arch::selected(arch) {
        let mut kernels = kernel.map_or(vec![Kernel::V6_1, Kernel::V6_12], |it| vec![it]);
        kernels.retain(|kernel| !kernel.is_realtime() || arch == Arch::X86_64);
        guests.extend(kernels.into_iter().map(|kernel| Guest { kernel, arch }));
    }
    guests
}

pub fn run(options: &Options) -> Result<()> {
    let guests = &choose(options.kernel, options.arch);
    ensure!(!guests.is_empty(), "the realtime guests are x86-64 only; leave out --arch");
    let plan = Plan { guests, built: None, timeout_seconds: options.timeout };
    match &options.run {
        Some(job) => run_job(plan, options.machine.unwrap_or(Machine::Main), job),
        None if options.smoke => run_tests(plan, &SMOKE.join(",")),
        None if options.core => run_tests(plan, &CORE.join(",")),
        None => run_tests(plan, &options.filter),
    }
}

pub fn fetch_for_smoke_test() -> Result<()> {
    downloads::fetch(OLDEST)
}

/// This is the step of `cargo xtask test`.
pub fn run_for_test(built: &Programs, full: bool) -> Result<()> {
    let (guests, tests) = if full { (choose(None, None), CORE) } else { (vec![OLDEST], SMOKE) };
    let plan = Plan { guests: &guests, built: Some(built), timeout_seconds: TIMEOUT_SECONDS };
    run_tests(plan, &tests.join(","))
}

/// Runs a shell script where there is no C library.
pub fn run_bare(tracer: &Path, job: &str) -> Result<()> {
    let root = &Root::bare(OLDEST.arch, tracer)?;
    let qemu = Qemu { guest: OLDEST, root, timeout_seconds: TIMEOUT_SECONDS };
    conclude(&qemu.boot(Machine::Main, job)?.faults)
}

fn run_job(plan: Plan, machine: Machine, job: &str) -> Result<()> {
    ensure!(
        plan.guests.iter().all(|guest| machine.exists_on(guest.arch)),
        "only the arm64 guests have a PMU; add --arch aarch64"
    );
    let (_, faults) = for_each(plan, |qemu| {
        eprintln!("Booting {}", qemu.guest);
        Ok(((), qemu.boot(machine, job)?.faults))
    })?;
    conclude(&faults)
}

fn run_tests(plan: Plan, filter: &str) -> Result<()> {
    let (matrix, mut faults) = for_each(plan, |qemu| test_guest(qemu, filter))?;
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
    Plan { guests, built, timeout_seconds }: Plan,
    visit: impl Fn(&Qemu) -> Result<(T, Faults)> + Sync,
) -> Result<(Vec<(String, T)>, Faults)> {
    ensure!(cfg!(target_arch = "x86_64"), "guests can only be built on an x86-64 machine");
    // This comes before the threads, since only one apt can run at a time.
    guests.iter().copied().try_for_each(downloads::fetch)?;
    let visit_alike = |alike: &[Guest]| -> Result<Vec<_>> {
        let arch = alike[0].arch;
        let built = built.filter(|_| arch == Arch::X86_64).cloned();
        let root = &Root::build(arch, &built.map_or_else(|| Programs::build(arch), Ok)?)?;
        alike.iter().map(|&guest| visit(&Qemu { guest, root, timeout_seconds })).collect()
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
