//! Taking the stacks of waits, in the best way that the kernel allows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::EventSource;
use crate::kernel::bpf::Walked;
use crate::kernel::features::tried;
use crate::kernel::{OptionalFeature, clock};
use crate::records::{Skipped, class};
use tracer_format::schema::OptionalClass;

/// The compiler decides which of these the kernel has.
const AFTER_SWITCH: [&str; 2] = ["finish_task_switch.isra.0", "finish_task_switch"];

/// How long the stacks of open waits are waited for, and how many bytes of them are taken.
const AT_CUT: (Duration, u64) = (Duration::from_millis(300), 16 << 20);
const AT_END: (Duration, u64) = (Duration::from_secs(30), u64::MAX);

pub struct LastStacks {
    walked: Receiver<Walked>,
    deadline: Instant,
}

impl EventSource {
    pub(super) fn attach_wait_stacks(&mut self, has_tracepoint: bool) {
        let on_resume = if has_tracepoint {
            self.programs.attach("sched_exit_tp")
        } else {
            self.programs.attach_kprobe("finish_task_switch", &AFTER_SWITCH)
        };
        self.handle.shared.control().stacks_on_leaving.store(on_resume.is_err().into(), Relaxed);
        self.features.insert(OptionalFeature::WaitStacks, tried(&on_resume));
        let last = self.programs.load_iterator("last_wait_stacks");
        self.features.insert(OptionalFeature::LastWaitStacks, tried(&last));
    }

    /// For the threads that are still waiting. Reading their memory can take for ever, so a thread
    /// does it, and no second one is started while that one is stuck.
    pub(super) fn ask_for_last_wait_stacks(&mut self, at_cut: bool) -> Result<()> {
        let wanted = self.on.has(OptionalClass::WaitStacks) && self.on.has(OptionalClass::Sched);
        let is_stuck = |it: &LastStacks| it.walked.try_recv().is_err_and(|it| it.is_empty());
        if let Some(stuck) = self.last_stacks.take().filter(is_stuck) {
            self.last_stacks = Some(LastStacks { deadline: Instant::now(), ..stuck });
        } else if wanted && self.features.get(&OptionalFeature::LastWaitStacks) == Some(&Ok(())) {
            let (patience, limit) = if at_cut { AT_CUT } else { AT_END };
            let patience = self.stack_timeout.map_or(patience, |it| it.clamp(patience, AT_END.0));
            let (walk, handle) = (self.programs.walk("last_wait_stacks")?, self.handle());
            let (done, walked) = crossbeam_channel::bounded(1);
            let _ = std::thread::Builder::new().name("tracer-stacks".into()).spawn(move || {
                let _ = walk.read(limit).map(|stacks| done.send(stacks));
                drop(done);
                handle.wake();
            });
            self.last_stacks = Some(LastStacks { walked, deadline: Instant::now() + patience });
        }
        Ok(())
    }

    /// Adds those that were asked for. False if they are still to come, and it is not to `wait`.
    pub(super) fn take_last_wait_stacks(&mut self, wait: bool) -> bool {
        let Some(LastStacks { walked, deadline }) = &self.last_stacks else { return true };
        match walked.recv_deadline(if wait { *deadline } else { Instant::now() }) {
            // The limit may have cut the last one short.
            Ok(stacks) => _ = stacks.add_to(&mut self.own),
            Err(error) if error.is_timeout() => return Instant::now() >= *deadline,
            Err(_) => {}
        }
        true
    }

    pub(super) fn report_stacks_over_rate(&mut self) {
        for (cpu, state) in (0..).zip(self.handle.shared.cpus()) {
            let lost = state.stacks_over_rate.swap(0, Relaxed);
            if lost > 0 {
                let time = self.last_tick..clock::now();
                self.own.push(&Skipped::new(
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
