//! Ties the program to instructions of a file, in the scope's processes alone.
//!
//! `uprobe_perf_filter` lets a breakpoint into an address space only if one of its threads has a perf
//! event for it. Those are inherited, so a child is probed from its first instruction, and after exec.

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
use crate::kernel::perf::{self, Counter, Heirs};

type Sites = aya::maps::HashMap<MapData, u32, u64>;

/// What all of a recording's events have in common.
pub struct Scoped {
    tracefs: Tracefs,
    program: OwnedFd,
    /// With the numbers that no event has.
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

/// The rows of one event in the map of sites.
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

/// One trace event. The fields are dropped in this order.
pub struct Event {
    threads: Vec<Counter>,
    /// So many of them, from the first.
    outdated: usize,
    everywhere: Option<Counter>,
    _link: OwnedFd,
    id: u64,
    /// How many sites it has, unless they replace return addresses.
    plain_sites: usize,
    _definition: Definition,
    _rows: Rows,
}

impl Event {
    /// As few as hold all of the sites.
    pub fn for_sites(
        scoped: &Arc<Scoped>,
        file: &File,
        sites: &[ProbeSite],
        threads: &[u32],
    ) -> io::Result<Vec<Self>> {
        share_out(sites).iter().map(|sites| Self::new(scoped, file, sites, threads)).collect()
    }

    fn new(
        scoped: &Arc<Scoped>,
        file: &File,
        sites: &[ProbeSite],
        threads: &[u32],
    ) -> io::Result<Self> {
        let rows = Rows::new(scoped, sites)?;
        let (definition, id) = scoped.tracefs.define(rows.number, file, sites)?;
        let threads = open(id, threads, Heirs::ProbedLater)?;
        // This one has the kernel place the breakpoints of all, and it carries the program.
        let own = perf::trace_event(id, std::process::id(), Heirs::None)?;
        let cookie =
            Cookie { function: rows.number, pairing: pairing::BY_SITE, ..Cookie::zeroed() };
        let link =
            sys::link_perf_event(scoped.program.as_fd(), own.0.as_fd(), bytemuck::cast(cookie))?;
        let plain_sites = sites.iter().filter(|site| !site.on_return()).count();
        Ok(Self {
            threads,
            outdated: 0,
            everywhere: None,
            _link: link,
            id,
            plain_sites,
            _definition: definition,
            _rows: rows,
        })
    }

    pub fn add_threads(&mut self, threads: &[u32]) -> io::Result<()> {
        self.threads.extend(open(self.id, threads, Heirs::Probed)?);
        Ok(())
    }

    /// For each process that it gives up, the kernel locks every other that maps the file, once for
    /// each site, and holds up all forks on the host meanwhile. With many, that takes seconds. It
    /// does so only once if the event is for every process, which is then the lesser harm.
    pub fn prepare_to_close(&mut self, processes: usize) {
        /// About a quarter of a second's worth.
        const MAX_VISITS: usize = 100_000;
        if processes * processes * self.plain_sites > MAX_VISITS {
            self.everywhere = perf::trace_event_everywhere(self.id).ok();
        }
    }

    pub fn mark_stale(&mut self) {
        self.outdated = self.threads.len();
    }

    pub fn close_stale(&mut self) {
        self.threads.drain(..std::mem::take(&mut self.outdated));
    }
}

fn open(id: u64, threads: &[u32], heirs: Heirs) -> io::Result<Vec<Counter>> {
    let has_exited = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
    let opened = threads.iter().map(|&tid| perf::trace_event(id, tid, heirs));
    opened.filter(|event| !event.as_ref().is_err_and(has_exited)).collect()
}

/// An event's sites must differ in their [`site_key`], and be all of one kind.
fn share_out(sites: &[ProbeSite]) -> Vec<Vec<ProbeSite>> {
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
        let events = share_out(&[0x1010, 0x1020, 0x2010, 0x1010, 0x3030].map(site));
        let offsets = |sites: &Vec<ProbeSite>| Vec::from_iter(sites.iter().map(|it| it.offset));
        let offsets = Vec::from_iter(events.iter().map(offsets));
        assert_eq!(offsets, [vec![0x1010, 0x1020, 0x3030], vec![0x2010], vec![0x1010]]);
    }
}
