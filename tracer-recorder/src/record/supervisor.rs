//! The main thread of a recording. It runs the checks before the start, supervises the session
//! until something ends it, and then waits for the stream and the launched command.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{
    Instant, Interval, MissedTickBehavior, interval_at, sleep, sleep_until, timeout,
};
use tracer_format::store::{Destination, Owner};

use super::containers::SelectedContainers;
use super::launched::{CommandEnd, Launched, Signals, StopReason, await_command, or_never};
use super::notice::{Event, Events, Notice};
use super::options::Options;
use super::outputs::Draining;
use super::overhead::{self, Overhead};
use super::probing::{Hints, ProbeManager, ProbeOverhead, ProbeThread};
use super::progress::Progress;
use super::remote::Server;
use super::session::{Finished, Plan, Session};
use crate::flight::Rules;
use crate::kernel::command::Child;
use crate::kernel::{self, Account, EventSource, Features, clock};

const STATUS_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_OVERHEAD_INTERVAL: Duration = Duration::from_secs(1);
/// After the recording, the stream's reader has this long to take the remaining rows. It then gets
/// only their count.
const STREAM_ROWS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the reader has to take that count. After a signal it has only `STREAM_ROWS_TIMEOUT`
/// again.
const STREAM_COUNT_TIMEOUT: Duration = Duration::from_secs(30);

/// A command implements this trait to show the progress of a recording.
pub trait RecordingObserver {
    /// Is called once the recording has begun. The observer can keep `events` to end the recording.
    fn started(&mut self, features: &Features, events: &Events) -> Result<()>;
    fn notice(&mut self, notice: Notice);
    /// Returns whether [`RecordingObserver::status`] is to be called, which costs periodic wakeups.
    fn wants_status(&self) -> bool {
        false
    }
    fn status(&mut self, _elapsed: Duration, _: &Progress) {}
}

pub struct Outcome {
    pub trace: Finished,
    pub command: CommandEnd,
}

/// Makes one recording, and returns when it is complete.
pub fn run(options: &Options, observer: &mut dyn RecordingObserver) -> Result<Outcome> {
    kernel::check_core()?;
    let scope = &options.scope;
    let caller = Account::caller();
    let owner = Owner { uid: caller.uid, gid: caller.gid };
    let account = scope.user.as_deref().map_or(Ok(caller), Account::named)?;
    let child = (!scope.command.is_empty())
        .then(|| Child::fork(&scope.command, &account, options.streams()));
    let child = child.transpose()?;
    let check =
        if options.is_series() { Destination::check_for_series } else { Destination::check };
    let destination = options.output.as_ref().map(|path| check(path, options.overwrite, owner));
    let destination = destination.transpose()?;
    let selected = SelectedContainers::look_up(options)?;
    let (request, mut planned) =
        options.request(child.as_ref().map(Child::pid), selected.as_ref())?;
    let warnings = planned.iter_mut().flat_map(|planned| planned.warnings.drain(..));
    warnings.for_each(|warning| observer.notice(Notice::LeftOut(warning)));
    let probed = options.probing.probed(planned.as_ref(), &request.kernel_probes);
    let mut names = Vec::from_iter(probed.functions.iter().map(|it| it.name.clone()));
    names.retain(|name| !name.is_empty());
    let rules = options.flight.as_ref().map_or(&[][..], |flight| &flight.rules);
    let rules = Rules::new(rules, &names, std::process::id())?;
    let mut event_source = EventSource::open(&request)?;
    let refused = event_source.kernel_links.left_out.drain(..);
    refused.for_each(|warning| observer.notice(Notice::LeftOut(warning)));
    if let Some(selected) = selected {
        selected.notices().for_each(|notice| observer.notice(Notice::LeftOut(notice)));
        selected.follow(&mut event_source)?;
    }
    let ((events, inbox), mut probes) = (Events::new(), None);
    if planned.is_some() && event_source.uprobes.is_none() {
        let text = "TLS requests get no names, since OpenSSL cannot be probed; see `tracer doctor`";
        observer.notice(Notice::LeftOut(text.into()));
    }
    let hints = (planned.as_ref().zip(event_source.uprobes.as_ref()))
        .map(|(planned, uprobes)| Hints::new(planned, uprobes));
    if let Some((planned, uprobes)) = planned.zip(event_source.uprobes.take()) {
        let (probe_overhead, notice) = ProbeOverhead::new(&uprobes, &planned);
        notice.into_iter().for_each(|notice| observer.notice(notice));
        probes = Some((
            probe_overhead,
            ProbeManager::new(planned, uprobes, event_source.handle(), events.clone())?,
        ));
    }
    let (probe_overhead, manager) = probes.unzip();
    let probe_overhead = probe_overhead.filter(|_| !options.probing.is_empty());
    let probe_thread = manager.map(ProbeThread::start).transpose()?;
    let plan = Plan { probed, hints, rules, command_pid: request.command_pid, destination };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let signals = Signals::listen().context("cannot handle signals")?;
        let child = child.map(Launched::new).transpose()?;
        let mut supervisor = Supervisor {
            options,
            observer,
            signals,
            child,
            probe_overhead,
            probe_thread,
            events,
            inbox,
        };
        let outcome = supervisor.record(event_source, plan, owner).await;
        // Pending notices are still shown, since a start that fails may have deleted old parts.
        outcome.inspect_err(|_| supervisor.handle_remaining_events())
    })
}

