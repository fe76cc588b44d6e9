//! Gives a task its id, and its name.

use std::num::NonZeroU16;

use indexmap::IndexMap;
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos, Rows};
use tracer_symbols::Address;
use tracer_symbols::probes::runtimes::tokio_task_name;

use crate::model::state::Process;
use crate::model::tasks::current_mappings;
use crate::model::{Host, Model};
use crate::records::ProcessKey;

/// The tasks of an image that begin at further addresses have no name.
const MAX_NAMES: usize = 16_384;

impl Model {
    /// Returns the id of the task that its runtime knows by `number`. This works without the class.
    pub(in crate::model) fn async_id(
        &mut self,
        process: ProcessKey,
        runtime: AsyncRuntime,
        number: u64,
    ) -> Option<AsyncId> {
        Some(AsyncId::new(self.image_serial(process, runtime)?, number))
    }

    /// Each runtime in an image has a serial number of its own, since each counts its tasks from 1.
    fn image_serial(&mut self, process: ProcessKey, runtime: AsyncRuntime) -> Option<u32> {
        let serials = &mut self.registry.processes.get_mut(&process)?.image.runtime.async_serials;
        if let Some(&(_, serial)) = serials.iter().find(|(known, _)| *known == runtime) {
            return Some(serial);
        }
        let serial = self.async_tasks.last_image.rem_euclid(AsyncId::MAX_IMAGE.into()) as u32 + 1;
        self.async_tasks.last_image += 1;
        serials.push((runtime, serial));
        Some(serial)
    }
}

/// A name among the [`TaskNames`], in the two bytes that each parked task can spare.
#[derive(Clone, Copy)]
pub struct NameIndex(NonZeroU16);

/// The functions with which the tasks of one image begin, by address.
#[derive(Default)]
pub struct TaskNames(IndexMap<u64, Option<Name>>);

impl TaskNames {
    /// `look_up` returns `None` while the code cannot be read, and is then asked again next time.
    pub fn of(
        &mut self,
        entry: u64,
        look_up: impl FnOnce() -> Option<Option<Name>>,
    ) -> Option<NameIndex> {
        let index = match self.0.get_index_of(&entry) {
            Some(index) => index,
            None if entry == 0 || self.0.len() >= MAX_NAMES => return None,
            None => self.0.insert_full(entry, look_up()?).0,
        };
        NonZeroU16::new(index as u16 + 1).map(NameIndex)
    }

    pub fn text(&self, name: Option<NameIndex>) -> Option<Name> {
        self.0.get_index(usize::from(name?.0.get()) - 1)?.1.clone()
    }
}

pub fn function_at(
    address: u64,
    runtime: AsyncRuntime,
    host: &mut dyn Host,
    process: &mut Process,
    now: Nanos,
    rows: &mut Rows,
) -> Option<Option<Name>> {
    let (mapping, offset) = current_mappings(host, process, now, rows)?.find(Address(address))?;
    let wrapped = (runtime == AsyncRuntime::Go).then(|| host.go_wrapped(mapping.module, offset));
    let offset = wrapped.flatten().unwrap_or(offset);
    let symbol = host.code(mapping.module, offset, false)?.function;
    let is_tokio = runtime == AsyncRuntime::Tokio;
    Some(symbol.map(|symbol| if is_tokio { tokio_task_name(&symbol).into() } else { symbol }))
}
