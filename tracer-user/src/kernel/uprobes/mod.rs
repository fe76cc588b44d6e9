//! Breakpoints in other programs: placing them, counting their hits and taking them out.
//!
//! The kernel keeps a breakpoint only while a descriptor of ours is open, so the recorder's death
//! restores every instruction.

mod attach;
mod cost;
mod hits;
mod links;

use std::sync::Arc;

use anyhow::Result;
pub use cost::TrapCost;
pub use hits::{Meter, Totals};

use super::Probes;
use super::bpf::Programs;
use links::{Linker, Links};

pub struct Uprobes {
    pub meter: Arc<Meter>,
    /// By function if they can be detached singly, and otherwise one for all.
    links: Vec<Links>,
}

impl Uprobes {
    pub fn attach(probes: &Probes, programs: &mut Programs, cpu: u32) -> Result<Self> {
        programs.set_arguments(&probes.arguments)?;
        let linker = Linker::new(programs.load_probe()?, cpu);
        let links = attach::all(probes, &linker)?;
        let meter = Meter::new(programs.map_fd("HITS")?, programs.probe_settings, linker)?;
        Ok(Self { meter: Arc::new(meter), links })
    }

    /// Returns at once; hits go on for as long as the kernel takes over it.
    pub fn detach(&mut self, function: u16) {
        self.meter.note_detached(function);
        if let Some(links) = self.links.get_mut(usize::from(function)).map(std::mem::take) {
            // If there is no thread to be had, they are dropped here.
            let _ = std::thread::Builder::new().spawn(|| drop(links));
        }
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        drop(self.links.drain(..).collect::<Links>());
    }
}
