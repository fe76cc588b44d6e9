//! The code around each breakpoint, as it was in the file when that was probed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::kernel::ProbeSite;

/// `int3`, or `brk #5`.
pub const BREAKPOINT: &[u8] =
    if cfg!(target_arch = "x86_64") { &[0xcc] } else { &[0xa0, 0x00, 0x20, 0xd4] };
/// The number of bytes kept on each side of a breakpoint. That is enough to distinguish a copy of
/// the code from any other bytes.
const CONTEXT: u64 = 48;

#[derive(PartialEq)]
pub struct Code {
    /// The offset of each breakpoint, in order, with the file's bytes from [`start`] of that offset
    /// on.
    windows: Vec<(u64, Vec<u8>)>,
}

/// The bytes around one breakpoint. `breakpoint` and `start` are file offsets.
pub struct Window<'a> {
    pub breakpoint: u64,
    pub start: u64,
    pub bytes: &'a [u8],
}

fn start(breakpoint: u64) -> u64 {
    breakpoint.saturating_sub(CONTEXT)
}

impl Code {
    pub fn read(file: &File, sites: &[ProbeSite]) -> io::Result<Self> {
        let mut offsets = Vec::from_iter(sites.iter().map(|site| site.offset));
        offsets.sort_unstable();
        offsets.dedup();
        let size = file.metadata()?.len();
        let window = |offset| {
            let mut bytes = vec![0; size.min(offset + CONTEXT).saturating_sub(start(offset)) as _];
            file.read_exact_at(&mut bytes, start(offset)).map(|()| (offset, bytes))
        };
        Ok(Self { windows: offsets.into_iter().map(window).collect::<io::Result<_>>()? })
    }

    /// Returns the windows of the breakpoints within these offsets, clipped to that range.
    pub fn within(&self, offsets: Range<u64>) -> impl Iterator<Item = Window<'_>> {
        self.windows.iter().filter_map(move |&(breakpoint, ref bytes)| {
            let from = start(breakpoint);
            let to = start(breakpoint) + bytes.len() as u64;
            let (start, end) = (from.max(offsets.start), to.min(offsets.end));
            (start <= breakpoint && breakpoint + BREAKPOINT.len() as u64 <= end).then(|| Window {
                breakpoint,
                start,
                bytes: &bytes[(start - from) as usize..(end - from) as usize],
            })
        })
    }

    /// Returns whether a breakpoint covers the byte at this offset.
    pub fn is_covered(&self, offset: u64) -> bool {
        let after = self.windows.partition_point(|&(breakpoint, _)| breakpoint <= offset);
        after > 0 && offset - self.windows[after - 1].0 < BREAKPOINT.len() as u64
    }
}
