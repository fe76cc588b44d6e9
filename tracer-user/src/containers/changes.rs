//! Waits for a runtime to make or remove a container.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::files::Files;

/// Without a descriptor, as when the user's are used up, it only lets the time pass.
pub struct Changes(Option<OwnedFd>);

impl Changes {
    pub fn new() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    pub(super) fn watch(&self, files: &Files, directory: &str) {
        let Some(inotify) = &self.0 else { return };
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO;
        files.through_proc(directory, |path| inotify::add_watch(inotify, path, flags).ok());
    }

    /// Says whether there was a change.
    pub fn wait(&self, patience: Duration) -> bool {
        let mut ready: Vec<_> = self.0.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = poll(&mut ready, Timespec::try_from(patience).ok().as_ref());
        self.0.as_ref().is_some_and(|fd| rustix::io::read(fd, &mut [0; 4096]).is_ok())
    }
}
