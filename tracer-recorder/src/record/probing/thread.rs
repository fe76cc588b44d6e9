//! The thread that runs the probe manager, since the kernel is slow to change any probe.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::keeper::Keeper;
use crate::kernel::uprobes::Mailbox;
use crate::record::threads::spawn;

const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const STOPPING_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// If the final poll takes longer, the manager is attaching probes, and so already has a gap open.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_millis(500);

/// The handle of the thread. Dropping it waits until the probes are removed.
pub struct KeeperThread {
    mailbox: Arc<Mailbox>,
    /// Asks for the final poll, by sending the channel on which to confirm it.
    ending: Option<Sender<Sender<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl KeeperThread {
    pub fn start(keeper: Keeper) -> Result<Self> {
        let (mailbox, (ending, ends)) = (keeper.uprobes.mailbox.clone(), bounded(1));
        let thread = spawn("tracer-probes", 10, move || run(keeper, &ends))?;
        Ok(Self { mailbox, ending: Some(ending), thread: Some(thread) })
    }

    /// Has the manager report what is unprobed at the end of the trace. The probes are removed
    /// later, once the event source has stopped.
    pub fn look_last(&self) {
        let (done, looked) = bounded(1);
        if self.ending.as_ref().is_some_and(|ending| ending.send(done).is_ok()) {
            self.mailbox.wake();
            let _ = looked.recv_timeout(LAST_LOOK_TIMEOUT);
        }
    }
}

impl Drop for KeeperThread {
    fn drop(&mut self) {
        self.ending = None;
        self.mailbox.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut keeper: Keeper, ends: &Receiver<Sender<()>>) {
    let wait = |keeper: &Keeper, timeout| {
        let sources = [keeper.uprobes.alerts.as_fd(), keeper.uprobes.mailbox.as_fd()];
        let _ =
            poll(&mut sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)), Some(timeout));
        keeper.uprobes.mailbox.clear_wakeup();
    };
    let done = loop {
        match ends.try_recv() {
            Ok(done) => break done,
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => keeper.look(false),
        }
        wait(&keeper, &INTERVAL);
    };
    keeper.look(true);
    let _ = done.send(());
    while !keeper.event_source.has_stopped()
        && !matches!(ends.try_recv(), Err(TryRecvError::Disconnected))
    {
        wait(&keeper, &STOPPING_INTERVAL);
        keeper.rescue();
    }
}
