//! The signal dispositions and masks that the recorder inherits and passes on.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Notes the inherited disposition of SIGPIPE, before Rust's runtime sets it to be ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
    }
    note
};

/// Gives the command the disposition of SIGPIPE that the recorder inherited. Rust would start it
/// with the default, but systemd ignores SIGPIPE in every service.
pub(super) fn restore_sigpipe() -> io::Result<()> {
    let handler = if SIGPIPE_IGNORED.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither disposition is a handler function.
    match unsafe { libc::signal(libc::SIGPIPE, handler) } {
        libc::SIG_ERR => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Returns whether a signal is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and without a new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn block_all() {
    // SAFETY: all zeros are a valid signal set, and both calls are given one.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
    }
}

pub fn unblock_all() {
    // SAFETY: zero is the empty set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}

/// Returns whether Ctrl-C at a terminal reaches the recorder's process group, and so the command
/// too.
pub fn in_foreground() -> bool {
    let Ok(terminal) = std::fs::File::open("/dev/tty") else { return false };
    // SAFETY: neither call takes a pointer. rustix is not used, because it refuses the 0 that
    // stands for a process group outside this PID namespace.
    unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() }
}
