//! Turns the regions that a process maps into mappings of modules.
//!
//! Two kinds cannot be settled at once, and are looked at again when a later stack needs them: a
//! file that changed after it was mapped, and memory that the process is still copying its code to.

use tracer_format::schema::Nanos;
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{MovedCode, Region};

use crate::model::host::Host;
use crate::model::state::{AddressSpace, Mapping, Unsettled};

/// A process has at most this many unsettled mappings, and the oldest is given up first.
const MAX_UNSETTLED: usize = 16;
/// The last of these comes over half a minute after the mapping.
const MAX_TRIES: u32 = 9;
/// This is the time before the second look for moved code. Each further one is four times as long.
const FIRST_RETRY: Nanos = 2_000_000;

/// Opens the regions of one process at one time.
pub(super) struct Opener<'a> {
    pub host: &'a mut dyn Host,
    pub pid: Pid,
    pub now: Nanos,
    pub unsettled: &'a mut Vec<Unsettled>,
}

impl Opener<'_> {
    /// Returns the address space that consists of these regions.
    pub(super) fn space(&mut self, regions: &[Region]) -> AddressSpace {
        self.unsettled.clear();
        let mut space = AddressSpace::default();
        for mapping in regions.iter().filter_map(|region| self.open(region, 0)) {
            space.insert(mapping);
        }
        let copies = regions.iter().filter(|region| region.may_hold_moved_code());
        for mapping in self.moved_code(copies.cloned().collect()) {
            space.insert(mapping);
        }
        space
    }

    /// Returns the mappings to add to `space` for a new region, in order.
    pub(super) fn mappings(&mut self, space: &AddressSpace, region: &Region) -> Vec<Mapping> {
        let Some(mapping) = self.open(region, 0) else { return Vec::new() };
        // A JIT reports its memory thousands of times a second, but hardly ever in a file's place.
        let may_be_copy = region.may_hold_moved_code()
            && space.overlapping(mapping.start, mapping.end).any(|old| !old.generated);
        let moved = if may_be_copy { self.copies(region, &mapping, 0) } else { Vec::new() };
        std::iter::once(mapping).chain(moved).collect()
    }

    /// Looks again at the unsettled mappings that are due, and returns those that take their place.
    pub(super) fn settle(&mut self, space: &AddressSpace) -> Vec<Mapping> {
        let due = Vec::from_iter(self.unsettled.extract_if(.., |it| it.due <= self.now));
        let mut settled = Vec::new();
        for Unsettled { region, module, tries, may_be_copy, .. } in due {
            let current = space.find(region.start).filter(|(it, _)| it.module == module);
            let Some((current, _)) = current else { continue };
            if may_be_copy {
                settled.extend(self.copies(&region, current, tries));
            } else if (current.start, current.end) == (region.start.0, region.end()) {
                settled.extend(self.open(&region, tries).filter(|it| it.module != module));
            }
        }
        settled
    }

    /// Opens a region's module. Returns `None` for `[vsyscall]`, which lies in the kernel's address
    /// range.
    fn open(&mut self, region: &Region, tries: u32) -> Option<Mapping> {
        let start = region.start.0;
        let end = Some(region.end()).filter(|&end| end > start && end <= i64::MAX as u64)?;
        let (module, info) = self.host.open(self.pid, region, self.now);
        if let Some(due) = self.host.in_doubt_until(module) {
            let region = region.clone();
            self.postpone(Unsettled { region, module, due, tries, may_be_copy: false });
        }
        // For anonymous memory, perf reports the address as the file offset.
        let file_offset = if region.is_file() { region.file_offset.0 } else { 0 };
        let generated = region.is_generated();
        let inode = region.identity.inode;
        Some(Mapping { start, end, file_offset, module, info, inode, generated })
    }

    /// Returns the moved code in a region that has taken the place of a file's code.
    fn copies(&mut self, region: &Region, mapping: &Mapping, tries: u32) -> Vec<Mapping> {
        let moved = self.moved_code(vec![region.clone()]);
        if moved.is_empty() {
            let region = region.clone();
            let due = self.now + (FIRST_RETRY << (2 * tries));
            self.postpone(Unsettled {
                region,
                module: mapping.module,
                due,
                tries,
                may_be_copy: true,
            });
        }
        moved
    }

    fn moved_code(&mut self, regions: Vec<Region>) -> Vec<Mapping> {
        if regions.is_empty() {
            return Vec::new();
        }
        let moved = self.host.moved_code(self.pid, regions);
        let mapping = |MovedCode { addresses, file_offset, file }| {
            let (module, info) = self.host.open(self.pid, &file, self.now);
            // No code of the file may be mapped, so it is soon closed. This reads its tables first.
            self.host.code(module, file_offset, false);
            Mapping {
                start: addresses.start,
                end: addresses.end,
                file_offset: file_offset.0,
                module,
                info,
                // The file's probes are not in the copy, so no frame there is of a probed call.
                inode: 0,
                generated: false,
            }
        };
        moved.into_iter().map(mapping).collect()
    }

    fn postpone(&mut self, unsettled: Unsettled) {
        let tries = unsettled.tries + 1;
        if tries < MAX_TRIES {
            self.unsettled.drain(..self.unsettled.len().saturating_sub(MAX_UNSETTLED - 1));
            self.unsettled.push(Unsettled { tries, ..unsettled });
        }
    }
}
