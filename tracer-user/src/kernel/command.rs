//! Launching the traced command as it would have run without us.
//!
//! It is forked before anything is set up, and held until recording is live. So it inherits none of
//! our limits or signal handlers, and the kernel does not count our memory in its peak.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};
use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::Account;

pub struct Child {
    pid: Pid,
    program: OsString,
    /// A byte lets it go on to its exec; closing this makes it exit instead.
    gate: Option<PipeWriter>,
    /// Closes at its exec, or says why that failed.
    failure: PipeReader,
    status: Option<ExitStatus>,
}

impl Child {
    /// The process must have one thread, since the child allocates.
    pub fn fork(words: &[OsString], account: &Account) -> Result<Self> {
        let (program, arguments) = words.split_first().context("the command is empty")?;
        find(Path::new(program))?;
        let ((gate_out, gate), (failure, mut failure_in)) = (io::pipe()?, io::pipe()?);
        // SAFETY: there is no other thread whose locks the child could inherit.
        let Some(pid) = Pid::from_raw(match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context("cannot fork the command"),
            pid => pid,
        }) else {
            drop(gate);
            let Err(error) = exec(gate_out, Command::new(program).args(arguments), account);
            let _ =
                failure_in.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
            // SAFETY: ends the child without running anything that is the parent's to run.
            unsafe { libc::_exit(127) }
        };
        Ok(Self { pid, program: program.clone(), gate: Some(gate), failure, status: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Returns once it has called exec.
    pub fn release(&mut self) -> Result<()> {
        // If it was killed meanwhile, its status will say so.
        let _ = self.gate.take().map(|mut gate| gate.write_all(&[1]));
        let mut errno = [0; 4];
        match self.failure.read_exact(&mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
                .with_context(|| format!("cannot run {}", self.program.display())),
            Err(_) => Ok(()),
        }
    }

    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.status = self.status.or_else(|| {
            let (_, status) = waitpid(Some(self.pid), WaitOptions::NOHANG).ok()??;
            Some(ExitStatus::from_raw(status.as_raw()))
        });
        self.status
    }

    pub fn terminate(&mut self) {
        // Until it is reaped, the pid is its own.
        if self.try_wait().is_none() {
            let _ = kill_process(self.pid, Signal::TERM);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // One that was never released exits at once, and leaves no zombie behind.
        if self.gate.take().is_some() && self.status.is_none() {
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

fn exec(
    mut gate: PipeReader,
    command: &mut Command,
    account: &Account,
) -> io::Result<std::convert::Infallible> {
    if account.uid != geteuid().as_raw() {
        setgroups(&account.groups().into_iter().map(Gid::from_raw).collect::<Vec<_>>())?;
        setgid(Gid::from_raw(account.gid))?;
        setuid(Uid::from_raw(account.uid))?;
        if let Some(user) = &account.entry {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
    }
    gate.read_exact(&mut [0])?;
    Err(command.exec())
}

/// Whether a signal is ignored, as `nohup` arranges.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and without a new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Refuses a command that cannot run before anything is set up or overwritten for it.
fn find(program: &Path) -> Result<()> {
    let runs = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let name = program.display();
    if program.as_os_str().as_bytes().contains(&b'/') {
        program.metadata().with_context(|| format!("cannot run {name}"))?;
        if !runs(&program.into()) {
            bail!("cannot run {name}: it is not an executable file; see `ls -l {name}`");
        }
    } else {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        if !std::env::split_paths(&path).any(|directory| runs(&directory.join(program))) {
            bail!(
                "cannot run {name}: command not found; give its path (sudo has a PATH of its own)"
            );
        }
    }
    Ok(())
}
