//! Attaches the eBPF program to instructions of a file, in the scope's processes only.
//!
//! `uprobe_perf_filter` puts a breakpoint into an address space only if one of its threads has a
//! perf event for it. Those events are inherited, so a child is probed from its first instruction,
//! and also after an exec.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aya::maps::MapData;
use bytemuck::Zeroable;
use tracer_common::probes::{Cookie, pairing, site_key};

use super::tracefs::{Definition, Tracefs};
use crate::kernel::ProbeSite;
use crate::kernel::bpf::sys;
use crate::kernel::perf::{self, Counter, Inheritance};

type Sites = aya::maps::HashMap<MapData, u32, u64>;

/// The state that all of a recording's trace events share.
pub struct Scoped {
    tracefs: Tracefs,
    program: OwnedFd,
    /// The `SITES` map, and the event numbers that are not in use.
    sites: Mutex<(Sites, VecDeque<u16>)>,
}

impl Scoped {
    pub fn new(tracefs: Tracefs, program: OwnedFd, sites: Sites) -> Self {
        Self { tracefs, program, sites: Mutex::new((sites, (0..=u16::MAX).collect())) }
    }

    fn sites(&self) -> MutexGuard<'_, (Sites, VecDeque<u16>)> {
        self.sites.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The entries of one trace event in the `SITES` map. Dropping this removes them.
struct Rows {
    scoped: Arc<Scoped>,
    number: u16,
    keys: Vec<u32>,
}

impl Rows {
    fn new(scoped: &Arc<Scoped>, sites: &[ProbeSite]) -> io::Result<Self> {
        let number = scoped.sites().1.pop_front().ok_or(io::ErrorKind::QuotaExceeded)?;
        let keys = sites.iter().map(|site| site_key(number, site.offset)).collect();
        let rows = Self { scoped: scoped.clone(), number, keys };
        for (key, site) in rows.keys.iter().zip(sites) {
            let cookie: u64 = bytemuck::cast(site.cookie);
            let inserted = scoped.sites().0.insert(key, cookie, 0);
            inserted.map_err(io::Error::other)?;
        }
        Ok(rows)
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        let (sites, free) = &mut *self.scoped.sites();
        self.keys.iter().for_each(|key| drop(sites.remove(key)));
        free.push_back(self.number);
    }
}

/// One trace event, with its perf events. The fields must be dropped in this order.
pub struct Event {
    threads: Vec<Counter>,
    /// How many of `threads`, counted from the first, are marked as stale.
    stale: usize,
    everywhere: Option<Counter>,
    _link: OwnedFd,
    id: u64,
    /// How many sites the event has, not counting uretprobes.
    plain_sites: usize,
    _definition: Definition,
    _rows: Rows,
}

impl Event {
    /// Creates the smallest number of events that can hold all of the sites. They are for
    /// these `threads` and the recorder, or without a list for no process at all.
    pub fn for_sites(
        scoped: &Arc<Scoped>,
        file: &File,
        sites: &[ProbeSite],
        threads: Option<&[u32]>,
    ) -> io::Result<Vec<Self>> {
        split_into_events(sites)
            .iter()
            .map(|sites| Self::new(scoped, file, sites, threads))
            .collect()
    }

    fn new(
        scoped: &Arc<Scoped>,
        file: &File,
        sites: &[ProbeSite],
        threads: Option<&[u32]>,
    ) -> io::Result<Self> {
        let rows = Rows::new(scoped, sites)?;
        let (definition, id) = scoped.tracefs.define(rows.number, file, sites)?;
        let counters = open(id, threads.unwrap_or_default(), Inheritance::ProbedLater)?;
        let cookie =
            Cookie { function: rows.number, pairing: pairing::BY_SITE, ..Cookie::zeroed() };
        // Opening this perf event makes the kernel place the breakpoints for all the threads at
        // once. It also carries the eBPF program.
        let carry = |tid| {
            let own = perf::trace_event(id, tid, Inheritance::None)?;
            sys::link_perf_event(scoped.program.as_fd(), own.0.as_fd(), bytemuck::cast(cookie))
        };
        let link = match threads {
            Some(_) => carry(std::process::id())?,
            None => on_brief_thread(|| carry(0))?,
        };
        let plain_sites = sites.iter().filter(|site| !site.on_return()).count();
        Ok(Self {
            threads: counters,
            stale: 0,
            everywhere: None,
            _link: link,
            id,
            plain_sites,
            _definition: definition,
            _rows: rows,
        })
    }

