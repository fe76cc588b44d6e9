//! The loop of the capture thread, which owns the event source. It drains and merges the rings,
//! handles commands from other threads, and inserts the records that mark time for the model.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::orders::{Order, Switch};
use crate::capture::{BatchPool, Drained};
use crate::kernel::{EventSource, clock};
use crate::records::{Tick, synthetic_kind};

/// How long the loop waits for a free batch before it attends to the kernel again.
const STALL: Duration = Duration::from_millis(50);
/// The loop drains up to this long ago, since a record is stamped before it is written. A record
/// that takes longer arrives late, and the model moves it to its own current time.
const SLACK: Duration = Duration::from_millis(1);

/// How often the model releases files. A file is closed the second time that it is found unused.
const RELEASE: Duration = Duration::from_secs(2);

/// A periodic deadline, in nanoseconds.
struct Timer {
    interval: u64,
    due: u64,
}

pub struct Conductor {
    event_source: EventSource,
    pool: BatchPool,
    orders: Receiver<Order>,
    /// The class toggles that must wait for the kernel, and any later ones of the same classes.
    switches: Vec<Switch>,
    flush: Timer,
    pulse: Timer,
    release_at: u64,
    /// When the next cut is due, or `u64::MAX` if none has been asked for.
    cut_at: u64,
    cutting: bool,
    /// The time of the latest synthetic record. The loop does not sleep until it has drained that
    /// far.
    awaited: u64,
}

impl Conductor {
    /// `heartbeat_interval` is how often the model completes its rows between flushes, if at all.
    pub fn new(
        event_source: EventSource,
        pool: BatchPool,
        orders: Receiver<Order>,
        flush_interval: Duration,
        pulse_interval: Option<Duration>,
    ) -> Self {
        let timer = |interval| Timer { interval, due: 0 };
        Self {
            event_source,
            pool,
            orders,
            switches: Vec::new(),
            flush: timer(clock::nanos(flush_interval)),
            pulse: timer(pulse_interval.map_or(u64::MAX, clock::nanos)),
            release_at: clock::now() + clock::nanos(RELEASE),
            cut_at: u64::MAX,
            cutting: false,
            awaited: 0,
        }
    }

    /// Runs until `stop` is set and the event source is woken, or until the model's thread has
    /// gone.
    pub fn run(mut self, stop: &AtomicBool) -> Result<()> {
        // `Relaxed` is enough: the flag guards no data, and the wakeup that follows it is a system
        // call.
        while !stop.load(Ordering::Relaxed) {
            self.event_source.maintain()?;
            self.end_cut(false)?;
            // No new tick is sent until the last is drained, so ticks do not pile up while the
            // model is stalled.
            if self.pool.watermark >= self.awaited && !self.cutting {
                self.obey();
                self.keep_time()?;
            }
            let drained = self
                .pool
                .drain(&mut self.event_source.streams(), clock::now() - clock::nanos(SLACK));
            self.event_source.set_pool_full(matches!(drained, Drained::PoolFull));
            match drained {
                Drained::Completely => self.event_source.wait(self.patience())?,
                Drained::PoolFull if self.pool.wait(STALL) => {}
                Drained::PoolFull | Drained::ReaderGone => return Ok(()),
            }
        }
        self.end_cut(true)?;
        self.obey();
        let end = self.event_source.stop()?;
        self.pool.drain_all(&mut self.event_source.streams(), end);
        // The pool closes first, so that the model need not wait while the kernel frees the rings
        // and probes.
        drop(self.pool);
        Ok(())
    }

    fn obey(&mut self) {
        for order in self.orders.try_iter() {
            match order {
                Order::Switch(switch) => self.switches.push(switch),
                Order::Note(text) => {
                    self.awaited = self.event_source.push_boundary(synthetic_kind::NOTE, &text)
                }
                Order::Snapshot => {
                    self.awaited = self.event_source.push_boundary(synthetic_kind::SNAPSHOT, "")
                }
                Order::Confirm(done) => done(),
                Order::Flush => self.flush.due = 0,
                Order::CutAt(ts) => self.cut_at = self.cut_at.min(ts),
            }
        }
        for switch in std::mem::take(&mut self.switches) {
            let is_behind = self.switches.iter().any(|earlier| earlier.class == switch.class);
            if is_behind || switch.on && !self.event_source.prepare(switch.class) {
                self.switches.push(switch);
                continue;
            }
            (switch.done)(self.event_source.toggle_class(
                switch.class,
                switch.on,
                switch.for_overhead,
            ));
            self.awaited = clock::now();
        }
    }

    fn keep_time(&mut self) -> Result<()> {
        let now = clock::now();
        if now >= self.release_at {
            self.awaited = self.event_source.push_boundary(synthetic_kind::RELEASE, "");
            self.release_at = self.awaited + clock::nanos(RELEASE);
        }
        let flushes = now >= self.flush.due;
        if flushes || now >= self.pulse.due {
            self.awaited =
                self.event_source.tick(if flushes { Tick::PUBLISH } else { Tick::HEARTBEAT })?;
            self.pulse.due = self.awaited.saturating_add(self.pulse.interval);
        }
        if flushes {
            self.flush.due = self.awaited.saturating_add(self.flush.interval);
        }
        if now >= self.cut_at {
            self.event_source.begin_cut()?;
            (self.cutting, self.cut_at) = (true, u64::MAX);
            self.end_cut(false)?;
        }
        Ok(())
    }

    fn end_cut(&mut self, wait: bool) -> Result<()> {
        if self.cutting
            && let Some(end) = self.event_source.end_cut(wait)?
        {
            (self.awaited, self.cutting) = (end, false);
        }
        Ok(())
    }

    /// Returns how long the loop may sleep.
    fn patience(&self) -> Duration {
        let is_busy = self.cutting || !self.switches.is_empty() || !self.orders.is_empty();
        if is_busy || self.pool.watermark < self.awaited {
            return SLACK;
        }
        let due = self.flush.due.min(self.pulse.due).min(self.cut_at);
        Duration::from_nanos(due.saturating_sub(clock::now()))
    }
}
