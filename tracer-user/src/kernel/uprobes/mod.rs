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

use anyhow::Result;
pub use cost::TrapCost;
pub use hits::{Meter, Totals};

use super::Probes;
use super::bpf::Programs;
use crate::records::Detached;
use links::{Linker, Links};

pub struct Uprobes {
    pub meter: Arc<Meter>,
    files: Vec<attach::Placed>,
}

impl Uprobes {
    pub fn attach(probes: &Probes, programs: &mut Programs, cpu: u32) -> Result<Self> {
        programs.set_arguments(&probes.arguments)?;
        let linker = Linker::new(programs.load_probe()?, cpu);
        let files = attach::all(probes, &linker)?;
        let meter = Meter::new(programs.map_fd("HITS")?, programs.probe_settings, linker)?;
        Ok(Self { meter: Arc::new(meter), files })
    }

    /// Returns at once; hits go on for as long as the kernel takes over it.
    pub fn detach(&mut self, function: u16) {
        self.meter.note_detached(function, Detached::OVER_RATE);
        let links = self.files.iter_mut().filter_map(|file| file.links.remove(&function));
        drop_later(links.collect::<Links>());
    }

    /// Detaches the probes of the files that somebody writes to, and returns their functions.
    pub fn leave_changing_files(&mut self) -> Vec<u16> {
        let mut functions = Vec::new();
        for mut file in self.files.extract_if(.., |file| file.guard.is_breached()) {
            functions.extend(&file.functions);
            drop_later((file.take_links().collect::<Links>(), file));
        }
        functions.iter().for_each(|&it| self.meter.note_detached(it, Detached::FILE_CHANGED));
        functions
    }
}

fn drop_later(links: impl Send + 'static) {
    // If there is no thread to be had, they are dropped here.
    let _ = std::thread::Builder::new().spawn(|| drop(links));
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        drop(self.files.iter_mut().flat_map(attach::Placed::take_links).collect::<Links>());
    }
}
