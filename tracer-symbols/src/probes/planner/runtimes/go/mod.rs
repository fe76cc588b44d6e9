//! Plans the probes of Go's scheduler.
//!
//! `sites` chooses the instructions, `layout` reads the runtime's structures, and `reasons` its reasons
//! to wait. All of that comes from the program itself. The version only says whether the scheduler is
//! one whose every way on and off a thread is known.

mod layout;
mod reasons;
mod sites;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_AARCH64, EM_X86_64};
use tracer_common::async_tasks::async_runtime;

use self::sites::Scheduler;
use super::RuntimePlan;
use crate::binary::elf::{self, Elf};
use crate::binary::static_data::StaticData;
use crate::binary::{dynamic, go_runtime};

/// The releases whose `runtime/proc.go` the sites were chosen from.
const KNOWN: RangeInclusive<u32> = 19..=26;

pub(super) fn plan(file: &File) -> Result<Option<RuntimePlan>> {
    let Some(elf) = Elf::read(file).filter(|elf| go_runtime::is_go(file, elf)) else {
        return Ok(None);
    };
    ensure!(
        elf.is_64 && matches!(elf.machine, EM_X86_64 | EM_AARCH64),
        "goroutines are followed only in 64-bit x86 and arm programs"
    );
    let (oldest, newest) = (KNOWN.start(), KNOWN.end());
    let known = format!("goroutines are followed in Go 1.{oldest} to 1.{newest}");
    let release = release(file, &elf)
        .with_context(|| format!("it does not say which Go built it, and {known}"))?;
    ensure!(KNOWN.contains(&release), "it was built by Go 1.{release}, and {known}");

    let data = StaticData { file, elf: &elf, relocations: &dynamic::relocations(file, &elf) };
    let table = go_runtime::table(data).context("Go's table of functions cannot be read")?;
    let scheduler = Scheduler::new(data, &table);
    let sites = scheduler.sites().context("its scheduler is not as Go's compiler builds it")?;
    let layout = bytemuck::cast(layout::read(data, &scheduler, release)?);
    Ok(Some(RuntimePlan {
        runtime: async_runtime::GO,
        sites,
        layout,
        table: Vec::new(),
        caveat: None,
    }))
}

/// Returns 22 for a program that was built by `go1.22.3`, `go1.22rc1` or `devel go1.22-abc`.
fn release(file: &File, elf: &Elf) -> Option<u32> {
    /// The version follows a header of this size, and a byte that holds its length.
    const HEADER: usize = 32;
    let section = *elf.sections_named(file, |name| name == b".go.buildinfo").first()?;
    let bytes = elf::read_at(file, section.offset, section.size.min(256))?;
    let (&len, rest) = bytes.get(HEADER..)?.split_first()?;
    let (_, version) = str::from_utf8(rest.get(..len.into())?).ok()?.split_once("go1.")?;
    version.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
