//! The loop of the capture thread, which owns the event source. It drains and merges the rings,
//! handles commands from other threads, and inserts the records that mark time for the model.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use tracer_symbols::untrusted::Pid;

use super::commands::{ClassToggle, SessionCommand};
use crate::capture::{BatchPool, Drained};
use crate::kernel::{EventSource, clock};
use crate::records::{Tick, synthetic_kind};

/// How long the loop waits for a free batch before it attends to the kernel again.
const POOL_TIMEOUT: Duration = Duration::from_millis(50);
/// The loop drains up to this long ago, since a record is stamped before it is written. A record
/// that takes longer arrives late, and the model moves it to its own current time.
const WATERMARK_LAG: Duration = Duration::from_millis(1);

/// How often the model releases files. A file is closed the second time that it is found unused.
const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

/// A periodic deadline, in nanoseconds.
struct Timer {
    interval: u64,
    due: u64,
}

pub struct CaptureLoop {
    event_source: EventSource,
    pool: BatchPool,
    commands: Receiver<SessionCommand>,
    /// Takes the processes whose programs must be opened without waiting for the model.
    new_programs: Sender<Pid>,
    /// The class toggles that must wait for the kernel, and any later ones of the same classes.
    toggles: Vec<ClassToggle>,
    flush: Timer,
    heartbeat: Timer,
    release_at: u64,
    /// When the next cut is due, or `u64::MAX` if none has been asked for.
    cut_at: u64,
    cutting: bool,
    /// The time of the latest synthetic record. The loop does not sleep until it has drained that
    /// far.
    drain_until: u64,
}

impl CaptureLoop {
    /// `heartbeat_interval` is how often the model completes its rows between flushes, if at all.
    pub fn new(
        event_source: EventSource,
        pool: BatchPool,
        commands: Receiver<SessionCommand>,
        new_programs: Sender<Pid>,
        flush_interval: Duration,
        heartbeat_interval: Option<Duration>,
    ) -> Self {
        let timer = |interval| Timer { interval, due: 0 };
        Self {
            event_source,
            pool,
            commands,
            new_programs,
            toggles: Vec::new(),
            flush: timer(clock::nanos(flush_interval)),
            heartbeat: timer(heartbeat_interval.map_or(u64::MAX, clock::nanos)),
            release_at: clock::now() + clock::nanos(RELEASE_INTERVAL),
            cut_at: u64::MAX,
            cutting: false,
            drain_until: 0,
        }
    }

    /// Runs until `stop` is set and the event source is woken, or until the model's thread has
    /// gone.
    pub fn run(mut self, stop: &AtomicBool) -> Result<()> {
        // `Relaxed` is enough: the flag guards no data, and the wakeup that follows it is a system
        // call.
        while !stop.load(Ordering::Relaxed) {
            for pid in self.event_source.new_programs() {
                // The queue is only full while a file system hangs.
                let _ = self.new_programs.try_send(pid);
            }
            self.event_source.maintain()?;
            self.end_cut(false)?;
            // No new tick is sent until the last is drained, so ticks do not pile up while the
            // model is stalled.
            if self.pool.watermark >= self.drain_until && !self.cutting {
                self.handle_commands();
                self.push_due_ticks()?;
            }
            let drained = self.pool.drain(
                &mut self.event_source.streams(),
                clock::now() - clock::nanos(WATERMARK_LAG),
            );
            self.event_source.set_pool_full(matches!(drained, Drained::PoolFull));
            match drained {
                Drained::Completely => self.event_source.wait(self.sleep_time())?,
                Drained::PoolFull if self.pool.wait(POOL_TIMEOUT) => {}
                Drained::PoolFull | Drained::ReaderGone => return Ok(()),
            }
        }
        self.end_cut(true)?;
        self.handle_commands();
        let end = self.event_source.stop()?;
        self.pool.drain_all(&mut self.event_source.streams(), end);
        // The pool closes first, so that the model need not wait while the kernel frees the rings
        // and probes.
        drop(self.pool);
        Ok(())
    }

    fn handle_commands(&mut self) {
        for command in self.commands.try_iter() {
            match command {
                SessionCommand::Toggle(toggle) => self.toggles.push(toggle),
                SessionCommand::Note(text) => {
                    self.drain_until = self.event_source.push_boundary(synthetic_kind::NOTE, &text)
                }
                SessionCommand::Snapshot => {
                    self.drain_until = self.event_source.push_boundary(synthetic_kind::SNAPSHOT, "")
                }
                SessionCommand::Confirm(done) => done(),
                SessionCommand::Flush => self.flush.due = 0,
                SessionCommand::CutAt(ts) => self.cut_at = self.cut_at.min(ts),
            }
        }
        for toggle in std::mem::take(&mut self.toggles) {
            let is_behind = self.toggles.iter().any(|earlier| earlier.class == toggle.class);
            if is_behind || toggle.on && !self.event_source.prepare(toggle.class) {
                self.toggles.push(toggle);
                continue;
            }
            (toggle.done)(self.event_source.toggle_class(
                toggle.class,
                toggle.on,
                toggle.for_overhead,
            ));
            self.drain_until = clock::now();
        }
    }

    fn push_due_ticks(&mut self) -> Result<()> {
        let now = clock::now();
        if now >= self.release_at {
            self.drain_until = self.event_source.push_boundary(synthetic_kind::RELEASE, "");
            self.release_at = self.drain_until + clock::nanos(RELEASE_INTERVAL);
        }
        let flushes = now >= self.flush.due;
        if flushes || now >= self.heartbeat.due {
            self.drain_until =
                self.event_source.tick(if flushes { Tick::PUBLISH } else { Tick::HEARTBEAT })?;
            self.heartbeat.due = self.drain_until.saturating_add(self.heartbeat.interval);
        }
        if flushes {
            self.flush.due = self.drain_until.saturating_add(self.flush.interval);
        }
        if now >= self.cut_at {
            self.event_source.begin_cut()?;
            (self.cutting, self.cut_at) = (true, u64::MAX);
            self.end_cut(false)?;
        }
        Ok(())
    }

    /// Ends the cut that is under way if its task scan is done, or after it is done with `wait`.
    fn end_cut(&mut self, wait: bool) -> Result<()> {
        if self.cutting
            && let Some(end) = self.event_source.end_cut(wait)?
        {
            (self.drain_until, self.cutting) = (end, false);
        }
        Ok(())
    }

    /// Returns how long the loop may sleep.
    fn sleep_time(&self) -> Duration {
        let is_busy = self.cutting || !self.toggles.is_empty() || !self.commands.is_empty();
        if is_busy || self.pool.watermark < self.drain_until {
            return WATERMARK_LAG;
        }
        let due = self.flush.due.min(self.heartbeat.due).min(self.cut_at);
        Duration::from_nanos(due.saturating_sub(clock::now()))
    }
}
