//! The BPF programs and trampolines that the kernel has reported, each with its exact size.

use std::collections::BTreeMap;
use std::ops::Range;

use super::kallsyms::KernelFrame;

/// Code that is added beyond this many functions gets no name.
const MAX_FUNCTIONS: usize = 1 << 16;

/// What the kernel reports about the code that it generates.
pub enum KernelChange {
    Added(Range<u64>, KernelFrame),
    Removed(Range<u64>),
    /// Some reports may have been lost.
    Unknown,
}

/// This maps the first address of each function to its end and its name. No two overlap.
#[derive(Default)]
pub(super) struct Generated(BTreeMap<u64, (u64, KernelFrame)>);

impl Generated {
    pub(super) fn apply(&mut self, change: KernelChange) {
        match change {
            KernelChange::Added(range, frame) => {
                self.remove(&range);
                if self.0.len() < MAX_FUNCTIONS {
                    self.0.insert(range.start, (range.end, frame));
                }
            }
            KernelChange::Removed(range) => self.remove(&range),
            KernelChange::Unknown => self.0.clear(),
        }
    }

    fn remove(&mut self, range: &Range<u64>) {
        while let Some((&start, &(end, _))) = self.0.range(..range.end).next_back()
            && end > range.start
        {
            self.0.remove(&start);
        }
    }

    pub(super) fn function(&self, address: u64) -> Option<&KernelFrame> {
        let (_, (end, frame)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(frame)
    }
}
