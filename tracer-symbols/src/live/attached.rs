//! Keeps the runtime of each process that has one.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracer_common::runtimes::RuntimeSettings;

use super::mapping::Target;
use super::modules::{ModuleId, Modules};
use crate::address::{Address, FileOffset};
use crate::binary::elf::Elf;
use crate::runtimes::{self, Binary, Build, Memory, Runtime};
use crate::untrusted::Pid;

const MAX_NOTICES: usize = 64;

/// Something that the recorder is to pass on.
pub enum RuntimeEvent {
    /// The eBPF programs are to use these settings for the program with this `start_stack`.
    Settings(u64, Box<RuntimeSettings>),
    /// The user is to be told why a runtime gets only native frames.
    Notice(String),
}

/// What a binary holds, and its headers. This is `None` if it holds no runtime.
type Examined = Option<(Elf, Result<Arc<dyn Build>, String>)>;

pub(crate) struct Attached {
    pub runtime: Box<dyn Runtime>,
    start_stack: u64,
    /// The tag of its settings. A fork has its parent's.
    pub tag: u32,
}

#[derive(Default)]
pub(crate) struct AttachedRuntimes {
    /// The worker fills each cell, which it can also do after it has timed out.
    binaries: FxHashMap<ModuleId, Arc<OnceLock<Examined>>>,
    processes: FxHashMap<Pid, Attached>,
    told: FxHashSet<String>,
    pub events: Vec<RuntimeEvent>,
}

impl AttachedRuntimes {
    pub(crate) fn of(&mut self, target: Target) -> Option<&mut Attached> {
        self.processes.get_mut(&target.pid).filter(|it| it.start_stack == target.start_stack)
    }

    /// Attaches to the runtime in `module`, whose code at `offset` the process has at `address`.
    /// Returns whether the module holds one that is supported, or `None` if that is not known yet.
    pub(crate) fn attach(
        &mut self,
        modules: &mut Modules,
        target: Target,
        module: ModuleId,
        (address, offset): (Address, FileOffset),
    ) -> Option<bool> {
        let cell = self.binaries.entry(module).or_default().clone();
        if cell.get().is_none() {
            let cell = cell.clone();
            modules.with_file(module, move |file| _ = cell.set(examine(file)))?;
        }
        let Some((elf, build)) = cell.get()? else { return Some(false) };
        let build = match build {
            Ok(build) => build.clone(),
            Err(reason) => {
                self.tell(reason.clone());
                return Some(false);
            }
        };
        let bias = elf.load_bias(address, offset)?;
        let start_stack = target.start_stack;
        let runtime = build.attach(bias);
        let tag = FxBuildHasher.hash_one((module, bias)) as u32 | 1;
        self.processes.insert(target.pid, Attached { runtime, start_stack, tag });
        Some(true)
    }

    /// Asks the process's runtime for its settings, and for any failure.
    pub(crate) fn poll(&mut self, target: Target, wants_settings: bool, memory: &mut dyn Memory) {
        let Some(Attached { runtime, tag, .. }) = self.of(target) else { return };
        let settings = wants_settings.then(|| runtime.settings(memory)).flatten();
        let settings = settings.map(|settings| Box::new(RuntimeSettings { tag: *tag, ..settings }));
        if let Some(reason) = runtime.take_failure() {
            self.tell(reason);
        }
        self.events.extend(settings.map(|it| RuntimeEvent::Settings(target.start_stack, it)));
    }

    fn tell(&mut self, reason: String) {
        if self.told.len() < MAX_NOTICES && self.told.insert(reason.clone()) {
            self.events.push(RuntimeEvent::Notice(reason));
        }
    }

    /// Forgets the processes and the binaries that are not among these.
    pub(crate) fn keep_only(
        &mut self,
        pids: &FxHashSet<Pid>,
        has_module: impl Fn(ModuleId) -> bool,
    ) {
        self.processes.retain(|pid, _| pids.contains(pid));
        self.binaries.retain(|&module, _| has_module(module));
    }
}

fn examine(file: &std::fs::File) -> Examined {
    let binary = Binary::read(file)?;
    let build = runtimes::examine(&binary)?;
    Some((binary.elf, build))
}
