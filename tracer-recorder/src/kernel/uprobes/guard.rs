//! Keeps a probed file that is rewritten in place, as by `cp`, from being run with the old probes.
//!
//! Probes stay at their offsets in the inode, where they would land in the middle of the new code's
//! instructions. So once the file has been written to, any process that opens it is blocked until
//! the probes have been removed.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response,
};
use rustix::event::{PollFd, PollFlags, poll};

use super::Mailbox;
use tracer_symbols::untrusted::Pid;

/// How long openers stay blocked after the old probes are gone, so that the new ones can be placed
/// first.
const HOLD_TIMEOUT: Duration = Duration::from_secs(1);
/// The `libc` crate lacks this constant for glibc.
const F_SETSIG: i32 = 10;

/// Guards one file. Dropping it unblocks every process that is waiting.
pub enum Guard {
    /// The file has fanotify marks. A byte in the pipe means that the breakpoints have been
    /// removed. Closing the pipe ends the listening thread, and with it the marks.
    Marks { written: Arc<AtomicBool>, pipe: PipeWriter },
    /// The file has a lease, which is used without `CAP_SYS_ADMIN`. It blocks the writer instead,
    /// and a writer with `O_NONBLOCK` fails once.
    Lease(Lease),
    /// The file is not guarded, so a change is only noticed afterwards.
    None,
}

impl Guard {
    pub fn new(file: &File, mailbox: &Arc<Mailbox>) -> Self {
        let lease = |_| Lease::take(file).map(Self::Lease);
        Self::mark(file, mailbox.clone()).or_else(lease).unwrap_or(Self::None)
    }

    fn mark(file: &File, mailbox: Arc<Mailbox>) -> io::Result<Self> {
        let flags = InitFlags::FAN_CLASS_CONTENT | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let opening = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK;
        let group = Fanotify::init(flags, opening)?;
        let mark =
            |flags, mask| group.mark(MarkFlags::FAN_MARK_ADD | flags, mask, file, None::<&str>);
        // `send_to_group` clears this ignore mask at the first write. Until then, no opener waits
        // for the recorder.
        mark(MarkFlags::FAN_MARK_IGNORED_MASK, MaskFlags::FAN_OPEN_PERM)?;
        mark(MarkFlags::empty(), MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_MODIFY)?;
        let (written, (ended, pipe)) = (Arc::new(AtomicBool::new(false)), io::pipe()?);
        let flag = written.clone();
        let thread = std::thread::Builder::new().name("tracer-guard".into()).stack_size(128 << 10);
        thread.spawn(move || listen(&group, &ended, &flag, &mailbox))?;
        Ok(Self::Marks { written, pipe })
    }

    /// Declares that the file is safe to run. Its openers wait for at most `HOLD_TIMEOUT` more, for
    /// the new probes.
    pub fn allow_opens_soon(&self) {
        if let Self::Marks { pipe, .. } = self {
            let _ = rustix::io::write(pipe, &[0]);
        }
    }

    pub fn saw_writer(&self) -> bool {
        match self {
            Self::Marks { written, .. } => written.load(Relaxed),
            Self::Lease(lease) => lease.control(libc::F_GETLEASE, 0) == libc::F_UNLCK,
            Self::None => false,
        }
    }
}

/// Answers fanotify's permission events. It needs a thread of its own, because the recorder's other
/// threads open the file too.
fn listen(group: &Fanotify, pipe: &PipeReader, written: &AtomicBool, mailbox: &Mailbox) {
    // A response identifies its event by descriptor, so the descriptors of unanswered events must
    // stay open.
    let mut waiting = Vec::new();
    let mut deadline = None::<Instant>;
    let name = |pid| Pid(pid).status()("Name");
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let mut ready =
            [group.as_fd(), pipe.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let left =
            deadline.and_then(|it| it.saturating_duration_since(Instant::now()).try_into().ok());
        if poll(&mut ready, left.as_ref()).is_ok() && !ready[1].revents().is_empty() {
            match rustix::io::read(pipe, &mut [0]) {
                Ok(0) => return,
                _ => deadline.get_or_insert(Instant::now() + HOLD_TIMEOUT),
            };
        }
        for event in group.read_events().unwrap_or_default() {
            // Relaxed is enough: the flag publishes nothing, and is set before the wakeup below.
            if !written.swap(true, Relaxed) {
                mailbox.wake();
            }
            match event.fd().filter(|_| event.mask().contains(MaskFlags::FAN_OPEN_PERM)) {
                // A recorder is let through at once. It never executes the file, and two recorders
                // that probe it would otherwise wait for each other.
                Some(fd) if name(event.pid() as u32) == name(std::process::id()) => {
                    let _ = group.write_response(FanotifyResponse::new(fd, Response::FAN_ALLOW));
                }
                Some(_) => waiting.push(event),
                None => {}
            }
        }
    }
}

pub struct Lease(File);

impl Lease {
    fn take(file: &File) -> io::Result<Self> {
        // A lease belongs to an open file description, so each lease needs the file to be opened
        // again.
        let lease = Self(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?);
        // The kernel announces a writer with a signal. The default, SIGIO, would end the recorder,
        // whereas SIGURG is ignored.
        let taken = lease.control(F_SETSIG, libc::SIGURG) == 0
            && lease.control(libc::F_SETLEASE, libc::F_RDLCK) == 0;
        if taken { Ok(lease) } else { Err(io::Error::last_os_error()) }
    }

    fn control(&self, command: i32, argument: i32) -> i32 {
        // SAFETY: the descriptor is open, and these commands take an integer.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }
}

/// Returns whether any process has the file open for writing. The kernel only reveals that by
/// refusing a lease.
pub fn is_being_written(file: &File) -> bool {
    Lease::take(file).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
