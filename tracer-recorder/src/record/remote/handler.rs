//! Carries out the requests of `tracer ctl`. Each is answered once it has taken effect.

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::{oneshot, watch};
use tracer_format::schema::{Nanos, OptionalClass};
use tracer_format::store::SeriesMember;

use super::protocol::{Answer, MAX_MARK, Request, Status};
use crate::kernel::{EventSourceHandle, clock};
use crate::record::commands::{ClassToggle, CommandSender, SessionCommand};
use crate::record::notice::Events;
use crate::record::outputs::Written;
use crate::record::overhead::{Overhead, Shared};
use crate::record::progress::Progress;
use crate::record::session::Session;

const ENDED: &str = "the recording ended first";

/// `None` while recording. Afterwards it says whether the trace is complete, or why it is not.
pub type Ending = Option<Result<(), String>>;

#[derive(Clone)]
pub struct RequestHandler {
    start: u64,
    event_source: EventSourceHandle,
    commands: CommandSender,
    progress: watch::Receiver<Progress>,
    incidents: Option<watch::Receiver<Written>>,
    overhead: Option<Shared>,
    events: Events,
    /// Each request that is under way holds a receiver, so their count is the number in flight.
    pub ending: watch::Sender<Ending>,
}

impl RequestHandler {
    pub fn new(
        session: &Session,
        overhead: Option<&Overhead>,
        events: Events,
        ending: watch::Sender<Ending>,
    ) -> Self {
        Self {
            start: session.start,
            event_source: session.event_source.clone(),
            commands: session.commands.clone(),
            progress: session.progress.clone(),
            incidents: session.incidents.clone(),
            overhead: overhead.map(|overhead| overhead.shared.clone()),
            events,
            ending,
        }
    }

    pub async fn handle(&self, request: Request) -> Result<Answer> {
        let asked = clock::now() as Nanos;
        match request {
            Request::Status => return Ok(Answer::Status(Box::new(self.status()))),
            Request::Enable(class) => self.toggle(class, true).await?,
            Request::Disable(class) => self.toggle(class, false).await?,
            Request::Flush => {
                self.commands.send(SessionCommand::Flush);
                if !self
                    .reaches(|progress| progress.complete_until.is_some_and(|ts| ts >= asked))
                    .await
                {
                    self.end().await?;
                }
                ensure!(!self.progress.borrow().is_disk_full, "the disk has no room for it");
            }
            Request::Snapshot => {
                let mut incidents = self.incidents.clone().context(
                    "the recorder keeps nothing in memory to take a snapshot of; start it with --flight, or use flush",
                )?;
                self.commands.send(SessionCommand::Snapshot);
                let is_ours =
                    |written: &Written| written.snapshot.is_some_and(|(ts, _)| ts >= asked);
                let number =
                    incidents.wait_for(is_ours).await.ok().and_then(|written| written.snapshot);
                if number.is_none() {
                    self.end().await?;
                }
                let number = number.context(ENDED)?.1.context("the disk has no room for it")?;
                return Ok(Answer::Incident(SeriesMember::Incident.name(number)));
            }
            Request::Mark(text) => {
                ensure!(text.len() <= MAX_MARK, "a mark can have at most {MAX_MARK} bytes");
                let (done, placed) = oneshot::channel();
                self.commands.send(SessionCommand::Note(text));
                self.commands
                    .send(SessionCommand::Confirm(Box::new(move || done.send(()).unwrap_or(()))));
                placed.await.ok().context(ENDED)?;
            }
            Request::Stop => {
                self.events.stop();
                self.end().await?;
            }
        }
        Ok(Answer::Done)
    }

    /// Waits until the progress meets `goal`. Returns false if the recording ends first.
    async fn reaches(&self, goal: impl FnMut(&Progress) -> bool) -> bool {
        self.progress.clone().wait_for(goal).await.is_ok()
    }

    async fn end(&self) -> Result<()> {
        let ending = self.ending.subscribe().wait_for(Option::is_some).await?.clone();
        ending.unwrap_or(Ok(())).map_err(|why| anyhow!(why))
    }

    async fn toggle(&self, class: OptionalClass, on: bool) -> Result<()> {
        let release = || self.overhead.iter().for_each(|it| it.lock().governor.release(class));
        release();
        let (done, toggled) = oneshot::channel();
        let done = Box::new(move |outcome| done.send(outcome).unwrap_or(()));
        self.commands.send(SessionCommand::Toggle(ClassToggle {
            class,
            on,
            for_overhead: false,
            done,
        }));
        let verb = if on { "enable" } else { "disable" };
        let outcome = toggled.await.ok().context(ENDED)?;
        // The governor may have shed the class while the command was queued.
        release();
        outcome.with_context(|| format!("cannot {verb} {class}"))
    }

    fn status(&self) -> Status {
        let progress = *self.progress.borrow();
        let on = self.event_source.classes();
        let cost = progress.cost();
        let overhead = self.overhead.as_ref().map(Shared::lock);
        let state = |class| match () {
            () if on.has(class) => "on",
            () if overhead.as_ref().is_some_and(|state| state.governor.has_shed(class)) => "shed",
            () => "off",
        };
        let classes = OptionalClass::ALL.map(|class| (class.name(), state(class)));
        let classes = classes.into_iter().chain([("lifecycle", "on")]);
        Status {
            state: if progress.is_disk_full { "disk_full" } else { "recording" }.into(),
            pid: std::process::id(),
            dur: (clock::now() - self.start) as Nanos,
            complete_until: progress.complete_until,
            classes: classes.map(|(name, state)| (name.into(), state.into())).collect(),
            threads: progress.threads as u64,
            switches: progress.switches,
            execs: progress.execs,
            samples: progress.samples,
            calls: progress.calls,
            requests: progress.requests,
            async_runs: progress.async_runs,
            lost: progress.lost.max(self.event_source.lost()),
            bytes: progress.bytes,
            cpu_dur: cost.cpu_dur,
            max_rss: cost.max_rss,
            part: progress.part,
            incidents: self.incidents.as_ref().map(|written| written.borrow().count),
            flight_bytes: progress.flight.map(|flight| flight.memory),
            flight_dur: progress.flight.map(|flight| flight.covers),
            unstreamed_rows: progress.unstreamed,
            overhead: overhead.as_ref().map(|state| state.share),
            max_overhead: overhead.as_ref().map(|state| state.governor.limit),
        }
    }
}
