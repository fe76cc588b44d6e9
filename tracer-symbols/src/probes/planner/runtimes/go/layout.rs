//! Reads what the eBPF code needs to know of the structures of Go's runtime.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use tracer_common::goroutines::{G_BYTES, GoLayout};

use super::reasons;
use super::sites::Scheduler;
use crate::binary::go_types::GoStruct;
use crate::binary::static_data::StaticData;

pub(super) fn read(data: StaticData, scheduler: &Scheduler, release: u32) -> Result<GoLayout> {
    let mut layout = offsets(data, scheduler.has("coroswitch_m"))
        .context("it does not describe the types of Go's runtime")?;
    reasons::read(data, &mut layout).context("it lacks Go's words for why a goroutine waits")?;
    if let (19, Some(mutex)) = (release, scheduler.outside("sync.runtime_SemacquireMutex")) {
        layout.mutex_from_site = mutex.start.wrapping_sub(scheduler.entry("park_m")?) as i32;
        layout.mutex_from_entry = mutex.start.wrapping_sub(data.elf.entry) as i32;
        layout.mutex_len = mutex.end.saturating_sub(mutex.start).try_into().unwrap_or(0);
    }
    let variables = variables(scheduler).unwrap_or_default().into_iter();
    let distances =
        variables.filter_map(|it| i32::try_from(it.wrapping_sub(data.elf.entry) as i64).ok());
    layout.goroutine_lists.iter_mut().zip(distances).for_each(|(slot, it)| *slot = it);
    Ok(layout)
}

fn offsets(data: StaticData, has_coroutines: bool) -> Option<GoLayout> {
    let g = GoStruct::goroutine(data)?;
    let (m, registers) = (g.target("m")?, g.member("sched")?);
    let saved = |name| g.offset("sched")?.checked_add(registers.offset(name)?);
    let mut layout = GoLayout {
        g_id: g.offset("goid")?,
        g_status: g.offset("atomicstatus")?,
        g_wait_reason: g.offset("waitreason")?,
        g_preempt: g.offset("preempt")?,
        g_entry: g.offset("startpc")?,
        g_saved_ip: saved("pc")?,
        g_saved_fp: saved("bp")?,
        g_thread: g.offset("m")?,
        m_current: m.offset("curg")?,
        m_preempt_off: m.offset("preemptoff")?,
        timer_when: g.target("timer")?.offset("when")?,
        ..GoLayout::zeroed()
    };
    if has_coroutines {
        layout.g_coroutine = g.offset("coroarg")?;
        layout.g_coroutine_exits = g.offset("coroexit")?;
        layout.coroutine_next = g.target("coroarg")?.offset("gp")?;
    }
    (usize::from(layout.g_entry) < G_BYTES).then_some(layout)
}

/// Returns the addresses of the variables that `allgadd` uses. A stripped program does not name the
/// list of all goroutines, but in a running process it can be told from the others.
fn variables(scheduler: &Scheduler) -> Result<Vec<u64>> {
    let extent = scheduler.function("allgadd")?;
    let mut found = Vec::from_iter(scheduler.decode(&extent)?.iter().filter_map(|it| it.reference));
    if !scheduler.is_x86() {
        let code = scheduler.code(&extent)?;
        let words = Vec::from_iter(code.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let pairs = words.array_windows().zip((extent.start..extent.end).step_by(4));
        found.extend(pairs.filter_map(|(&pair, address)| loaded_from_page(pair, address)));
    }
    found.retain(|&address| address > extent.end && address % 8 == 0);
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

/// Returns the address of the word that an `adrp` at `address` and an `ldr` or `str` after it access.
fn loaded_from_page([adrp, access]: [u32; 2], address: u64) -> Option<u64> {
    let is_pair = adrp & 0x9f00_0000 == 0x9000_0000
        && access & 0xff80_0000 == 0xf900_0000
        && access >> 5 & 31 == adrp & 31;
    let pages = ((adrp >> 5 << 13 | (adrp >> 29 & 3) << 11) as i32) >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    is_pair.then_some(page.wrapping_add(8 * u64::from(access >> 10 & 0xfff)))
}
