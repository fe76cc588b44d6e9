//! The project's development commands: `cargo xtask --help`.

mod apt;
mod arch;
mod bench;
mod command;
mod dist;
mod docs;
mod ebpf;
mod investigate;
mod paths;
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
    Test,
    /// Install what the checks need and this machine lacks
    Setup,
    /// Build the eBPF objects that are checked in under tracer-recorder/bpf
    Ebpf(ebpf::Options),
    /// Run the kernel-facing tests, or a command, on other kernels under QEMU
    Vm(vm::Options),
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
        Task::Test => test::run(),
        Task::Setup => setup::run(),
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Docs(options) => docs::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Investigate(options) => investigate::run(&options),
    }
}
