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
use std::thread::{Builder, JoinHandle};

use anyhow::{Result, anyhow};
pub use cost::TrapCost;
pub use hits::{Meter, Totals};

use super::Probes;
use super::bpf::Programs;
use crate::records::Detached;
use attach::Placed;
use links::{Linker, Links};

pub struct Uprobes {
    pub meter: Arc<Meter>,
    probes: Arc<Probes>,
    files: Vec<Placed>,
    /// The thread that is putting them back.
    arriving: Option<JoinHandle<Result<Vec<Placed>>>>,
    /// The threads that are taking probes out.
    leaving: Vec<JoinHandle<()>>,
}

impl Uprobes {
    /// Nothing is probed until [`Self::put_in`].
    pub fn new(probes: Arc<Probes>, programs: &mut Programs, cpu: u32) -> Result<Self> {
        programs.set_arguments(&probes.arguments)?;
        let linker = Linker::new(programs.load_probe()?, cpu);
        let meter = Meter::new(programs.map_fd("HITS")?, programs.probe_settings, linker)?;
        Ok(Self {
            meter: Arc::new(meter),
            probes,
            files: Vec::new(),
            arriving: None,
            leaving: Vec::new(),
        })
    }

    /// Begins to place them on a thread, and says whether [`Self::put_in`] would return at once.
    pub fn prepare(&mut self) -> bool {
        // With others still on their way out, a hit would count twice.
        if self.arriving.is_none() && self.is_settled() {
            let (placing, files) = (self.placing(), std::mem::take(&mut self.files));
            self.arriving = thread().spawn(|| placing(files)).ok();
            return self.arriving.is_none();
        }
        self.arriving.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Places all but those that were detached for good.
    pub fn put_in(&mut self) -> Result<()> {
        self.files = match self.arriving.take() {
            Some(thread) => thread.join().map_err(|_| anyhow!("placing the probes crashed"))?,
            None => self.placing()(std::mem::take(&mut self.files)),
        }?;
        Ok(())
    }

    /// Takes the files that were probed before, if any.
    fn placing(&self) -> impl FnOnce(Vec<Placed>) -> Result<Vec<Placed>> + use<> {
        let (probes, meter) = (self.probes.clone(), self.meter.clone());
        move |mut files| {
            let detached = meter.detached().into_iter().map(|(function, _)| function).collect();
            if files.is_empty() {
                return attach::all(&probes, &detached, &meter.linker);
            }
            files.iter_mut().try_for_each(|it| it.link(&probes, &detached, &meter.linker))?;
            Ok(files)
        }
    }

    /// Returns at once, and hits go on for a while. The files stay guarded.
    pub fn take_out(&mut self) {
        let links = self.files.iter_mut().flat_map(Placed::take_links).collect::<Links>();
        self.drop_later(links);
    }

    fn is_settled(&self) -> bool {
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
            // The writer waits for the probes that are on their way out, too.
            let (links, earlier) =
                (file.take_links().collect::<Links>(), self.leaving.split_off(0));
            self.leaving.extend(thread().spawn(|| {
                drop(links);
                earlier.into_iter().for_each(|thread| drop(thread.join()));
                drop(file);
            }));
        }
        functions.iter().for_each(|&it| self.meter.note_detached(it, Detached::FILE_CHANGED));
        functions
    }

    fn drop_later(&mut self, links: impl Send + 'static) {
        self.leaving.retain(|thread| !thread.is_finished());
        // If there is no thread to be had, they are dropped here.
        self.leaving.extend(thread().spawn(|| drop(links)));
    }
}

fn thread() -> Builder {
    Builder::new().name("tracer-probes".into())
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        drop(self.files.iter_mut().flat_map(Placed::take_links).collect::<Links>());
    }
}
