//! Keeps glibc from holding on to memory that the recorder has freed.

/// By default both limits rise with the largest block that has been freed, after which the heap of
/// each thread keeps the most that it ever needed. The first is just above a column of a row group.
pub fn set_malloc_thresholds() {
    #[cfg(target_env = "gnu")]
    for (limit, bytes) in [(libc::M_MMAP_THRESHOLD, 512 << 10), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: it takes two integers.
        unsafe { libc::mallopt(limit, bytes) };
    }
}

/// Hands back the free pages in the middle of the heaps too. Call it after a burst of work.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no memory that is in use, and any thread may call it.
    unsafe {
        libc::malloc_trim(0);
    }
}
