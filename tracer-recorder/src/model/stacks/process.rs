//! Answers the unwinder's questions about one process.

use tracer_format::schema::{CutReason, Nanos, ProcessId, Rows};
use tracer_symbols::runtimes::Place;
use tracer_symbols::unwind::{Frame, Layout, Rule};
use tracer_symbols::{Address, Target};

use crate::model::host::Host;
use crate::model::state::{AddressSpace, Mapping, Process, ProcessRuntime};
use crate::model::tasks::{attach_runtime, current_mappings, target};

/// The code of one process at the time of a stack.
pub struct ProcessCode<'a> {
    pub host: &'a mut dyn Host,
    pub space: &'a AddressSpace,
    pub id: ProcessId,
    pub target: Target,
    runtime: &'a mut ProcessRuntime,
}

impl<'a> ProcessCode<'a> {
    /// Returns `None` during an exec, when the process has no mappings.
    pub fn of(
        host: &'a mut dyn Host,
        process: &'a mut Process,
        now: Nanos,
        rows: &mut Rows,
    ) -> Option<Self> {
        current_mappings(host, process, now, rows)?;
        let target = target(host, process, now);
        let image = &mut process.image;
        Some(Self {
            host,
            space: image.space.as_deref()?,
            id: process.id,
            target,
            runtime: &mut image.runtime,
        })
    }

    pub fn has_runtime(&self) -> bool {
        self.runtime.attached.is_some()
    }

    pub fn attach_runtime(&mut self, mapping: &Mapping) {
        attach_runtime(self.host, self.target, self.runtime, mapping);
    }

    pub fn place(&self, mapping: &Mapping) -> Place {
        match self.runtime.attached {
            Some(module) if module == mapping.module => Place::Own,
            _ if mapping.generated => Place::Generated,
            _ => Place::Other,
        }
    }

    /// Returns the rule for a frame in `mapping`, given the one from the tables of its binary.
    pub fn rule(&mut self, frame: &Frame, mapping: &Mapping, native: Option<Rule>) -> Rule {
        let place = self.place(mapping);
        let is_asked = self.has_runtime() && place != Place::Other;
        let by_runtime =
            is_asked.then(|| self.host.runtime_rule(self.target, frame, place)).flatten();
        let otherwise =
            if mapping.generated { Rule::Generated } else { Rule::Stop(CutReason::Unreadable) };
        by_runtime.or(native).unwrap_or(otherwise)
    }

    pub fn mapping(&self, address: Address) -> Option<Address> {
        self.space.find(address).map(|(mapping, _)| Address(mapping.start))
    }

    /// Generated code is not read for this, so any address in it passes.
    pub fn is_return_address(&mut self, address: Address) -> Option<bool> {
        let Some((mapping, offset)) = self.space.find(address) else { return Some(false) };
        if mapping.generated {
            Some(true)
        } else {
            self.host.is_return_address(mapping.module, offset)
        }
    }

    pub fn infer(&mut self, frame: &Frame) -> Option<Layout> {
        self.host.generated_layout(self.target, frame)
    }
}
