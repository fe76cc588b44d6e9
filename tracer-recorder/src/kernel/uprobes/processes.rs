//! Places the probes of one file in chosen processes, and in no others.
//!
//! The kernel puts breakpoints into every private, read-only mapping of a probed file, so a process
//! that merely copies the file must not have its perf event. One event on one thread covers a whole
//! process, since `uprobe_perf_filter` compares address spaces. Nothing inherits it, so this works
//! before Linux 6.12 too, and costs a fork or an exec nothing.

use std::collections::HashMap;
use std::io;

use anyhow::{Context, Result, anyhow};
use tracer_symbols::probes::InodeIdentity;
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{Region, maps};

use super::Uprobes;
use super::attach::{View, remedy};
use super::code::{BREAKPOINT, Code};
use super::events::Event;
use super::guard::Guard;
use crate::kernel::ProbedFile;
use crate::kernel::perf::{Counter, Inheritance};

/// The probes in one file. The fields must be dropped in this order.
pub struct ProcessProbes {
    /// The events that a process's children inherit until they call exec.
    bequests: HashMap<Pid, Vec<Counter>>,
    processes: HashMap<Pid, Vec<Counter>>,
    events: Vec<Event>,
    pub code: Code,
    guard: Guard,
}

impl Uprobes {
    /// Prepares a file's probes. No process has them yet. The caller must check afterwards that the
    /// file was not written to since it was decoded.
    pub fn for_processes(&self, probed: &ProbedFile) -> Result<ProcessProbes> {
        let scoped = self.scoped.as_ref().map_err(|why| anyhow!("{why}"))?;
        let guard = Guard::new(&probed.file, &self.mailbox);
        let code = Code::read(&probed.file, &probed.sites).context("it cannot be read")?;
        let _view = View::of(probed)?;
        let events = Event::for_sites(scoped, &probed.file, &probed.sites, None)
            .map_err(|error| anyhow!("the kernel refuses its probes: {}", remedy(&error)))?;
        let (bequests, processes) = Default::default();
        Ok(ProcessProbes { bequests, processes, events, code, guard })
    }
}

impl ProcessProbes {
    fn open(&self, thread: Pid, inheritance: Inheritance) -> io::Result<Vec<Counter>> {
        self.events.iter().map(|event| event.open(thread.0, inheritance)).collect()
    }

    /// Gives the probes to a process, for as long as this `thread` of it lives. Code that it has
    /// mapped already only gets breakpoints from [`Self::place`].
    pub fn add(&mut self, pid: Pid, thread: Pid) -> io::Result<()> {
        self.processes.insert(pid, self.open(thread, Inheritance::Later)?);
        Ok(())
    }

    /// Has the thread's future children probed from their first instruction until their exec, which
    /// then waits while the kernel takes the probes away. It fails before Linux 6.12.
    pub fn bequeath(&mut self, pid: Pid, thread: Pid) -> io::Result<()> {
        if !self.bequests.contains_key(&pid) {
            self.bequests.insert(pid, self.open(thread, Inheritance::UntilExec)?);
        }
        Ok(())
    }

    /// Takes the probes from the children that have only inherited them.
    pub fn revoke_bequests(&mut self) {
        self.bequests.clear();
    }

    pub fn remove(&mut self, pid: Pid) {
        self.bequests.remove(&pid);
        self.processes.remove(&pid);
    }

    /// Puts the breakpoints into all processes that have been added. The kernel waits for an RCU
    /// grace period, and visits every process that maps the file.
    pub fn place(&self) -> io::Result<()> {
        self.events.iter().try_for_each(Event::place)
    }

    /// Returns whether the thread's memory has a breakpoint at each site that it maps as code.
    pub fn are_in(&self, thread: Pid, file: &InodeIdentity) -> bool {
        let has_all = |region: &Region| {
            let (start, offset) = (region.start.0, region.file_offset.0);
            let windows = Vec::from_iter(self.code.within(offset..offset + region.size));
            // An aligned word never reaches past the end of the mapping.
            let words = windows.iter().map(|it| (start + it.breakpoint - offset) & !7);
            let Ok(words) = thread.read_words(&Vec::from_iter(words)) else { return false };
            windows.iter().zip(words).all(|(window, word)| {
                let stored = &window.bytes[(window.breakpoint - window.start) as usize..];
                // The kernel may turn a breakpoint into a call, so any change counts.
                word.is_some_and(|word| {
                    let found = word.to_le_bytes();
                    !found[window.breakpoint as usize % 8..]
                        .starts_with(&stored[..BREAKPOINT.len()])
                })
            })
        };
        maps::executable(thread).iter().filter(|region| file.may_be(region)).all(has_all)
    }

    pub fn saw_writer(&self) -> bool {
        self.guard.saw_writer()
    }

    /// Returns whether the file still has the code that the breakpoints were placed in.
    pub fn fits(&self, probed: &ProbedFile) -> bool {
        Code::read(&probed.file, &probed.sites).is_ok_and(|code| code == self.code)
    }
}