struct Supervisor<'a> {
    options: &'a Options,
    observer: &'a mut dyn RecordingObserver,
    signals: Signals,
    child: Option<Launched>,
    probe_overhead: Option<ProbeOverhead>,
    probe_thread: Option<ProbeThread>,
    events: Events,
    inbox: UnboundedReceiver<Event>,
}

impl Supervisor<'_> {
    async fn record(
        &mut self,
        event_source: EventSource,
        plan: Plan,
        owner: Owner,
    ) -> Result<Outcome> {
        let features = event_source.features.clone();
        let mut session = Session::start(self.options, event_source, plan, self.events.clone())?;
        if session.progress.wait_for(|progress| progress.complete_until.is_some()).await.is_err() {
            return session
                .finish()
                .map(|trace| Outcome { trace, command: CommandEnd::Irrelevant });
        }
        let overhead = self
            .options
            .max_overhead
            .map(|limit| Overhead::new(limit, &session, self.events.clone()));
        let begun = (self.observer.started(&features, &self.events))
            .and_then(|()| {
                Server::start(&mut session, overhead.as_ref(), self.events.clone(), owner)
            })
            .and_then(|server| {
                self.child.iter_mut().try_for_each(|it| it.child.release()).map(|()| server)
            });
        let server = match begun {
            Ok(server) => server,
            Err(error) => {
                session.discard();
                return Err(error);
            }
        };

        if self.options.needs_no_working_directory() {
            // The working directory would keep its disk from being unmounted.
            let _ = std::env::set_current_dir("/");
        }
        let reason = self.supervise(&session, overhead).await;
        if reason == StopReason::CommandExited {
            await_last_switch(&session).await;
        }
        self.probe_thread.iter().for_each(ProbeThread::final_poll);
        session.stop();
        if matches!(reason, StopReason::Done | StopReason::Signal)
            && let Some(launched) = &mut self.child
        {
            // The command is ended only after the final stacks are taken, so that the trace has
            // them and does not show an exit that the recorder caused.
            while !session.event_source.has_last_stacks() && session.progress.has_changed().is_ok()
            {
                sleep(Duration::from_millis(1)).await;
            }
            launched.child.terminate();
        }
        self.check_probe_overhead();
        let stream = session.stream.take();
        let mut trace = session.finish();
        self.handle_remaining_events();
        server.finish(trace.as_ref().err()).await;
        if let (Some(stream), Ok(finished)) = (stream, &mut trace) {
            let drained =
                self.drain(stream, reason).await.map(|rows| finished.progress.unstreamed += rows);
            trace = drained.context("the stream failed; the trace is whole").and(trace);
        }
        let command = match self.child.take() {
            Some(child) => await_command(child, reason, &mut self.signals).await,
            None => CommandEnd::Irrelevant,
        };
        Ok(Outcome { trace: trace?, command })
    }

    /// Returns when the recording is to end, with the reason.
    async fn supervise(&mut self, session: &Session, mut overhead: Option<Overhead>) -> StopReason {
        let elapsed = || Duration::from_nanos(clock::now() - session.start);
        // A launched command gets the whole duration, however long the start took.
        let used = if self.child.is_some() { Duration::ZERO } else { elapsed() };
        let deadline =
            self.options.duration.and_then(|d| Instant::now().checked_add(d.saturating_sub(used)));
        let [mut status, mut probe_checks, mut governing] =
            [STATUS_INTERVAL, PROBE_OVERHEAD_INTERVAL, overhead::INTERVAL].map(every);
        let mut ending = session.progress.clone();
        let can_end = self.options.scope.can_end();
        let mut scope_is_empty =
            async || drop(ending.wait_for(|it| can_end && it.threads == 0).await);
        loop {
            tokio::select! {
                biased;
                _ = or_never(self.child.as_mut().map(|child| child.wait())) => return StopReason::CommandExited,
                reason = self.signals.next() => return reason,
                () = or_never(deadline.map(sleep_until)) => return StopReason::Done,
                // This also completes if the pipeline has failed, which `Session::finish` then
                // reports.
                () = scope_is_empty() => return StopReason::Done,
                Some(event) = self.inbox.recv() => if !self.handle_event(event) { return StopReason::Done },
                _ = probe_checks.tick(), if self.probe_overhead.is_some() => self.check_probe_overhead(),
                _ = governing.tick(), if overhead.is_some() => overhead.iter_mut().for_each(Overhead::govern),
                _ = status.tick(), if self.observer.wants_status() => {
                    let progress = *session.progress.borrow();
                    let lost = progress.lost.max(session.event_source.lost());
                    self.observer.status(elapsed(), &Progress { lost, ..progress });
                }
            }
        }
    }

    /// Handles an event from another thread. Returns whether the recording goes on.
    fn handle_event(&mut self, event: Event) -> bool {
        match event {
            Event::Notice(notice) => self.observer.notice(notice),
            Event::Probed(id, function) => {
                self.probe_overhead.iter_mut().for_each(|it| it.learn(id, &function))
            }
            Event::Stop => return false,
        }
        true
    }

    fn handle_remaining_events(&mut self) {
        while let Ok(event) = self.inbox.try_recv() {
            self.handle_event(event);
        }
    }

    fn check_probe_overhead(&mut self) {
        self.probe_overhead
            .iter_mut()
            .flat_map(ProbeOverhead::check)
            .for_each(|notice| self.observer.notice(notice));
    }

    /// Waits for the stream to be written. Returns how many more rows were dropped.
    async fn drain(&mut self, mut stream: Draining, reason: StopReason) -> Result<u64> {
        let last = if matches!(reason, StopReason::Signal | StopReason::CtrlC) {
            STREAM_ROWS_TIMEOUT
        } else {
            STREAM_COUNT_TIMEOUT
        };
        for limit in [STREAM_ROWS_TIMEOUT, last] {
            tokio::select! {
                done = &mut stream.done => return done.context("its thread crashed; this is a bug")?,
                _ = self.signals.next() => break,
                () = sleep(limit) => stream.stop_waiting(),
            }
        }
        let unread = "the stream's reader has stopped reading, so it lacks the end of the trace";
        self.observer.notice(Notice::LeftOut(unread.into()));
        Ok(0)
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Waits for the command's last switch. A process wakes its parent a little before it leaves the
/// CPU for the last time.
async fn await_last_switch(session: &Session) {
    let gone = async {
        while !session.event_source.command_is_gone() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let _ = timeout(Duration::from_millis(200), gone).await;
}
