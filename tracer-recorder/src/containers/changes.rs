//! Waits, through inotify, for a runtime to create or remove a container's directory.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tracer_format::schema::Name;

use super::files::Files;

/// An inotify descriptor. If there is none, as when the user's limit is reached, waiting only
/// sleeps.
pub struct Changes(Option<OwnedFd>);

impl Changes {
    pub(crate) fn new() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    pub(super) fn watch(&self, files: &Files, directory: &str) {
        let Some(inotify) = &self.0 else { return };
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO;
        files.through_proc(directory, |path| inotify::add_watch(inotify, path, flags).ok());
    }

    /// Waits for a change, for `other` to become readable, or for the timeout.
    pub fn wait(&self, other: BorrowedFd, timeout: Duration) {
        let watched = self.0.iter().map(AsFd::as_fd).chain([other]);
        let mut ready =
            Vec::from_iter(watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let _ = poll(&mut ready, Timespec::try_from(timeout).ok().as_ref());
    }

    /// Returns the ids of the containers that were created or removed since the last call.
    pub fn take(&self) -> Vec<Name> {
        let Some(inotify) = &self.0 else { return Vec::new() };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut ids = Vec::new();
        while let Ok(event) = reader.next() {
            ids.push(event.file_name().unwrap_or_default().to_string_lossy().into());
        }
        ids
    }
}
