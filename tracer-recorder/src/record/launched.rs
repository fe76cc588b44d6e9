//! Waits for the launched command, and for the signals that end a recording.

use std::future::pending;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

use crate::kernel;
use crate::kernel::command::Child;

/// How long a command may take to handle its own Ctrl-C before it is sent SIGTERM.
const CTRL_C_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a command that was sent SIGTERM is waited for.
const SIGTERM_TIMEOUT: Duration = Duration::from_secs(10);

pub enum CommandEnd {
    /// There was no command, or the recorder ended it because the recording was done.
    Irrelevant,
    Exited(ExitStatus),
    /// The command is still running after its SIGTERM.
    Running {
        pid: u32,
        after_signal: bool,
    },
}

/// Why a recording ends.
#[derive(Clone, Copy, PartialEq)]
pub enum StopReason {
    Done,
    Signal,
    /// A SIGINT came from the terminal, so the command has received it too.
    CtrlC,
    CommandExited,
}

pub struct Launched {
    pub child: Child,
    changed: unix::Signal,
}

impl Launched {
    pub fn new(child: Child) -> std::io::Result<Self> {
        Ok(Self { child, changed: unix::signal(SignalKind::child())? })
    }

    pub async fn wait(&mut self) -> Option<ExitStatus> {
        while self.child.try_wait().is_none() {
            self.changed.recv().await?;
        }
        self.child.try_wait()
    }
}

pub async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

pub async fn await_command(
    mut child: Launched,
    reason: StopReason,
    signals: &mut Signals,
) -> CommandEnd {
    let pid = child.child.pid();
    let mut wait = async |child: &mut Launched, timeout| {
        tokio::select! {
            biased;
            status = child.wait() => status,
            _ = signals.next() => None,
            () = sleep(timeout) => None,
        }
    };
    if reason == StopReason::CtrlC && wait(&mut child, CTRL_C_TIMEOUT).await.is_none() {
        child.child.terminate();
    }
    let status = wait(&mut child, SIGTERM_TIMEOUT).await;
    match status {
        None => CommandEnd::Running { pid, after_signal: reason != StopReason::Done },
        Some(_) if reason == StopReason::Done => CommandEnd::Irrelevant,
        Some(status) => CommandEnd::Exited(status),
    }
}

pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// The handler of SIGHUP, unless that signal is ignored, as under `nohup`.
    hangup: Option<unix::Signal>,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        kernel::signals::unblock_all();
        // With a handler for SIGXFSZ, passing the limit on file sizes is a write error like any
        // other.
        let _ = unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let hangup = (!kernel::signals::is_ignored(libc::SIGHUP))
            .then(|| unix::signal(SignalKind::hangup()));
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hangup: hangup.transpose()?,
        })
    }

    pub async fn next(&mut self) -> StopReason {
        tokio::select! {
            _ = self.interrupt.recv() => if kernel::signals::in_foreground() { StopReason::CtrlC } else { StopReason::Signal },
            _ = self.terminate.recv() => StopReason::Signal,
            _ = or_never(self.hangup.as_mut().map(unix::Signal::recv)) => StopReason::Signal,
        }
    }
}
