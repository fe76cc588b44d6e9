//! Follows each process's image (its program and mappings) through exec, fork and `mmap`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use tracer_format::schema::{self, Class, Name, Nanos, ProcessId, Rows};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{Address, FileIdentity, FileOffset, LiveMapping, Region, runtimes};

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
        match (&mut process.image.exec, &mut process.image.space) {
            (Some(OngoingExec { regions, .. }), _) if regions.len() < MAX_EXEC_MAPPINGS => {
                regions.push(region(mapped, path))
            }
            (Some(_), _) => process.image.mark_incomplete(),
            (None, Some(space)) => {
                let Some(mapping) =
                    open(&mut *self.host, process.pid, &region(mapped, path), self.now)
                else {
                    return;
                };
                if mapping.generated {
                    self.host.follow_jit(process.id, Pid(process.pid));
                }
                self.rows.mappings.push(row(&mapping, process.id, self.now));
                let is_runtime = runtimes::is_named(&mapping.info.path);
                Arc::make_mut(space).insert(mapping);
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
                    let space = space(&mut *self.host, process.pid, &regions, self.now);
                    // The program is mapped before its loader.
                    let program = space.find(regions[0].start);
                    image.exe = program.map(|(mapping, _)| mapping.info.path.clone());
                    image.space = Some(Arc::new(space));
                }
                (None, Some((exe, Some(space)))) => (image.exe, image.space) = (exe, Some(space)),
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
    process.image.space.as_deref()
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
    process.image.space = Some(Arc::new(space(host, process.pid, regions, now)));
    if let Some(found) = found {
        process.image.exe = Some(found.exe);
    }
}

fn space(host: &mut dyn Host, pid: u32, regions: &[Region], ts: Nanos) -> AddressSpace {
    let mut space = AddressSpace::default();
    for mapping in regions.iter().filter_map(|region| open(host, pid, region, ts)) {
        space.insert(mapping);
    }
    space
}

/// Opens a region's module. Returns `None` for `[vsyscall]`, which lies in the kernel's address
/// range.
fn open(host: &mut dyn Host, pid: u32, region: &Region, ts: Nanos) -> Option<Mapping> {
    let start = region.start.0;
    let end =
        start.checked_add(region.size).filter(|&end| end > start && end <= i64::MAX as u64)?;
    let (module, info) = host.open(Pid(pid), region, ts);
    // For anonymous memory, perf reports the address as the file offset.
    let is_file =
        region.path.is_absolute() && !region.path.as_os_str().as_bytes().starts_with(b"//");
    let file_offset = if is_file { region.file_offset.0 } else { 0 };
    let path = region.path.as_os_str().as_bytes();
    let anonymous = ["//anon", "[anon", "[heap]", "/memfd:", "/dev/zero"];
    let generated =
        path.is_empty() || anonymous.iter().any(|name| path.starts_with(name.as_bytes()));
    Some(Mapping { start, end, file_offset, module, info, inode: region.identity.inode, generated })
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
