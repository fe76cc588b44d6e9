//! Launches the traced command as it would have run without the recorder.
//!
//! The command is forked before anything is set up, and waits until recording has begun. So it
//! inherits none of the recorder's limits or signal handlers, and the kernel does not count the
//! recorder's memory in the command's peak.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{Account, signals};

const READY: u8 = 0;

/// What the command's standard streams are connected to.
#[derive(Clone, Copy)]
pub enum Streams {
    Inherited,
    OutputToErrors,
    Closed,
}

pub struct Child {
    pid: Pid,
    /// Writing a byte to this pipe lets the child call exec. Closing the pipe makes it exit
    /// instead.
    gate: Option<PipeWriter>,
    /// The child writes [`READY`] to this pipe, or why it cannot run. The pipe then closes at the
    /// exec, or says why that failed.
    failure: BufReader<PipeReader>,
    status: Option<ExitStatus>,
}

impl Child {
    /// Forks the child, which waits for [`Self::release`]. The recorder must still have only one
    /// thread, because the child allocates memory.
    pub fn fork(words: &[OsString], account: &Account, streams: Streams) -> Result<Self> {
        let (program, arguments) = words.split_first().context("the command is empty")?;
        let ((gate_out, gate), (failure, mut failure_in)) = (io::pipe()?, io::pipe()?);
        // SAFETY: there is no other thread whose locks the child could inherit.
        let Some(pid) = Pid::from_raw(match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context("cannot fork the command"),
            pid => pid,
        }) else {
            drop(gate);
            let mut command = Command::new(program);
            match streams {
                Streams::Inherited => &mut command,
                Streams::OutputToErrors => command.stdout(io::stderr()),
                Streams::Closed => {
                    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null())
                }
            }
            .args(arguments);
            let Err(error) = exec(gate_out, &mut failure_in, &mut command, account);
            // The name is masked, because it can be a whole command line, or an assignment that was
            // meant for a shell.
            let program = program.to_string_lossy();
            let _ =
                write!(failure_in, "cannot run {}: {error:#}", tracer_format::mask::text(&program));
            // SAFETY: this ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(127) }
        };
        drop(failure_in);
        let mut child =
            Self { pid, gate: Some(gate), failure: BufReader::new(failure), status: None };
        child.read_failure().map(|()| child)
    }

    fn read_failure(&mut self) -> Result<()> {
        let mut message = Vec::new();
        self.failure.read_until(READY, &mut message)?;
        ensure!(message.is_empty() || message == [READY], "{}", String::from_utf8_lossy(&message));
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the child run, and returns once it has called exec.
    pub fn release(&mut self) -> Result<()> {
        // If the child was killed in the meantime, its exit status will show that.
        let _ = self.gate.take().map(|mut gate| gate.write_all(&[1]));
        self.read_failure()
    }

    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.status = self.status.or_else(|| {
            let (_, status) = waitpid(Some(self.pid), WaitOptions::NOHANG).ok()??;
            Some(ExitStatus::from_raw(status.as_raw()))
        });
        self.status
    }

    pub fn terminate(&mut self) {
        // Until the child is reaped, its pid cannot have been reused.
        if self.try_wait().is_none() {
            let _ = kill_process(self.pid, Signal::TERM);
            // A stopped process would not act on SIGTERM.
            let _ = kill_process(self.pid, Signal::CONT);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A child that was never released exits at once, and is reaped so that it leaves no zombie.
        if self.gate.take().is_some() && self.status.is_none() {
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

/// Runs in the child: changes user, waits to be released, and calls exec.
fn exec(
    mut gate: PipeReader,
    parent: &mut PipeWriter,
    command: &mut Command,
    account: &Account,
) -> Result<Infallible> {
    if account.uid != geteuid().as_raw() {
        setgroups(&account.groups().into_iter().map(Gid::from_raw).collect::<Vec<_>>())?;
        setgid(Gid::from_raw(account.gid))?;
        setuid(Uid::from_raw(account.uid))?;
        if let Some(user) = &account.entry {
            command.env("HOME", &user.home).env("USER", &user.name).env("LOGNAME", &user.name);
        }
    }
    check_runnable(Path::new(command.get_program()))?;
    parent.write_all(&[READY])?;
    gate.read_exact(&mut [0])?;
    // SAFETY: the closure runs in this process, and makes one system call.
    unsafe { command.pre_exec(signals::restore_sigpipe) };
    Err(command.exec().into())
}

/// Refuses a command that cannot run, before anything is set up or overwritten for it.
fn check_runnable(program: &Path) -> Result<()> {
    let may_run = |path: &Path| {
        access(path, Access::EXEC_OK).map_err(io::Error::from)?;
        ensure!(path.is_file(), "it is not a file");
        Ok(())
    };
    let file = if program.as_os_str().as_bytes().contains(&b'/') {
        may_run(program).map(|()| program.to_owned())?
    } else {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let mut files = std::env::split_paths(&path).map(|directory| directory.join(program));
        files
            .find(|file| may_run(file).is_ok())
            .context("command not found; give its path (sudo has a PATH of its own)")?
    };

    // The kernel reads `BINPRM_BUF_SIZE` bytes to find an interpreter. Errors are ignored, because
    // a program need not be readable.
    let mut start = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(256).read_to_end(&mut start));
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    let mut words = line.unwrap_or_default().split(|byte| b" \t\0".contains(byte));
    let Some(interpreter) = words.find(|word| !word.is_empty()) else { return Ok(()) };
    let interpreter = Path::new(OsStr::from_bytes(interpreter));
    may_run(interpreter).with_context(|| format!("its interpreter {}", interpreter.display()))
}
