//! One boot of one guest.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::root::Root;
use super::{Guest, downloads, initramfs};
use crate::arch::Arch;
use crate::command::cannot_start;
use crate::paths;

/// Starts the lines that the scripts in `xtask/guest` print for us.
pub const MARK: &str = "xtask: ";
/// coreutils' `timeout` exits with this status.
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Machine {
    /// 2 CPUs
    Main,
    /// 16 CPUs
    ManyCpus,
    /// 2 CPUs that count cycles and instructions (arm64 only)
    Pmu,
}

impl Machine {
    /// The name is also that of the group of tests that runs on this machine.
    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::ManyCpus => "many_cpus",
            Self::Pmu => "pmu",
        }
    }

    pub fn exists_on(self, arch: Arch) -> bool {
        self != Self::Pmu || arch == Arch::Aarch64
    }
}

pub struct Qemu<'a> {
    pub guest: Guest,
    pub root: &'a Root,
    pub timeout_seconds: u32,
}

pub struct Boot {
    /// The job printed this.
    pub output: String,
    /// This is empty if the job succeeded and the kernel had no complaint.
    pub faults: Vec<String>,
}

impl Qemu<'_> {
    /// Runs the shell script `job`, showing its output as it comes.
    pub fn boot(&self, machine: Machine, job: &str) -> Result<Boot> {
        let Guest { kernel, arch } = self.guest;
        let dir = paths::target().join(format!("vm/{kernel}-{arch}-{}", machine.name()));
        paths::empty(&dir)?;
        self.root.write_image(job, &dir.join("disk.img"))?;

        let mut command = self.command(machine)?;
        command.current_dir(&dir).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut log = File::create(dir.join("output.log"))?;
        let mut qemu = command.spawn().with_context(|| cannot_start(&command))?;
        let mut output = String::new();
        let mut exit = None;
        for line in BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            writeln!(log, "{line}")?;
            match line.split_once(MARK) {
                Some((before, note)) => {
                    exit = note.strip_prefix("exit ").map(String::from).or(exit);
                    if !before.is_empty() {
                        println!("[{}] {before}", self.guest);
                    }
                }
                None => println!("[{}] {line}", self.guest),
            }
            output += &line;
            output.push('\n');
        }
        let status = qemu.wait()?;
        fs::remove_file(dir.join("disk.img"))?;

        let mut faults = Vec::new();
        match exit.as_deref() {
            _ if status.code() == Some(TIMED_OUT) => {
                faults.push(format!("timed out after {} s", self.timeout_seconds));
            }
            Some("0") => {}
            Some(code) => faults.push(format!("exit status {code}")),
            None => faults.push(format!("the guest stopped early (QEMU's {status})")),
        }
        let console = fs::read(dir.join("console.log")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        faults.extend(first_complaint(&console).map(|line| format!("the kernel said \"{line}\"")));
        let logs = dir.strip_prefix(paths::root()).unwrap_or(&dir).display();
        let faults = faults.iter().map(|fault| format!("{fault}; logs are in {logs}")).collect();
        Ok(Boot { output, faults })
    }

    fn command(&self, machine: Machine) -> Result<Command> {
        let (hardware, ports) = match (self.guest.arch, machine) {
            (Arch::X86_64, _) => ("-M q35 -cpu max", "console=ttyS0 job_port=ttyS1"),
            (Arch::Aarch64, Machine::Pmu) => {
                ("-M virt -cpu cortex-a57 -icount shift=0", "console=ttyAMA0 job_port=ttyS0")
            }
            // Without -icount the PMU counts no instructions. The kernel would use the pointer
            // authentication of `-cpu max` in every function, which is slow to emulate.
            (Arch::Aarch64, _) => {
                ("-M virt,gic-version=3 -cpu neoverse-n1,pmu=off", "console=ttyAMA0 job_port=ttyS0")
            }
        };
        let job_port = match self.guest.arch {
            Arch::X86_64 => "isa-serial",
            Arch::Aarch64 => "pci-serial",
        };
        let cpus = if machine == Machine::ManyCpus { 16 } else { 2 };
        // Multi-threaded TCG hangs now and then while Linux 6.1 boots. NVMe needs no module.
        let flags = format!(
            "{hardware} -smp {cpus} -m 3G -accel tcg,thread=single \
             -nodefaults -no-reboot -display none -nic none -serial file:console.log \
             -chardev stdio,id=job,signal=off -device {job_port},chardev=job \
             -drive file=disk.img,format=raw,if=none,id=root,cache=unsafe \
             -device nvme,drive=root,serial=root"
        );
        let kernel_flags = format!(
            "{ports} root=/dev/nvme0n1 rootfstype=ext4 rootflags=noinit_itable rw rootwait \
             init=/init panic=-1 loglevel=5 cryptomgr.notests"
        );

        let (mut command, kernel) = (Command::new("timeout"), downloads::kernel(self.guest)?);
        command
            .args(["--foreground", "--kill-after=10", &self.timeout_seconds.to_string()])
            .arg(downloads::qemu(self.guest.arch)?)
            .args(flags.split(' '))
            .args(["-append", &kernel_flags, "-kernel"])
            .arg(&kernel);
        if self.guest.kernel.is_realtime() {
            command.arg("-initrd").arg(kernel.with_file_name(initramfs::NAME));
        }
        Ok(command)
    }
}

/// The first line of an oops, a panic, a `BUG` or a `WARN`.
fn first_complaint(console: &str) -> Option<&str> {
    const OPENINGS: [&str; 9] = [
        "BUG:",
        "Internal error:",
        "Kernel panic",
        "Oops",
        "Unable to handle kernel",
        "WARNING:",
        "general protection fault",
        "kernel BUG",
        "watchdog: BUG:",
    ];
    let mut messages = console.lines().filter_map(|line| Some(line.split_once("] ")?.1.trim_end()));
    messages.find(|message| OPENINGS.iter().any(|opening| message.starts_with(opening)))
}

#[test]
fn a_warning_counts_and_advice_on_mitigations_does_not() {
    let advice = "[    0.1] Spectre V2 : WARNING: Unprivileged eBPF is enabled\r\n";
    assert_eq!(first_complaint(advice), None);
    let console = format!("{advice}[    9.0] WARNING: CPU: 1 PID: 7 at kernel/bpf/core.c:1\r\n");
    assert_eq!(first_complaint(&console), Some("WARNING: CPU: 1 PID: 7 at kernel/bpf/core.c:1"));
}
