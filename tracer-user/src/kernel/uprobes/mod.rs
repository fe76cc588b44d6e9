//! Breakpoints in other programs: placing them, counting their hits and taking them out.
//!
//! The kernel keeps a breakpoint only while a descriptor of ours is open, so the recorder's death
//! restores every instruction.

mod attach;
mod cost;
mod guard;
mod hits;
mod links;

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
pub use cost::TrapCost;
pub use hits::{Meter, Totals};

use super::Probes;
use super::bpf::Programs;
use crate::records::Detached;
use links::{Linker, Links};

pub struct Uprobes {
    pub meter: Arc<Meter>,
    probes: Arc<Probes>,
    files: Vec<attach::Placed>,
    /// The threads that are taking probes out.
    leaving: Vec<JoinHandle<()>>,
}

impl Uprobes {
    /// Nothing is probed until [`Self::put_in`].
    pub fn new(probes: Arc<Probes>, programs: &mut Programs, cpu: u32) -> Result<Self> {
        programs.set_arguments(&probes.arguments)?;
        let linker = Linker::new(programs.load_probe()?, cpu);
        let meter = Meter::new(programs.map_fd("HITS")?, programs.probe_settings, linker)?;
        Ok(Self { meter: Arc::new(meter), probes, files: Vec::new(), leaving: Vec::new() })
    }

    /// Places all but those that were detached for good. With others still on their way out, a hit
    /// would count twice.
    pub fn put_in(&mut self) -> Result<()> {
        let detached = self.meter.detached().into_iter().map(|(function, _)| function).collect();
        self.files = attach::all(&self.probes, &detached, &self.meter.linker)?;
        Ok(())
    }

    /// Returns at once; hits go on until [`Self::is_settled`].
    pub fn take_out(&mut self) {
        let mut files = std::mem::take(&mut self.files);
        self.drop_later((
            files.iter_mut().flat_map(attach::Placed::take_links).collect::<Links>(),
            files,
        ));
    }

    pub fn is_settled(&self) -> bool {
        self.leaving.iter().all(JoinHandle::is_finished)
    }

    /// For good. It returns at once too.
    pub fn detach(&mut self, function: u16) {
        self.meter.note_detached(function, Detached::OVER_RATE);
        let links = self.files.iter_mut().filter_map(|file| file.links.remove(&function));
        let links = links.collect::<Links>();
        self.drop_later(links);
    }

    /// Detaches the probes of the files that somebody writes to, and returns their functions.
    pub fn leave_changing_files(&mut self) -> Vec<u16> {
        let mut functions = Vec::new();
        for mut file in Vec::from_iter(self.files.extract_if(.., |file| file.guard.is_breached())) {
            functions.extend(&file.functions);
            self.drop_later((file.take_links().collect::<Links>(), file));
        }
        functions.iter().for_each(|&it| self.meter.note_detached(it, Detached::FILE_CHANGED));
        functions
    }

    fn drop_later(&mut self, links: impl Send + 'static) {
        self.leaving.retain(|thread| !thread.is_finished());
        // If there is no thread to be had, they are dropped here.
        self.leaving.extend(std::thread::Builder::new().spawn(|| drop(links)));
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        drop(self.files.iter_mut().flat_map(attach::Placed::take_links).collect::<Links>());
    }
}
