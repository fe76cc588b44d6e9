//! The thread that runs the probe manager, since the kernel is slow to change any probe.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::manager::ProbeManager;
use crate::kernel::uprobes::Mailbox;
use crate::record::threads::spawn;

const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const IDLE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
const STOPPING_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// If the final poll takes longer, the manager is attaching probes, and so already has a gap open.
const FINAL_POLL_TIMEOUT: Duration = Duration::from_millis(500);

/// The handle of the thread. Dropping it waits until the probes are removed.
pub struct ProbeThread {
    mailbox: Arc<Mailbox>,
    /// Asks for the final poll, by sending the channel on which to confirm it.
    ending: Option<Sender<Sender<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl ProbeThread {
    pub fn start(manager: ProbeManager) -> Result<Self> {
        let (mailbox, (ending, ends)) = (manager.uprobes.mailbox.clone(), bounded(1));
        let thread = spawn("tracer-probes", 10, move || run(manager, &ends))?;
        Ok(Self { mailbox, ending: Some(ending), thread: Some(thread) })
    }

    /// Has the manager report what is unprobed at the end of the trace. The probes are removed
    /// later, once the event source has stopped.
    pub fn final_poll(&self) {
        let (done, polled) = bounded(1);
        if self.ending.as_ref().is_some_and(|ending| ending.send(done).is_ok()) {
            self.mailbox.wake();
            let _ = polled.recv_timeout(FINAL_POLL_TIMEOUT);
        }
    }
}

impl Drop for ProbeThread {
    fn drop(&mut self) {
        self.ending = None;
        self.mailbox.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut manager: ProbeManager, ends: &Receiver<Sender<()>>) {
    let wait = |manager: &ProbeManager, timeout| {
        let sources = [manager.uprobes.alerts.as_fd(), manager.uprobes.mailbox.as_fd()];
        let _ =
            poll(&mut sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)), Some(timeout));
        manager.uprobes.mailbox.clear_wakeup();
    };
    let done = loop {
        match ends.try_recv() {
            Ok(done) => break done,
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => manager.poll(false),
        }
        wait(&manager, if manager.is_idle() { &IDLE_INTERVAL } else { &INTERVAL });
    };
    manager.poll(true);
    let _ = done.send(());
    while !manager.event_source.has_stopped()
        && !matches!(ends.try_recv(), Err(TryRecvError::Disconnected))
    {
        wait(&manager, &STOPPING_INTERVAL);
        manager.handle_urgent_alerts();
    }
}
