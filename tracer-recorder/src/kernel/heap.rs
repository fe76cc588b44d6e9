//! Keeps glibc from holding on to memory that the recorder has freed.

/// Fixes glibc's mmap and trim thresholds. By default both rise with the largest block that has
/// been freed, after which each thread's heap keeps the maximum that it ever needed. The mmap
/// threshold is just above the size of one column of a row group.
pub fn set_malloc_thresholds() {
    #[cfg(target_env = "gnu")]
    for (limit, bytes) in [(libc::M_MMAP_THRESHOLD, 512 << 10), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: the call takes two integers.
        unsafe { libc::mallopt(limit, bytes) };
    }
}

/// Returns free pages to the kernel, including those in the middle of the heaps. Call it after a
/// burst of work.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call touches no memory that is in use, and any thread may make it.
    unsafe {
        libc::malloc_trim(0);
    }
}
