//! What the eBPF programs must know to read a runtime's structures, and what they send of them.
//!
//! Some runtimes keep their frames outside the thread's stack, and change them long before the
//! recorder sees a sample. So the recorder puts [`RuntimeSettings`] for such a process in a map, and
//! the eBPF programs add what those describe to each of its stacks.

pub mod cpython;
pub mod hotspot;
pub mod v8;

pub use bytemuck::Pod;
use bytemuck::Zeroable;

/// How many bytes one stack may carry of a runtime's structures.
pub const MAX_RUNTIME_DATA: usize = 12 << 10;
/// How many programs can have settings at once. Beyond that, the least recently used are dropped.
pub const MAX_RUNTIMES: usize = 4096;

/// The settings for one program. Their key is the address at which its main stack begins, which an
/// exec changes and a fork keeps.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RuntimeSettings {
    /// The runtime, which says how to read `layout`.
    pub kind: u32,
    /// A number that each record repeats, so that the recorder never decodes data by other settings
    /// than those that made it.
    pub tag: u32,
    /// The runtime's own structure of addresses and offsets.
    pub layout: [u64; 24],
}

impl RuntimeSettings {
    pub fn new<T: Pod>(kind: u32, layout: &T) -> Self {
        let mut settings = Self { kind, ..Self::zeroed() };
        bytemuck::bytes_of_mut(&mut settings.layout)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(layout));
        settings
    }
}
