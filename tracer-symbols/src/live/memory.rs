//! Reads the memory of running processes, a page at a time.
//!
//! A read can block, so it runs on the worker. That costs two context switches, so a page is kept
//! for all the stacks that were copied before it was read.

use std::collections::HashMap;

use crossbeam_channel::Receiver;
use tracer_format::schema::Nanos;

use super::clock;
use super::mapping::Target;
use crate::runtimes::Memory;
use crate::untrusted::{JobResult, Pid, Worker};

const PAGE: usize = 4096;
/// With this many pages kept, all are dropped.
const MAX_PAGES: usize = 2048;
/// One question about a stack reads at most this many pages.
const MAX_READS: u32 = 4096;

type Contents = Option<Box<[u8; PAGE]>>;

#[derive(Default)]
pub(crate) struct Pages {
    /// Each page, with when it was read. Other users choose the addresses, so the map uses the seeded
    /// hasher.
    pages: HashMap<(Pid, u64), (Nanos, Contents)>,
    /// The reads that have timed out. Nothing more is read of such a process until its read ends.
    stuck: HashMap<Pid, Receiver<Contents>>,
}

/// The memory of one process, as it is at some time after `target.ts`.
pub(crate) struct ProcessMemory<'a> {
    pages: &'a mut Pages,
    worker: &'a mut Worker,
    target: Target,
    reads: u32,
}

impl Pages {
    pub(crate) fn of<'a>(
        &'a mut self,
        worker: &'a mut Worker,
        target: Target,
    ) -> ProcessMemory<'a> {
        ProcessMemory { pages: self, worker, target, reads: 0 }
    }

    pub(crate) fn clear(&mut self) {
        self.pages = HashMap::new();
    }
}

impl ProcessMemory<'_> {
    fn page(&mut self, address: u64) -> Option<&[u8; PAGE]> {
        let Pages { pages, stuck } = &mut *self.pages;
        let pid = self.target.live_thread;
        if pages.get(&(pid, address)).is_none_or(|(read_at, _)| *read_at < self.target.ts) {
            stuck.retain(|_, late| late.try_recv().is_err_and(|error| error.is_empty()));
            self.reads += 1;
            if stuck.contains_key(&pid) || self.reads > MAX_READS {
                return None;
            }
            let read_at = clock::now() as Nanos;
            let contents = match self.worker.run(move || read_page(pid, address)) {
                JobResult::Done(contents) => contents,
                JobResult::Late(late) => return stuck.insert(pid, late).and(None),
                JobResult::Refused | JobResult::Failed => return None,
            };
            if pages.len() >= MAX_PAGES {
                pages.clear();
            }
            pages.insert((pid, address), (read_at, contents));
        }
        pages.get(&(pid, address))?.1.as_deref()
    }
}

fn read_page(pid: Pid, address: u64) -> Contents {
    let mut page = Box::new([0; PAGE]);
    pid.read_memory(address, &mut *page).ok().map(|()| page)
}

impl Memory for ProcessMemory<'_> {
    fn read(&mut self, mut address: u64, mut to: &mut [u8]) -> Option<()> {
        while !to.is_empty() {
            let within = address as usize % PAGE;
            let part = to.split_off_mut(..to.len().min(PAGE - within))?;
            part.copy_from_slice(&self.page(address - within as u64)?[within..][..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}
