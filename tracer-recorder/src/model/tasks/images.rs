//! Follows each process's image (its program and mappings) through exec, fork and `mmap`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use tracer_format::schema::{self, Class, Name, Nanos, ProcessId, Rows};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{Address, FileIdentity, FileOffset, LiveMapping, Region, runtimes};

use super::regions::Opener;
use super::runtimes::attach_named_runtime;
use crate::model::Model;
use crate::model::host::Host;
use crate::model::state::{AddressSpace, Mapping, OngoingExec, Process};
use crate::records::{Mapped, NewImage, Task};

/// An exec maps the program, its loader and the vdso. More than this means that its end was lost.
const MAX_EXEC_MAPPINGS: usize = 64;

/// A read of `/proc` that times out is retried only this often, since each that hangs keeps a
/// thread.
const MAX_TRIES: u32 = 4;
const RETRY_INTERVAL: Nanos = 1_000_000_000;

impl Model {
    /// Handles the beginning of an exec. The mappings that follow are collected until it ends.
    pub(in crate::model) fn new_image(&mut self, image: &NewImage) {
        if let Some(process) = self.registry.process_of_pid(image.pid) {
            process.image.space = None;
            process.image.exec = Some(OngoingExec { began: self.now, regions: Vec::new() });
        }
    }

    pub(in crate::model) fn mapped(&mut self, mapped: &Mapped, path: &[u8]) {
        let Some(process) = self.registry.process_of_pid(mapped.pid) else { return };
        let image = &mut process.image;
        match (&mut image.exec, &image.space) {
            (Some(OngoingExec { regions, .. }), _) if regions.len() < MAX_EXEC_MAPPINGS => {
                regions.push(region(mapped, path))
            }
            (Some(_), _) => image.mark_incomplete(),
            (None, Some(space)) => {
                let host = &mut *self.host;
                let pid = Pid(process.pid);
                let mut opener =
                    Opener { host, pid, now: self.now, unsettled: &mut image.unsettled };
                let mappings = opener.mappings(space, &region(mapped, path));
                if mappings.iter().any(|mapping| mapping.generated) {
                    self.host.follow_jit(process.id, pid);
                }
                let is_runtime = mappings.iter().any(|it| runtimes::is_named(&it.info.path));
                insert(process, mappings, self.now, &mut self.rows);
                if is_runtime {
                    attach_named_runtime(&mut *self.host, process, self.now);
                }
            }
            (None, None) => {}
        }
    }

    /// Tells the host which mappings are still live, so that it can close the other files.
    pub(in crate::model) fn release_files(&mut self) {
        let mut uses = Vec::new();
        for Process { id, pid, image, .. } in self.registry.processes.values() {
            uses.extend(image.space.iter().flat_map(|space| space.mappings()).map(|mapping| {
                LiveMapping {
                    process: *id,
                    pid: Pid(*pid),
                    module: mapping.module,
                    start: Address(mapping.start),
                    generated: mapping.generated,
                }
            }));
        }
        self.host.release(self.now, &uses);
    }

    /// Brings the image of a described task's process up to date, and returns the task's `exe`.
    pub(super) fn update_image(&mut self, task: &Task, new_process: bool) -> Option<Name> {
        let creator = self.registry.threads.get(&task.creator);
        let inherited = creator.filter(|_| new_process && task.cause == Task::FORKED);
        let inherited = inherited.and_then(|creator| self.registry.processes.get(&creator.process));
        let parent = inherited.map(|it| (it.id, Pid(it.pid), it.image.unsettled.clone()));
        let inherited =
            inherited.map(|parent| (parent.image.exe.clone(), parent.image.space.clone()));
        let process = self.registry.processes.get_mut(&task.process)?;
        let image = &mut process.image;

        let exec_began = image.exec.as_ref().map(|exec| exec.began);
        let execed = task.cause == Task::EXECED
            || exec_began.is_some_and(|began| self.losses.any_since(Class::Lifecycle, began));
        let mapped = if execed { image.exec.take() } else { None };
        if execed {
            (image.exe, image.space, image.timeouts) = (None, None, (0, 0));
            self.host.inherit_jit(process.id, None);
            image.runtime = Default::default();
        }
        // A task that is exiting has no stack any more.
        if task.start_stack != 0 {
            image.start_stack = task.start_stack;
        }
        if task.flags & (Task::IN_SCOPE | Task::KERNEL_THREAD) != Task::IN_SCOPE {
            return image.exe.clone().filter(|_| process.threads_in_scope > 0);
        }
        if image.space.is_none() && image.exec.is_none() {
            match (mapped.filter(|exec| !exec.regions.is_empty()), inherited) {
                (Some(OngoingExec { regions, .. }), _) => {
                    let host = &mut *self.host;
                    let pid = Pid(process.pid);
                    let unsettled = &mut image.unsettled;
                    let space = Opener { host, pid, now: self.now, unsettled }.space(&regions);
                    // The program is mapped before its loader.
                    let program = space.find(regions[0].start);
                    image.exe = program.map(|(mapping, _)| mapping.info.path.clone());
                    image.space = Some(Arc::new(space));
                }
                (None, Some((exe, Some(space)))) => {
                    if let Some((parent, pid, unsettled)) = parent {
                        image.unsettled = unsettled;
                        if space.mappings().any(|mapping| mapping.generated) {
                            self.host.follow_jit(parent, pid);
                            self.host.inherit_jit(process.id, Some(parent));
                        }
                    }
                    (image.exe, image.space) = (exe, Some(space));
                }
                (None, inherited) => {
                    image.exe = image.exe.take().or(inherited.and_then(|(exe, _)| exe));
                    read_from_proc(&mut *self.host, process, self.now);
                }
            }
            publish_mappings(process, self.now, &mut self.rows);
            attach_named_runtime(&mut *self.host, process, self.now);
        }
        process.image.exe.clone()
    }
}

