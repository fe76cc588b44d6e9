//! The project's development commands: `cargo xtask --help`.

mod arch;
mod command;
mod ebpf;
mod paths;
mod table;
mod toolchain;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, tests and measures tracer")]
enum Task {
    /// Build the eBPF objects that are checked in under tracer-user/bpf
    Ebpf(ebpf::Options),
    /// Run the kernel-facing tests, or a command, on other kernels under QEMU
    Vm(vm::Options),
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
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Vm(options) => vm::run(&options),
    }
}
