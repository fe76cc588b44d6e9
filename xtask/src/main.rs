//! The project's development commands: `cargo xtask --help`.
//!
//! Each command is a module that runs other programs, such as cargo, apt, QEMU and tracer itself. This
//! crate depends on none of tracer's crates, so it still builds when they do not.

mod apt;
mod arch;
mod bench;
mod command;
mod dist;
mod docs;
mod ebpf;
mod investigate;
mod paths;
mod portable;
mod servers;
mod setup;
mod table;
mod test;
mod toolchain;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, tests and measures tracer")]
enum Task {
    /// Install what is missing, then run every check that CI runs
    Test(test::Options),
    /// Install what this machine lacks for the checks, those of `test --full` too
    Setup,
    /// Build the eBPF objects that are checked in under tracer-recorder/bpf
    Ebpf(ebpf::Options),
    /// Run the kernel-facing tests, or a command, on other kernels under QEMU
    Vm(vm::Options),
    /// Check that the crates which read traces compile for macOS
    Portable(portable::Options),
    /// Regenerate the reference pages
    Docs(docs::Options),
    /// Build a static binary and a .deb, in target/dist
    Dist(dist::Options),
    /// Measure what recording costs
    Bench(bench::Options),
    /// Plant causes in real programs, and judge whether tracer names them
    Investigate(investigate::Options),
}

fn main() -> ExitCode {
    let outcome = if ebpf::wrapper::is_requested() { ebpf::wrapper::run() } else { run() };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Setup => setup::run(),
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Portable(options) => portable::run(&options),
        Task::Docs(options) => docs::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Investigate(options) => investigate::run(&options),
    }
}
