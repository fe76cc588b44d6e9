//! Finds tokio's tasks in a Rust program, and the sites at which they can be followed.
//!
//! Every task points to a vtable, which `vtables` finds by its shape. It gives the place of the
//! task's id, and functions that no compiler can inline away. `polls` chooses where a poll is seen
//! to begin and end, `names` finds a symbol that names each future, and `wakers` describes the code
//! that wakes tasks, by the paths in `causes`. They all read the program through `code`.

mod causes;
mod code;
mod emulated;
mod names;
mod polls;
pub(super) mod task_name;
mod vtables;
mod wakers;

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use memchr::memmem;
use tracer_common::async_tasks::{AsyncLayout, async_runtime};
use tracer_common::tokio::{FIRST_PAGE, PAGE_SHIFT, TaskKind, role};

use self::code::Code;
use super::{RuntimePlan, RuntimeSite};
use crate::binary::elf::{Elf, read_at};
use crate::probes::image::Image;

/// Every version asserts this as a poll begins.
const STARTS_POLL: &str = "assertion failed: next.is_notified()";
const MAX_SECTION_BYTES: u64 = 1 << 30;
const CHUNK: u64 = 1 << 20;

/// These take a new task as an argument, one for each kind of scheduler.
const SPAWNERS: [&str; 3] = [
    "tokio::runtime::task::list::OwnedTasks::bind_inner",
    "tokio::runtime::blocking::pool::Spawner::spawn_task",
    "tokio::task::local::Shared::schedule",
];

/// A future calls this to keep the waker of its task before it waits.
const CLONE: &str = "tokio::runtime::task::waker::clone_waker";

const STRIPPED: &str = "it is stripped, so its tasks have no names or reasons; to keep its symbols, \
                        build it with strip = \"debuginfo\"";

pub(super) fn plan(file: &File) -> Result<Option<RuntimePlan>> {
    let Some(elf) = Elf::read(file).filter(|elf| is_rust(file, elf)) else { return Ok(None) };
    if find_text(file, &elf, STARTS_POLL).is_empty() {
        return Ok(None);
    }
    let image = Image::read(file, |_| None)?;
    follow(&Code::new(&image)).map(Some).context("its tokio tasks cannot be followed")
}

fn follow(code: &Code) -> Result<RuntimePlan> {
    let vtables = vtables::find(code);
    ensure!(!vtables.is_empty(), "their layout is not known; tokio 1.23 or later is needed");
    let tasks = names::name(code, vtables);
    let polls::Polls { mut roles, probed } = polls::find(code, &tasks)?;
    for task in tasks.iter().filter(|task| !task.vtable.is_blocking) {
        roles.insert(code.entry_site(task.vtable.schedule)?, role::WAKE);
    }
    for spawner in spawners(code) {
        roles.extend(code.entry_site(spawner).ok().map(|site| (site, role::SPAWN)));
    }

    for clone in code.named(CLONE) {
        let site = emulated::site(code, clone).or_else(|| code.entry_site(clone).ok());
        roles.extend(site.map(|site| (site, role::CLONE)));
    }

    let mut table = BTreeMap::new();
    for (address, site) in wakers::call_sites(code) {
        table.insert(u32::try_from(address)?, bytemuck::cast(site));
    }
    for names::Task { vtable, entry } in tasks {
        let entry = u32::try_from(entry.unwrap_or(0))?;
        let (id_offset, has_own_sites) = (vtable.id_offset, probed.contains(&vtable.poll).into());
        let kind = TaskKind { entry, id_offset, has_own_sites, mark: TaskKind::MARK };
        table.insert(u32::try_from(vtable.address)?, bytemuck::cast(kind));
    }

    let first_page = roles.keys().next().map_or(0, |address| address >> PAGE_SHIFT);
    let mut layout = AsyncLayout::zeroed();
    layout.0[FIRST_PAGE] = first_page << PAGE_SHIFT;
    let site = |(address, role): (u64, u8)| {
        let page = u16::try_from((address >> PAGE_SHIFT) - first_page);
        let value = page.ok().context("it has more than 256 MiB of code")?;
        let offset = code.image.code_offset(&(address..address.saturating_add(1)))?;
        Ok(RuntimeSite { offset, role, value })
    };
    let sites = roles.into_iter().map(site).collect::<Result<_>>()?;
    let (table, caveat) = (Vec::from_iter(table), code.paths.is_empty().then_some(STRIPPED));
    Ok(RuntimePlan { runtime: async_runtime::TOKIO, sites, layout, table, caveat })
}

/// Without the first of [`SPAWNERS`], a new task is seen as its scheduler queues it, at the price
/// of a hit for each wake too.
fn spawners(code: &Code) -> Vec<u64> {
    let mut found = Vec::from_iter(SPAWNERS.into_iter().flat_map(|name| code.named(name)));
    if !code.has_any_in(SPAWNERS[0]) {
        let queues = |path: &String| {
            path.strip_prefix("tokio::runtime::scheduler::").is_some_and(|rest| {
                rest.ends_with("::schedule_task")
                    || rest.starts_with("current_thread") && rest.ends_with("::schedule")
            })
        };
        let functions = code.paths.iter().filter(|(_, paths)| paths.iter().any(queues));
        found.extend(functions.map(|(&start, _)| start));
    }
    found
}

/// The compiler signs the section `.comment`, which stripping keeps. A file without one may be
/// anything but Go.
fn is_rust(file: &File, elf: &Elf) -> bool {
    match elf.sections_named(file, |name| name == b".comment").first() {
        Some(comment) => read_at(file, comment.offset, comment.size.min(CHUNK))
            .is_some_and(|text| memmem::find(&text, b"rustc").is_some()),
        None => elf.sections_named(file, |name| name == b".gopclntab").is_empty(),
    }
}

/// Returns the addresses of a constant text.
fn find_text(file: &File, elf: &Elf, text: &str) -> Vec<u64> {
    let mut found = Vec::new();
    scan(file, elf, b".rodata", text.len() as u64 - 1, |address, bytes| {
        found.extend(memmem::find_iter(bytes, text).map(|at| address.wrapping_add(at as u64)));
    });
    found
}

/// Visits a section in chunks, each with its address. A chunk includes the first `overlap` bytes of
/// the next.
fn scan(file: &File, elf: &Elf, name: &[u8], overlap: u64, mut visit: impl FnMut(u64, &[u8])) {
    let Some(&section) = elf.sections_named(file, |it| it == name).first() else { return };
    let size = section.size.min(MAX_SECTION_BYTES);
    for start in (0..size).step_by(CHUNK as usize) {
        let length = (size - start).min(CHUNK + overlap);
        let Some(bytes) = read_at(file, section.offset.saturating_add(start), length) else {
            break;
        };
        visit(section.address.wrapping_add(start), &bytes);
    }
}
