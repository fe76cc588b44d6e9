//! Static probes, from the notes that `sys/sdt.h` leaves in a binary.

pub mod operand;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use object::Endianness;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::NoteIterator;
use tracer_common::probes::MAX_ARGUMENTS;

use super::image::Image;
use super::instruction::Flow;
use super::{Site, names};
use crate::{FileOffset, elf};
use operand::Syntax;
use tracer_format::text;
use tracer_format::text::Pattern;

const MAX_NOTE_BYTES: u64 = 16 << 20;
const NT_STAPSDT: u32 = 3;

/// One place where a probe is. Inlining can give a probe many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub provider: String,
    pub name: String,
    pub address: u64,
    pub semaphore: Option<u64>,
    /// As the assembler got them, such as `-4@%edi 8@16(%rbp)`.
    pub arguments: String,
}

pub fn notes(image: &Image) -> Vec<Note> {
    let section = |wanted: &[u8]| image.elf.sections_named(image.file, |name| name == wanted).pop();
    let Some(notes) = section(b".note.stapsdt") else { return Vec::new() };
    let bytes = elf::read_at(image.file, notes.offset, notes.size.min(MAX_NOTE_BYTES));
    let base = section(b".stapsdt.base").map(|base| base.address);
    let mut notes = parse(&bytes.unwrap_or_default(), base);
    // The linker keeps the notes of code that it drops.
    notes.retain(|note| note.address != 0 && image.code_offset(&note.extent(1)).is_ok());
    notes
}

/// `base` is where `.stapsdt.base` is now. `prelink` moves it and the code, but not the notes.
pub fn parse(bytes: &[u8], base: Option<u64>) -> Vec<Note> {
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

/// The notes that `provider` and `name` mean; either may be a glob.
pub fn find<'a>(notes: &'a [Note], provider: &str, name: &str) -> Result<Vec<&'a Note>> {
    // DTrace writes `query-start` for `query__start`.
    let pattern = |text: &str| [Pattern::new(text), Pattern::new(&text.replace('-', "__"))];
    let (providers, names) = (pattern(provider), pattern(name));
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
        let near = names::nearest(name, all.into_iter().map(|(name, full)| (name.clone(), full)));
        bail!("there is no such static probe; `tracer list functions` shows them{near}");
    }
    Ok(found)
}

impl Note {
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }

    fn extent(&self, size: u64) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(size)
    }

    /// With the first argument that cannot be read, if any. Those after it are left out too.
    pub fn site(&self, image: &Image) -> Result<(Site, Option<&str>)> {
        // A kernel may turn a no-op of 5 bytes into a call, which overwrites the red zone.
        let sizes: &[u64] = if image.is_x86() { &[1, 10] } else { &[4] };
        let first = sizes
            .iter()
            .find_map(|&size| image.decode(&self.extent(size)).ok()?.into_iter().next());
        ensure!(
            first.is_some_and(|first| first.flow == Flow::Nothing && first.probeable),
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

/// The kernel adds to these two bytes in every process, so they had better be the right ones.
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

/// Whether an earlier segment maps the same page of the file, and is writable until the loader
/// has relocated it. `find_ref_ctr_vma` then counts in that copy, which the program never reads.
pub fn is_shadowed(image: &Image, semaphore: FileOffset) -> bool {
    let page = rustix::param::page_size() as u64;
    image.elf.segments.iter().any(|segment| {
        let end = segment.offset.saturating_add(segment.size);
        segment.kind == PT_LOAD
            && segment.writable
            && end <= semaphore.0
            && end.div_ceil(page) > semaphore.0 / page
    })
}
