//! Finds static probes (USDT), from the ELF notes that `sys/sdt.h` leaves in a binary.
//!
//! Each note gives the address of a no-op and the operands that hold the probe's arguments, which
//! `operand` parses. A note becomes a site. Nothing here follows control flow.

pub(super) mod operand;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use object::Endianness;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::NoteIterator;
use tracer_common::probes::MAX_ARGUMENTS;

use super::decode::instruction::Flow;
use super::image::Image;
use super::site::Site;
use super::spelling;
use crate::address::FileOffset;
use crate::binary::elf;
use operand::Syntax;
use tracer_format::text;
use tracer_format::text::Pattern;

const MAX_NOTE_BYTES: u64 = 16 << 20;
const NT_STAPSDT: u32 = 3;

/// One location of a static probe. Inlining can give a probe many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub provider: String,
    pub name: String,
    pub address: u64,
    pub semaphore: Option<u64>,
    /// The arguments as the assembler got them, such as `-4@%edi 8@16(%rbp)`.
    pub arguments: String,
}

pub(crate) fn notes(image: &Image) -> Vec<Note> {
    let section = |wanted: &[u8]| image.elf.sections_named(image.file, |name| name == wanted).pop();
    let Some(notes) = section(b".note.stapsdt") else { return Vec::new() };
    let bytes = elf::read_at(image.file, notes.offset, notes.size.min(MAX_NOTE_BYTES));
    let base = section(b".stapsdt.base").map(|base| base.address);
    let mut notes = parse(&bytes.unwrap_or_default(), base);
    // The linker keeps the notes of code that it drops.
    notes.retain(|note| note.address != 0 && image.code_offset(&note.extent(1)).is_ok());
    notes
}

/// Parses the notes. `base` is the address of `.stapsdt.base`. `prelink` moves that section and the
/// code without updating the notes, so the addresses are corrected by as much as it has moved.
pub(crate) fn parse(bytes: &[u8], base: Option<u64>) -> Vec<Note> {
    let notes = NoteIterator::<FileHeader64<Endianness>>::new(Endianness::Little, 4, bytes);
    let Ok(mut notes) = notes else { return Vec::new() };
    let ours = std::iter::from_fn(|| notes.next().ok()?)
        .filter(|note| note.name() == b"stapsdt" && note.n_type(Endianness::Little) == NT_STAPSDT);
    ours.filter_map(|note| {
        let (words, strings) = note.desc().split_first_chunk::<24>()?;
        let [address, linked_base, semaphore] = bytemuck::cast(*words);
        let moved = |address: u64| {
            let distance =
                base.filter(|_| linked_base != 0).map(|now| now.wrapping_sub(linked_base));
            address.wrapping_add(distance.unwrap_or(0))
        };
        let mut strings = strings.split(|&byte| byte == 0).map(text::from_bytes);
        Some(Note {
            provider: strings.next()?,
            name: strings.next()?,
            address: moved(address),
            semaphore: (semaphore != 0).then(|| moved(semaphore)),
            arguments: strings.next().unwrap_or_default(),
        })
    })
    .collect()
}

/// Returns the notes that match `provider` and `name`, either of which may be a glob.
pub(crate) fn find<'a>(notes: &'a [Note], provider: &str, name: &str) -> Result<Vec<&'a Note>> {
    // DTrace writes `query-start` for `query__start`.
    let pattern = |text: &str| [Pattern::new(text), Pattern::new(&text.replace('-', "__"))];
    let providers = pattern(provider);
    let names = pattern(name);
    let matches = |patterns: &[Pattern; 2], text| patterns.iter().any(|each| each.matches(text));
    let found: Vec<_> = notes
        .iter()
        .filter(|note| matches(&providers, &note.provider) && matches(&names, &note.name))
        .collect();
    ensure!(
        !notes.is_empty(),
        "it has no static probes; many programs get them only when built with --enable-dtrace"
    );
    if found.is_empty() {
        let all: BTreeSet<_> = notes.iter().map(|note| (&note.name, note.full_name())).collect();
        let near =
            spelling::nearest(name, all.into_iter().map(|(name, full)| (name.clone(), full)));
        bail!("there is no such static probe; `tracer list functions` shows them{near}");
    }
    Ok(found)
}

impl Note {
    pub(crate) fn full_name(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }

    fn extent(&self, size: u64) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(size)
    }

    /// Returns the note's site, and the text of the first argument that cannot be read, if any. The
    /// arguments after that one are left out too.
    pub(crate) fn site(&self, image: &Image) -> Result<(Site, Option<&str>)> {
        // A kernel may turn a no-op of 5 bytes into a call, which overwrites the red zone.
        let sizes: &[u64] = if image.is_x86() { &[1, 10] } else { &[4] };
        let first = sizes
            .iter()
            .find_map(|&size| image.decode(&self.extent(size)).ok()?.into_iter().next());
        ensure!(
            first.is_some_and(|first| first.flow == Flow::Nop && first.probeable),
            "its note points to {:#x}, where there is no no-op that is safe to probe; was the binary rewritten?",
            self.address
        );
        let syntax = if image.is_x86() { Syntax::X86 } else { Syntax::Arm64 };
        let texts = operand::split(&self.arguments);
        let parse = |text| operand::parse(text, syntax, self.address, &|name| image.variable(name));
        let arguments: Vec<_> =
            texts.iter().copied().take(MAX_ARGUMENTS).map_while(parse).collect();
        let unread = texts.get(arguments.len()).copied();
        let site = Site {
            offset: image.code_offset(&self.extent(1))?,
            function: 0,
            entry: true,
            exit: None,
            semaphore: self.semaphore.map(|address| semaphore(image, address)).transpose()?,
            arguments,
        };
        Ok((site, unread))
    }
}

/// Returns the file offset of a semaphore. The kernel increments these two bytes in every process,
/// so they must be in writable data.
fn semaphore(image: &Image, address: u64) -> Result<FileOffset> {
    let found = image.elf.locate(&(address..address.saturating_add(2)));
    let found = found.filter(|(offset, segment)| segment.writable && offset.0 % 2 == 0);
    Ok(found
        .context(
            "its semaphore is not in the file's writable data, so the kernel cannot set it; \
             define it in the section .probes",
        )?
        .0)
}

/// Returns whether an earlier segment maps the semaphore's page of the file, and is writable until
/// the loader has relocated it. The kernel's `find_ref_ctr_vma` then increments that copy, which
/// the program never reads.
pub(crate) fn is_shadowed(image: &Image, semaphore: FileOffset) -> bool {
    let page = rustix::param::page_size() as u64;
    image.elf.segments.iter().any(|segment| {
        let end = segment.offset.saturating_add(segment.size);
        segment.kind == PT_LOAD
            && segment.writable
            && end <= semaphore.0
            && end.div_ceil(page) > semaphore.0 / page
    })
}
