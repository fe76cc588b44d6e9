//! Memory that is shared with the kernel.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapping {
    start: NonNull<u64>,
    len: usize,
}

// SAFETY: the memory belongs to no thread, and is reached through atomics or under a ring's rules.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(fd: impl AsFd, offset: usize, len: usize, writable: bool) -> io::Result<Self> {
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        Self::map(fd, offset, len, access, MapFlags::SHARED)
    }

    /// Maps a file privately from its start, as a loader maps code. The file must not be read
    /// through this mapping, since a load raises SIGBUS if the file has been truncated.
    pub fn private(fd: impl AsFd, len: usize) -> io::Result<Self> {
        Self::map(fd, 0, len, ProtFlags::READ, MapFlags::PRIVATE)
    }

    fn map(
        fd: impl AsFd,
        offset: usize,
        len: usize,
        access: ProtFlags,
        flags: MapFlags,
    ) -> io::Result<Self> {
        // SAFETY: the kernel picks an address that nothing else uses.
        let start = unsafe { mmap(ptr::null_mut(), len, access, flags, fd, offset as u64) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, len })
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    /// Returns the word at this index. In a read-only mapping, Rust allows only Relaxed loads from
    /// it.
    pub fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.len / 8);
        // SAFETY: in bounds and aligned, and the mapping lives as long as the reference.
        unsafe { AtomicU64::from_ptr(self.start.add(index).as_ptr()) }
    }

    /// # Safety
    /// The kernel must not write to these words while the slice is in use.
    pub unsafe fn words(&self, range: Range<usize>) -> &[u64] {
        assert!(range.start <= range.end && range.end <= self.len / 8);
        // SAFETY: in bounds and aligned; the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start).as_ptr(), range.len()) }
    }

    /// # Safety
    /// `T` must consist of `AtomicU64`s, and of padding that nobody reads.
    pub unsafe fn as_atomics<T>(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, and any bits are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.start.cast().as_ptr(), self.len / size_of::<T>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// An Acquire load that is also allowed on a read-only mapping, where Rust defines only Relaxed
/// loads. The fence is no instruction on x86-64, and `dmb ishld` on arm64.
pub fn load_acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Relaxed);
    fence(Acquire);
    value
}

/// The data area of a BPF or perf ring, which follows one page of metadata. Positions are in bytes
/// and only grow. The data is mapped once: mapping it twice would avoid splitting a range that
/// wraps around, but would count twice as resident memory.
pub struct RingData {
    pub mapping: Mapping,
    first: usize,
    words: usize,
}

impl RingData {
    /// `size` is a power of two.
    pub fn new(fd: impl AsFd, offset: usize, size: usize, writable: bool) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let mapping = Mapping::new(fd, offset, page + size, writable)?;
        Ok(Self { mapping, first: page / 8, words: size / 8 })
    }

    fn index(&self, position: u64) -> usize {
        (position / 8) as usize & (self.words - 1)
    }

    pub fn word(&self, position: u64) -> &AtomicU64 {
        self.mapping.word(self.first + self.index(position))
    }

    /// Returns the words at these positions, in two parts if they wrap around.
    ///
    /// # Safety
    ///
    /// The kernel must have finished writing them, and they must not be released to the kernel
    /// while the slices are in use.
    pub unsafe fn slices(&self, positions: Range<u64>) -> [&[u64]; 2] {
        let start = self.index(positions.start);
        let len = ((positions.end - positions.start) / 8) as usize;
        let head = len.min(self.words - start);
        // SAFETY: passed on to the caller.
        [start..start + head, 0..len - head].map(|part| unsafe {
            self.mapping.words(self.first + part.start..self.first + part.end)
        })
    }
}
