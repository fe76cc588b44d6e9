//! Reads the memory of running processes, a page at a time.
//!
//! A read can block, so it runs on the worker. That costs two context switches, so a page is kept
//! for all the stacks that were copied before it was read.

use std::collections::HashMap;

use tracer_format::schema::Nanos;

use super::clock;
use super::mapping::Target;
use crate::runtimes::{Direct, Job, Memory, Times};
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
    /// The `start_stack` that each id was last found to have, and when.
    identities: HashMap<Pid, (Nanos, Option<u64>)>,
    /// The reads that have timed out, each of which says whether it still runs. Nothing more is read of
    /// such a process until then.
    stuck: HashMap<Pid, Box<dyn Fn() -> bool + Send>>,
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
        (self.pages, self.identities) = Default::default();
    }
}

impl ProcessMemory<'_> {
    /// Runs one read of the process, unless it has called exec since the stack or its id has been
    /// reused. Then the memory would be another program's.
    fn run<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(Pid) -> T + Send + 'static,
    ) -> Option<T> {
        let Target { live_thread, start_stack, ts, .. } = self.target;
        let known =
            self.pages.identities.get(&live_thread).filter(|(checked_at, _)| *checked_at >= ts);
        if let Some(&(_, found)) = known {
            return (found == Some(start_stack)).then(|| self.run_on_worker(read))?;
        }
        let checked_at = clock::now() as Nanos;
        let (result, found) = self.run_on_worker(move |pid| (read(pid), pid.start_stack()))?;
        self.pages.identities.insert(live_thread, (checked_at, found));
        (found == Some(start_stack)).then_some(result)
    }

    fn run_on_worker<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(Pid) -> T + Send + 'static,
    ) -> Option<T> {
        let stuck = &mut self.pages.stuck;
        let pid = self.target.live_thread;
        stuck.retain(|_, is_running| is_running());
        self.reads += 1;
        if stuck.contains_key(&pid) || self.reads > MAX_READS {
            return None;
        }
        match self.worker.run(move || read(pid)) {
            JobResult::Done(result) => Some(result),
            JobResult::Late(late) => {
                let is_running = move || late.try_recv().is_err_and(|error| error.is_empty());
                stuck.insert(pid, Box::new(is_running)).and(None)
            }
            JobResult::Refused | JobResult::Failed => None,
        }
    }

    fn page(&mut self, address: u64) -> Option<&[u8; PAGE]> {
        let key = (self.target.live_thread, address);
        if self.pages.pages.get(&key).is_none_or(|(read_at, _)| *read_at < self.target.ts) {
            let read_at = clock::now() as Nanos;
            let contents = self.run(move |pid| read_page(pid, address))?;
            let pages = &mut self.pages.pages;
            if pages.len() >= MAX_PAGES {
                pages.clear();
            }
            pages.insert(key, (read_at, contents));
        }
        self.pages.pages.get(&key)?.1.as_deref()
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

    fn read_now(&mut self, addresses: &[u64]) -> Option<Vec<Option<u64>>> {
        let addresses = addresses.to_vec();
        self.run(move |pid| pid.read_words(&addresses).ok())?
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        Some(self)
    }

    fn times(&self) -> Times {
        Times { stack: self.target.ts, now: clock::now() as Nanos }
    }
}

impl Direct for ProcessMemory<'_> {
    fn run_job(&mut self, job: Job) -> Option<()> {
        self.run(|pid| job(&mut Uncached { pid, reads: 0 }))
    }
}

/// A process's memory, for a job on the worker. Each read is a system call.
struct Uncached {
    pid: Pid,
    reads: u32,
}

impl Memory for Uncached {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        self.reads += to.len().div_ceil(PAGE) as u32;
        (self.reads <= MAX_READS).then(|| self.pid.read_memory(address, to).ok())?
    }
}
