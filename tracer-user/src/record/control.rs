//! The control plane: signals, timers and the launched command.

use std::future::pending;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, interval, sleep, sleep_until, timeout};

use super::Options;
use super::pipeline::Progress;
use super::session::{Finished, Session};
use crate::kernel::command::{self, Account};
use crate::kernel::{self, Features, Tap, clock};
use crate::store::{Destination, Owner};

const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a command that was sent SIGTERM is waited for.
const GRACE: Duration = Duration::from_secs(10);

pub trait Watcher {
    fn started(&mut self, features: &Features);
    /// Whether [`Watcher::status`] is worth waking up for.
    fn wants_status(&self) -> bool;
    fn status(&mut self, elapsed: Duration, progress: &Progress);
}

pub struct Outcome {
    pub trace: Finished,
    pub command: CommandEnd,
}

pub enum CommandEnd {
    /// There was none, or it was ended because the recording had done what it was asked to.
    NoMatter,
    Exited(ExitStatus),
    /// It has outlived its SIGTERM.
    Running {
        pid: u32,
        after_signal: bool,
    },
}

#[derive(PartialEq)]
enum Why {
    Done,
    Signal,
    CommandExited,
}

pub fn run(options: &Options, watcher: &mut dyn Watcher) -> Result<Outcome> {
    kernel::check_core()?;
    let caller = Account::caller();
    let owner = Owner { uid: caller.uid, gid: caller.gid };
    let account = options.user.as_deref().map_or(Ok(caller), Account::named)?;
    let command =
        (!options.command.is_empty()).then(|| command::prepare(&options.command, &account));
    let command = command.transpose()?.map(Command::from);
    let destination = Destination::check(&options.output, options.overwrite, owner)?;
    let (request, functions) = options.request()?;
    let tap = Tap::open(&request)?;
    let features = tap.features.clone();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut signals = Signals::listen().context("cannot handle signals")?;
        let mut session = Session::start(options, tap, functions, destination)?;
        let live = session.progress.wait_for(|progress| progress.live).await.is_ok();
        if live {
            watcher.started(&features);
        }
        let mut child =
            match command.filter(|_| live).map(|mut command| command.spawn()).transpose() {
                Ok(child) => child,
                Err(error) => {
                    session.discard();
                    return Err(error)
                        .context(format!("cannot run {}", options.command[0].display()));
                }
            };

        let why = supervise(options, &mut session, child.as_mut(), &mut signals, watcher).await;
        if why == Why::CommandExited {
            await_last_switch(&session).await;
        }
        session.stop();
        // Only now, so that the trace does not hold a death that is our doing.
        while !session.tap.has_stopped() && session.progress.has_changed().is_ok() {
            sleep(Duration::from_millis(1)).await;
        }
        if let Some(pid) =
            child.as_ref().and_then(Child::id).and_then(|pid| Pid::from_raw(pid as i32))
        {
            // It is not reaped, so the pid is still its own.
            let _ = kill_process(pid, Signal::TERM);
        }
        let trace = session.finish();
        let command = match child {
            Some(child) => await_command(child, why, &mut signals).await,
            None => CommandEnd::NoMatter,
        };
        Ok(Outcome { trace: trace?, command })
    })
}

/// Returns when the recording is to end.
async fn supervise(
    options: &Options,
    session: &mut Session,
    mut child: Option<&mut Child>,
    signals: &mut Signals,
    watcher: &mut dyn Watcher,
) -> Why {
    let start = session.start;
    let elapsed = || Duration::from_nanos(clock::now() - start);
    let deadline =
        options.duration.and_then(|d| Instant::now().checked_add(d.saturating_sub(elapsed())));
    let mut status = interval(STATUS_INTERVAL);
    status.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let mut ending = session.progress.clone();
    let scope_empty = |progress: &Progress| options.ends_with_scope() && progress.threads == 0;
    loop {
        tokio::select! {
            biased;
            _ = or_never(child.as_mut().map(|child| child.wait())) => return Why::CommandExited,
            () = signals.next() => return Why::Signal,
            () = or_never(deadline.map(sleep_until)) => return Why::Done,
            // Or the pipeline has failed, which finishing it will tell.
            _ = ending.wait_for(scope_empty) => return Why::Done,
            _ = status.tick(), if watcher.wants_status() => {
                let progress = *session.progress.borrow();
                let lost = progress.lost.max(session.tap.lost());
                watcher.status(elapsed(), &Progress { lost, ..progress });
            }
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// A process wakes its parent a little before it leaves the CPU for the last time.
async fn await_last_switch(session: &Session) {
    let gone = async {
        while !session.tap.command_is_gone() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let _ = timeout(Duration::from_millis(200), gone).await;
}

async fn await_command(mut child: Child, why: Why, signals: &mut Signals) -> CommandEnd {
    let pid = child.id().unwrap_or(0);
    let status = tokio::select! {
        biased;
        status = child.wait() => status.ok(),
        () = signals.next() => None,
        () = sleep(GRACE) => None,
    };
    match status {
        None => CommandEnd::Running { pid, after_signal: why == Why::Signal },
        Some(_) if why == Why::Done => CommandEnd::NoMatter,
        Some(status) => CommandEnd::Exited(status),
    }
}

struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// Not under `nohup`.
    hangup: Option<unix::Signal>,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        // With a handler, passing the limit on file sizes is a write error like any other.
        let _ = unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let hangup =
            (!command::is_ignored(libc::SIGHUP)).then(|| unix::signal(SignalKind::hangup()));
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hangup: hangup.transpose()?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = or_never(self.hangup.as_mut().map(unix::Signal::recv)) => {}
        }
    }
}
