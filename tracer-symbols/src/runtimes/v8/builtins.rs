//! Recognises V8's builtins: the interpreter, and the stubs that compiled code calls.
//!
//! They are generated when V8 is built, and linked into the binary. An isolate may copy them next to
//! its compiled code, as a second mapping of the file or as anonymous memory. So they are recognised
//! by their contents.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::binary::call_frames::CallFrames;
use crate::binary::elf;
use crate::runtimes::{Binary, Memory};

const PAGE: u64 = 4096;
/// A page is known by this many of its first bytes.
const SIGNATURE_BYTES: usize = 512;
const MIN_BYTES: u64 = 512 << 10;
const MAX_BYTES: u64 = 8 << 20;
/// Each worker thread can have a copy.
const MAX_COPIES: usize = 256;
/// With this many other pages known, all are forgotten.
const MAX_OTHER_PAGES: usize = 4096;

/// The builtins of one binary.
#[derive(Default)]
pub(super) struct Builtins {
    addresses: Range<u64>,
    /// The offset of each signature, or `None` if it has several.
    offsets: FxHashMap<u64, Option<u32>>,
}

impl Builtins {
    /// The builtins are the one large piece of code that has no unwind table. That holds in a
    /// stripped binary too.
    pub(super) fn find(binary: &Binary, alignment: u64) -> Option<Self> {
        let text = binary.elf.sections_named(binary.file, |name| name == b".text").pop()?;
        let text = text.address..text.address.checked_add(text.size)?;
        let call_frames = CallFrames::eh_frame(binary.file, &binary.elf);
        let holes = call_frames.fdes().windows(2).map(|it| it[0].extent.end..it[1].extent.start);
        let holes = holes.filter(|hole| text.contains(&hole.start) && text.contains(&hole.end));
        let hole = holes.max_by_key(|hole| hole.end.saturating_sub(hole.start))?;
        let addresses = hole.start.checked_next_multiple_of(alignment)?..hole.end;
        let size = addresses.end.checked_sub(addresses.start);
        let size = size.filter(|size| (MIN_BYTES..MAX_BYTES).contains(size))?;
        let bytes = elf::read_at(binary.file, binary.elf.locate(&addresses)?.0.0, size)?;
        let mut offsets = FxHashMap::default();
        for (offset, piece) in
            bytes.windows(SIGNATURE_BYTES).enumerate().step_by(alignment as usize)
        {
            let entry = offsets.entry(FxBuildHasher.hash_one(piece));
            entry.and_modify(|known| *known = None).or_insert(Some(offset as u32));
        }
        Some(Self { addresses, offsets })
    }

    fn at(&self, start: u64) -> Range<u64> {
        start..start.saturating_add(self.addresses.end - self.addresses.start)
    }
}

/// Where one process has the builtins.
pub(super) struct Copies {
    known: Vec<Range<u64>>,
    /// The program chooses these addresses, so the set uses the seeded hasher.
    other_pages: HashSet<u64>,
}

impl Copies {
    pub(super) fn new(builtins: &Builtins, bias: u64) -> Self {
        let mapped = builtins.at(builtins.addresses.start.wrapping_add(bias));
        Self { known: vec![mapped], other_pages: HashSet::new() }
    }

    pub(super) fn is_known(&self, address: u64) -> bool {
        self.known.iter().any(|copy| copy.contains(&address))
    }

    /// Returns whether there is a builtin at `address`, which must be in code.
    pub(super) fn contains(
        &mut self,
        address: u64,
        builtins: &Builtins,
        memory: &mut dyn Memory,
    ) -> bool {
        let page = address - address % PAGE;
        if self.is_known(address) {
            return true;
        }
        if self.other_pages.contains(&page) {
            return false;
        }
        let Some(piece) = memory.bytes(page, SIGNATURE_BYTES) else { return false };
        let offset = builtins.offsets.get(&FxBuildHasher.hash_one(&piece[..])).copied().flatten();
        let Some(offset) = offset else {
            if self.other_pages.len() >= MAX_OTHER_PAGES {
                self.other_pages.clear();
            }
            self.other_pages.insert(page);
            return false;
        };
        if self.known.len() >= MAX_COPIES {
            self.known.truncate(1);
        }
        self.known.push(builtins.at(page.saturating_sub(offset.into())));
        self.is_known(address)
    }
}
