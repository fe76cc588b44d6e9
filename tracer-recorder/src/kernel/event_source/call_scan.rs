//! Scans the threads that have been in a probed call for a long time. A call that hangs is then
//! known to hang before the trace ends, whichever other classes are enabled.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::EventSource;
use crate::kernel::bpf::TaskIterOutput;
use tracer_format::schema::OptionalClass;

pub(super) const PROGRAM: &str = "scan_calls";
const INTERVAL: Duration = Duration::from_secs(1);
/// The maximum output of one scan. Threads that do not fit are covered by the next scan, which
/// skips those that have not run since. With `sched` disabled it skips none, so the same threads
/// are left out each time.
const MAX_BYTES: u64 = 16 << 20;

/// How long to wait for a scan. The wait is short while recording, because the rings are not read
/// in the meantime.
pub(super) const WHILE_RECORDING: Duration = Duration::from_millis(10);
pub(super) const AT_END: Duration = Duration::from_secs(2);

pub struct CallScan {
    started: Instant,
    pending: Option<Receiver<TaskIterOutput>>,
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
        // Scans must not pile up while nothing is being drained.
        if is_due && self.synthetic.is_empty() {
            self.start_call_scan();
        }
    }

    /// Runs a scan now. If it takes longer than `timeout`, its output is added later.
    pub(super) fn scan_calls(&mut self, timeout: Duration) {
        self.scan_syscalls();
        self.collect_call_scan(timeout);
        self.start_call_scan();
        self.collect_call_scan(timeout);
    }

    /// Sends the held entries of long system calls. That reads no process's memory, so it cannot block.
    fn scan_syscalls(&mut self) {
        let Some(scan) = self.kernel_links.scan() else { return };
        if let Ok(output) = self.programs.start_iterator(scan).and_then(|it| it.read(MAX_BYTES)) {
            output.add_to(&mut self.synthetic);
        }
    }

    /// Starts a scan on another thread, because reading a process's memory can block indefinitely.
    /// Only one scan runs at a time.
    fn start_call_scan(&mut self) {
        let is_idle = |scan: &&mut CallScan| scan.pending.is_none();
        let scan = self.call_scan.as_mut().filter(|_| self.on.has(OptionalClass::Calls));
        let Some(scan) = scan.filter(is_idle) else { return };
        scan.started = Instant::now();
        let Ok(reader) = self.programs.start_iterator(PROGRAM) else { return };
        let (done, output) = crossbeam_channel::bounded(1);
        let read = move || reader.read(MAX_BYTES).map(|output| done.send(output)).is_ok();
        let _ = std::thread::Builder::new().name("tracer-stacks".into()).spawn(read);
        scan.pending = Some(output);
    }

    fn collect_call_scan(&mut self, timeout: Duration) {
        let Some(scan) = &mut self.call_scan else { return };
        match scan.pending.as_ref().map(|pending| pending.recv_timeout(timeout)) {
            Some(Err(error)) if error.is_timeout() => return,
            // The limit may have cut the last record short.
            Some(Ok(output)) => _ = output.add_to(&mut self.synthetic),
            _ => {}
        }
        scan.pending = None;
    }
}
