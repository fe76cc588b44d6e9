//! Takes the stacks of waits, in the best way that the kernel allows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::EventSource;
use crate::kernel::bpf::TaskIterOutput;
use crate::kernel::features::tried;
use crate::kernel::{OptionalFeature, clock};
use crate::records::{Skipped, class};
use tracer_format::schema::OptionalClass;

/// The function that runs just after a switch. Which of these names it has depends on how the
/// kernel was compiled.
const AFTER_SWITCH: [&str; 2] = ["finish_task_switch.isra.0", "finish_task_switch"];

/// The limits on taking the stacks of open waits.
struct Limits {
    timeout: Duration,
    max_bytes: u64,
}

const AT_CUT: Limits = Limits { timeout: Duration::from_millis(300), max_bytes: 16 << 20 };
const AT_END: Limits = Limits { timeout: Duration::from_secs(30), max_bytes: u64::MAX };

pub struct LastStacks {
    output: Receiver<TaskIterOutput>,
    deadline: Instant,
}

impl EventSource {
    pub(super) fn attach_wait_stacks(&mut self, has_tracepoint: bool) {
        let on_resume = if has_tracepoint {
            self.programs.attach("sched_exit_tp")
        } else {
            self.programs.attach_kprobe("finish_task_switch", &AFTER_SWITCH)
        };
        if on_resume.is_err() {
            // If this fails too, there are only the last stacks, and the feature says why.
            let _ = self.programs.attach_to("leaving_stacks", "sched_switch");
        }
        self.features.insert(OptionalFeature::WaitStacks, tried(&on_resume));
        let last = self.programs.load_iterator("last_wait_stacks");
        self.features.insert(OptionalFeature::LastWaitStacks, tried(&last));
    }

    /// Starts to collect the stacks of the threads that are still waiting. Reading their memory can
    /// block indefinitely, so another thread does it, and no second one is started while that one
    /// is stuck.
    pub(super) fn ask_for_last_wait_stacks(&mut self, at_cut: bool) -> Result<()> {
        let wanted = self.on.has(OptionalClass::WaitStacks) && self.on.has(OptionalClass::Sched);
        let is_stuck = |it: &LastStacks| it.output.try_recv().is_err_and(|it| it.is_empty());
        if let Some(stuck) = self.last_stacks.take().filter(is_stuck) {
            self.last_stacks = Some(LastStacks { deadline: Instant::now(), ..stuck });
        } else if wanted && self.features.get(&OptionalFeature::LastWaitStacks) == Some(&Ok(())) {
            let Limits { timeout, max_bytes } = if at_cut { AT_CUT } else { AT_END };
            let timeout =
                self.stack_timeout.map_or(timeout, |it| it.clamp(timeout, AT_END.timeout));
            let reader = self.programs.start_iterator("last_wait_stacks")?;
            let handle = self.handle();
            let (done, output) = crossbeam_channel::bounded(1);
            let _ = std::thread::Builder::new().name("tracer-stacks".into()).spawn(move || {
                let _ = reader.read(max_bytes).map(|stacks| done.send(stacks));
                drop(done);
                handle.wake();
            });
            self.last_stacks = Some(LastStacks { output, deadline: Instant::now() + timeout });
        }
        Ok(())
    }

    /// Adds the stacks that were asked for. Returns false if they have not arrived yet and `wait`
    /// is false.
    pub(super) fn take_last_wait_stacks(&mut self, wait: bool) -> bool {
        let Some(LastStacks { output, deadline }) = &self.last_stacks else { return true };
        match output.recv_deadline(if wait { *deadline } else { Instant::now() }) {
            // The limit may have cut the last record short.
            Ok(stacks) => _ = stacks.add_to(&mut self.synthetic),
            Err(error) if error.is_timeout() => return Instant::now() >= *deadline,
            Err(_) => {}
        }
        true
    }

    pub(super) fn report_stacks_over_rate(&mut self) {
        for (cpu, state) in (0..).zip(self.handle.shared.cpus()) {
            // Both the increment and this swap are atomic, so no count is lost. Nothing else
            // depends on it, so Relaxed is enough.
            let lost = state.stacks_over_rate.swap(0, Relaxed);
            if lost > 0 {
                let time = self.last_tick..clock::now();
                self.synthetic.push(&Skipped::new(
                    class::WAIT_STACKS,
                    Skipped::OVER_RATE,
                    cpu,
                    time,
                    lost,
                ));
            }
        }
    }
}
