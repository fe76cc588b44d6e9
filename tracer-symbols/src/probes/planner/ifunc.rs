//! Finds the code behind an IFUNC, a symbol whose address a resolver function chooses when the file
//! is loaded. The resolver is untrusted code, so it is read and never run.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::binary::elf::Elf;
use crate::live::mapping::Region;
use crate::live::maps;
use crate::probes::decode::instruction::Flow;
use crate::probes::image::Image;
use crate::untrusted::Pid;

/// Processes on one machine make the same choice unless they are configured otherwise, so no more
/// than this many are read.
const MAX_PROCESSES: usize = 256;
const MAX_SLOTS: usize = 4;
const MAX_CANDIDATES: usize = 64;

/// Returns the start of each implementation that should be probed. Also returns a warning if
/// nothing shows which one runs.
pub(crate) fn implementations(
    image: &Image,
    resolver: &Range<u64>,
    mapped_by: &[(Pid, Region)],
) -> Result<(BTreeSet<u64>, Option<String>)> {
    let mut chosen = choices(image, resolver, mapped_by);
    if chosen.is_empty() {
        // A command that we launch has our processor and our environment, so it will choose as we
        // did.
        chosen = choices(image, resolver, &own_copies(image));
    }
    let mut warning = None;
    if chosen.is_empty() {
        chosen = candidates(image, resolver)?;
        warning = (chosen.len() > 1).then(|| {
            format!(
                "it is an IFUNC, and no running process shows its choice; all {} functions that \
                 its resolver names are probed, and direct calls to them count too",
                chosen.len()
            )
        });
    }
    Ok((chosen, warning))
}

/// Returns the implementations that these processes chose, by reading the GOT slots that the loader
/// filled.
fn choices(image: &Image, resolver: &Range<u64>, mapped_by: &[(Pid, Region)]) -> BTreeSet<u64> {
    let slots = image.relocations().iter().filter(|each| each.value == resolver.start);
    let slots: Vec<u64> = slots.take(MAX_SLOTS).map(|each| each.address).collect();
    let read = |(pid, region): &(Pid, Region)| {
        let within = image.code_offset(resolver).ok()?.0.checked_sub(region.file_offset.0)?;
        let loaded = region.start.0.checked_add(Some(within).filter(|&at| at < region.size)?)?;
        let bias = loaded.wrapping_sub(resolver.start);
        slots.iter().find_map(|slot| {
            let mut bytes = [0; 8];
            pid.read_memory(slot.wrapping_add(bias), &mut bytes).ok()?;
            let start = u64::from_le_bytes(bytes).wrapping_sub(bias);
            // The process may have written anything in the slot.
            (image.extent_from(start).is_some() && start != resolver.start).then_some(start)
        })
    };
    mapped_by.iter().take(MAX_PROCESSES).filter_map(read).collect()
}

/// Returns the recorder's own mappings of files with the same build id.
fn own_copies(image: &Image) -> Vec<(Pid, Region)> {
    let Some(id) = image.elf.build_id(image.file) else { return Vec::new() };
    let is_same = |region: &Region| {
        let file = File::open(&region.path).ok().filter(|_| region.path.is_absolute());
        file.and_then(|file| Elf::read(&file)?.build_id(&file)).is_some_and(|other| other == id)
    };
    let pid = Pid::own();
    maps::executable(pid).into_iter().filter(is_same).map(|region| (pid, region)).collect()
}

/// Returns the functions whose addresses the resolver takes.
fn candidates(image: &Image, resolver: &Range<u64>) -> Result<BTreeSet<u64>> {
    const UNKNOWN: &str = "it is an IFUNC whose choice cannot be read from its resolver, and may \
                           lie in another file such as the vdso; probe the implementation by name";
    let code = image.decode(resolver).context(UNKNOWN)?;
    // glibc asks the loader, through a pointer, for the vdso's function.
    let delegates = code.iter().any(|each| match each.flow {
        Flow::Call(None) | Flow::Pointer | Flow::Unknown => true,
        Flow::Jump(target) => !resolver.contains(&target),
        _ => false,
    });
    let function = |address| image.extent_from(address).map(|extent| extent.start);
    let references = code.iter().filter_map(|each| each.reference);
    let found: BTreeSet<u64> =
        references.filter_map(|at| function(at).or_else(|| function(image.pointer(at)?))).collect();
    ensure!(!delegates && (1..=MAX_CANDIDATES).contains(&found.len()), UNKNOWN);
    Ok(found)
}
