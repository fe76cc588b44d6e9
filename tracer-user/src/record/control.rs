//! The control plane: signals, timers and the launched command.

use std::future::pending;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, interval, interval_at, sleep, sleep_until, timeout};

use super::Options;
use super::burden::{Burden, Notice};
use super::containers::Chosen;
use super::pipeline::Progress;
use super::session::{Finished, Session};
use crate::kernel::command::Child;
use crate::kernel::{self, Account, Features, Tap, clock};
use crate::store::{Destination, Owner};

const STATUS_INTERVAL: Duration = Duration::from_millis(250);
const BURDEN_INTERVAL: Duration = Duration::from_secs(1);
/// How long a command may take over its own Ctrl-C before it is sent SIGTERM.
const CLEAN_UP: Duration = Duration::from_secs(3);
/// How long a command that was sent SIGTERM is waited for.
const GRACE: Duration = Duration::from_secs(10);

pub trait Watcher {
    fn started(&mut self, features: &Features);
    fn notice(&mut self, notice: Notice);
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
    /// The command has had the SIGINT too.
    CtrlC,
    CommandExited,
}

pub fn run(options: &Options, watcher: &mut dyn Watcher) -> Result<Outcome> {
    kernel::check_core()?;
    let caller = Account::caller();
    let owner = Owner { uid: caller.uid, gid: caller.gid };
    let account = options.user.as_deref().map_or(Ok(caller), Account::named)?;
    let child = (!options.command.is_empty()).then(|| Child::fork(&options.command, &account));
    let child = child.transpose()?;
    let destination = Destination::check(&options.output, options.overwrite, owner)?;
    let chosen = Chosen::look_up(options)?;
    let (request, mut planned) =
        options.request(child.as_ref().map(Child::pid), chosen.as_ref())?;
    planned.warnings.drain(..).for_each(|warning| watcher.notice(Notice::LeftOut(warning)));
    let tap = Tap::open(&request)?;
    if let Some(chosen) = chosen {
        chosen.notices().for_each(|notice| watcher.notice(Notice::LeftOut(notice)));
        chosen.follow(tap.handle()).context("cannot start a thread")?;
    }
    let mut burden = tap.handle().meter.map(|meter| Burden::new(meter, &planned));
    if let Some(notice) = burden.as_ref().and_then(|burden| burden.at_start(&planned)) {
        watcher.notice(notice);
    }
    let features = tap.features.clone();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut signals = Signals::listen().context("cannot handle signals")?;
        let mut child = child.map(Launched::new).transpose()?;
        let mut session =
            Session::start(options, tap, planned.probed, request.command_pid, destination)?;
        if session.progress.wait_for(|progress| progress.live).await.is_err() {
            return session.finish().map(|trace| Outcome { trace, command: CommandEnd::NoMatter });
        }
        watcher.started(&features);
        if let Some(Err(error)) = child.as_mut().map(|launched| launched.child.release()) {
            session.discard();
            return Err(error);
        }

        let (launched, probes) = (child.as_mut(), burden.as_mut());
        let why = supervise(options, &mut session, launched, probes, &mut signals, watcher).await;
        if why == Why::CommandExited {
            await_last_switch(&session).await;
        }
        session.stop();
        if let Some(launched) = child.as_mut().filter(|_| matches!(why, Why::Done | Why::Signal)) {
            // The trace is not to hold a death that is our doing.
            while !session.tap.has_stopped() && session.progress.has_changed().is_ok() {
                sleep(Duration::from_millis(1)).await;
            }
            launched.child.terminate();
        }
        burden.iter_mut().flat_map(Burden::look).for_each(|notice| watcher.notice(notice));
        let trace = session.finish();
        let command = match child {
            Some(child) => await_command(child, why, &mut signals).await,
            None => CommandEnd::NoMatter,
        };
        Ok(Outcome { trace: trace?, command })
    })
}

struct Launched {
    child: Child,
    changed: unix::Signal,
}

impl Launched {
    fn new(child: Child) -> std::io::Result<Self> {
        Ok(Self { child, changed: unix::signal(SignalKind::child())? })
    }

    async fn wait(&mut self) -> Option<ExitStatus> {
        while self.child.try_wait().is_none() {
            self.changed.recv().await?;
        }
        self.child.try_wait()
    }
}

/// Returns when the recording is to end.
async fn supervise(
    options: &Options,
    session: &mut Session,
    mut child: Option<&mut Launched>,
    mut burden: Option<&mut Burden>,
    signals: &mut Signals,
    watcher: &mut dyn Watcher,
) -> Why {
    let start = session.start;
    let elapsed = || Duration::from_nanos(clock::now() - start);
    // A command gets all of its time, however long the start took.
    let used = if child.is_some() { Duration::ZERO } else { elapsed() };
    let deadline =
        options.duration.and_then(|d| Instant::now().checked_add(d.saturating_sub(used)));
    let mut status = interval(STATUS_INTERVAL);
    status.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let mut weighing = interval_at(Instant::now() + BURDEN_INTERVAL, BURDEN_INTERVAL);
    weighing.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut ending = session.progress.clone();
    let scope_empty = |progress: &Progress| options.ends_with_scope() && progress.threads == 0;
    loop {
        tokio::select! {
            biased;
            _ = or_never(child.as_mut().map(|child| child.wait())) => return Why::CommandExited,
            why = signals.next() => return why,
            () = or_never(deadline.map(sleep_until)) => return Why::Done,
            // Or the pipeline has failed, which finishing it will tell.
            _ = ending.wait_for(scope_empty) => return Why::Done,
            _ = weighing.tick(), if burden.is_some() => {
                let notices = burden.iter_mut().flat_map(|burden| burden.look());
                notices.for_each(|notice| watcher.notice(notice));
            }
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

async fn await_command(mut child: Launched, why: Why, signals: &mut Signals) -> CommandEnd {
    let pid = child.child.pid();
    let mut wait = async |child: &mut Launched, patience| {
        tokio::select! {
            biased;
            status = child.wait() => status,
            _ = signals.next() => None,
            () = sleep(patience) => None,
        }
    };
    if why == Why::CtrlC && wait(&mut child, CLEAN_UP).await.is_none() {
        child.child.terminate();
    }
    let status = wait(&mut child, GRACE).await;
    match status {
        None => CommandEnd::Running { pid, after_signal: why != Why::Done },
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
        kernel::signals::unblock_all();
        // With a handler, passing the limit on file sizes is a write error like any other.
        let _ = unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let hangup = (!kernel::signals::is_ignored(libc::SIGHUP))
            .then(|| unix::signal(SignalKind::hangup()));
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hangup: hangup.transpose()?,
        })
    }

    async fn next(&mut self) -> Why {
        tokio::select! {
            _ = self.interrupt.recv() => if kernel::signals::in_foreground() { Why::CtrlC } else { Why::Signal },
            _ = self.terminate.recv() => Why::Signal,
            _ = or_never(self.hangup.as_mut().map(unix::Signal::recv)) => Why::Signal,
        }
    }
}