/// Returns the mappings in which to look up a stack's addresses. There are none during an exec.
pub fn current_mappings<'a>(
    host: &mut dyn Host,
    process: &'a mut Process,
    now: Nanos,
    rows: &mut Rows,
) -> Option<&'a AddressSpace> {
    let (tries, tried) = process.image.timeouts;
    let is_due = (1..MAX_TRIES).contains(&tries) && now - tried > RETRY_INTERVAL;
    if (process.image.space.is_none() || is_due) && process.image.exec.is_none() {
        read_from_proc(host, process, now);
        publish_mappings(process, now, rows);
    }
    if let Some(space) = &process.image.space {
        let unsettled = &mut process.image.unsettled;
        let settled = Opener { host, pid: Pid(process.pid), now, unsettled }.settle(space);
        insert(process, settled, now, rows);
    }
    process.image.space.as_deref()
}

/// Adds mappings to the process's address space, and rows for what is then at their addresses. A
/// later one can lie within an earlier one.
fn insert(process: &mut Process, mappings: Vec<Mapping>, ts: Nanos, rows: &mut Rows) {
    let start = mappings.iter().map(|mapping| mapping.start).min();
    let end = mappings.iter().map(|mapping| mapping.end).max();
    let (Some(space), Some(start), Some(end)) = (&mut process.image.space, start, end) else {
        return;
    };
    let space = Arc::make_mut(space);
    mappings.into_iter().for_each(|mapping| space.insert(mapping));
    rows.mappings.extend(space.overlapping(start, end).map(|it| row(it, process.id, ts)));
}

/// Adds a row of `mappings` for each of the process's current mappings.
pub fn publish_mappings(process: &Process, ts: Nanos, rows: &mut Rows) {
    let mappings = process.image.space.iter().flat_map(|space| space.mappings());
    rows.mappings.extend(mappings.map(|mapping| row(mapping, process.id, ts)));
}

fn read_from_proc(host: &mut dyn Host, process: &mut Process, now: Nanos) {
    let found = host.image(Pid(process.pid), process.image.start_stack);
    process.image.timeouts =
        (if found.is_err() { process.image.timeouts.0.saturating_add(1) } else { 0 }, now);
    let found = found.unwrap_or_default();
    let regions = found.as_ref().map_or(&[][..], |found| &found.regions);
    let unsettled = &mut process.image.unsettled;
    let space = Opener { host, pid: Pid(process.pid), now, unsettled }.space(regions);
    process.image.space = Some(Arc::new(space));
    if let Some(found) = found {
        process.image.exe = Some(found.exe);
    }
}

fn region(mapped: &Mapped, path: &[u8]) -> Region {
    let &Mapped { major, minor, inode, generation, .. } = mapped;
    let generation = Some(generation as u32).filter(|&generation| generation != 0);
    let identity = FileIdentity { major, minor, inode, generation };
    Region {
        start: Address(mapped.start),
        size: mapped.size,
        file_offset: FileOffset(mapped.file_offset),
        path: OsStr::from_bytes(path).into(),
        identity,
    }
}

fn row(mapping: &Mapping, process_id: ProcessId, ts: Nanos) -> schema::Mapping {
    schema::Mapping {
        ts,
        process_id,
        start: mapping.start as i64,
        size: (mapping.end - mapping.start) as i64,
        file_offset: mapping.file_offset as i64,
        path: mapping.info.path.clone(),
        build_id: mapping.info.build_id.clone(),
    }
}
