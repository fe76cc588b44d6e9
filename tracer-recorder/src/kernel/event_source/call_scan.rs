//! Scans the threads that have been in a probed call for long, so that a call which hangs is known
//! to hang before the trace ends, and whatever other classes are on.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::EventSource;
use crate::kernel::bpf::Walked;
use tracer_format::schema::OptionalClass;

pub(super) const PROGRAM: &str = "scan_calls";
const INTERVAL: Duration = Duration::from_secs(1);
/// The threads that do not fit have their turn in the next scan, which skips those that have not
/// moved. With `sched` off it skips none, so the same threads are left out each time.
const MAX_BYTES: u64 = 16 << 20;

/// How long a scan is waited for, while the rings go unread and once nothing fills them any more.
pub(super) const WHILE_RECORDING: Duration = Duration::from_millis(10);
pub(super) const AT_END: Duration = Duration::from_secs(2);

pub struct CallScan {
    started: Instant,
    pending: Option<Receiver<Walked>>,
}

impl CallScan {
    pub fn new() -> Self {
        Self { started: Instant::now(), pending: None }
    }
}

impl EventSource {
    pub(super) fn scan_calls_if_due(&mut self) {
        self.collect_call_scan(Duration::ZERO);
        let is_due = self.call_scan.as_ref().is_some_and(|scan| scan.started.elapsed() >= INTERVAL);
        // Scans must not pile up while nothing is drained.
        if is_due && self.own.is_empty() {
            self.start_call_scan();
        }
    }

    /// What takes longer than `patience` is added when it comes.
    pub(super) fn scan_calls(&mut self, patience: Duration) {
        self.collect_call_scan(patience);
        self.start_call_scan();
        self.collect_call_scan(patience);
    }

    /// Reading a process's memory can take for ever, so a thread does it, and only one at a time.
    fn start_call_scan(&mut self) {
        let is_idle = |scan: &&mut CallScan| scan.pending.is_none();
        let scan = self.call_scan.as_mut().filter(|_| self.on.has(OptionalClass::Calls));
        let Some(scan) = scan.filter(is_idle) else { return };
        scan.started = Instant::now();
        let Ok(walk) = self.programs.walk(PROGRAM) else { return };
        let (done, walked) = crossbeam_channel::bounded(1);
        let read = move || walk.read(MAX_BYTES).map(|walked| done.send(walked)).is_ok();
        let _ = std::thread::Builder::new().name("tracer-stacks".into()).spawn(read);
        scan.pending = Some(walked);
    }

    fn collect_call_scan(&mut self, patience: Duration) {
        let Some(scan) = &mut self.call_scan else { return };
        match scan.pending.as_ref().map(|pending| pending.recv_timeout(patience)) {
            Some(Err(error)) if error.is_timeout() => return,
            // The limit may have cut the last record short.
            Some(Ok(walked)) => _ = walked.add_to(&mut self.own),
            _ => {}
        }
        scan.pending = None;
    }
}