    /// Opens a perf event that the caller must close before this is dropped.
    pub fn open(&self, tid: u32, inheritance: Inheritance) -> io::Result<Counter> {
        perf::trace_event(self.id, tid, inheritance)
    }

    /// Has the kernel place the breakpoints in every process that has a perf event. It does that
    /// when one more process gets an event, so the recorder must have none.
    pub fn place(&self) -> io::Result<()> {
        on_brief_thread(|| self.open(0, Inheritance::None)).map(drop)
    }

    pub fn add_threads(&mut self, threads: &[u32]) -> io::Result<()> {
        self.threads.extend(open(self.id, threads, Inheritance::Probed)?);
        Ok(())
    }

    /// Avoids a slow close when there are many processes. For each process that it releases, the
    /// kernel locks every other process that maps the file, once for each site, and blocks all
    /// forks on the host in the meantime. With many processes that takes seconds. If the event is
    /// opened for every process, the kernel makes only one such pass, which is then the lesser
    /// harm.
    pub fn prepare_to_close(&mut self, processes: usize) {
        /// This many visits take about a quarter of a second.
        const MAX_VISITS: usize = 100_000;
        if processes * processes * self.plain_sites > MAX_VISITS {
            self.everywhere = perf::trace_event_everywhere(self.id).ok();
        }
    }

    pub fn mark_stale(&mut self) {
        self.stale = self.threads.len();
    }

    pub fn close_stale(&mut self) {
        self.threads.drain(..std::mem::take(&mut self.stale));
    }
}

/// Runs `work` on a thread that has gone when this returns. A perf event of that thread then stands
/// for no process, and closing it costs nothing.
fn on_brief_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let (tid, result) = std::thread::scope(|scope| {
        let work = || (rustix::thread::gettid().as_raw_pid(), work());
        let thread = std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("a thread crashed"))
    })?;
    // A thread is joined a little before it lets go of the address space.
    while std::fs::read_link(format!("/proc/self/task/{tid}/exe")).is_ok() {
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    result
}

fn open(id: u64, threads: &[u32], inheritance: Inheritance) -> io::Result<Vec<Counter>> {
    let has_exited = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
    let opened = threads.iter().map(|&tid| perf::trace_event(id, tid, inheritance));
    opened.filter(|event| !event.as_ref().is_err_and(has_exited)).collect()
}

/// Divides sites among trace events. The sites of one event must differ in their [`site_key`], and
/// be either all uretprobes or all plain.
fn split_into_events(sites: &[ProbeSite]) -> Vec<Vec<ProbeSite>> {
    let mut events = Vec::new();
    for on_return in [true, false] {
        let (first, mut taken) = (events.len(), HashMap::<u32, usize>::new());
        for site in sites.iter().filter(|site| site.on_return() == on_return) {
            let earlier = taken.entry(site_key(0, site.offset)).or_default();
            events.resize_with(events.len().max(first + *earlier + 1), Vec::new);
            events[first + *earlier].push(*site);
            *earlier += 1;
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_that_look_alike_to_the_program_are_in_different_events() {
        let site = |offset| ProbeSite { offset, semaphore: 0, cookie: Cookie::zeroed() };
        let events = split_into_events(&[0x1010, 0x1020, 0x2010, 0x1010, 0x3030].map(site));
        let offsets = |sites: &Vec<ProbeSite>| Vec::from_iter(sites.iter().map(|it| it.offset));
        let offsets = Vec::from_iter(events.iter().map(offsets));
        assert_eq!(offsets, [vec![0x1010, 0x1020, 0x3030], vec![0x2010], vec![0x1010]]);
    }
}
