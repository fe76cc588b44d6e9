//! Enables and disables classes of records. A class's eBPF programs are attached when it is first
//! enabled.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, anyhow, ensure};
use tracer_common::settings::wait_stacks;
use tracer_common::shared::task_scan;

use super::{EventSource, call_scan};
use crate::kernel::features::tried;
use crate::kernel::{OptionalFeature, clock};
use crate::records::{ClassToggled, synthetic_kind};
use tracer_format::schema::{Classes, OptionalClass};

impl EventSource {
    pub fn classes(&self) -> Classes {
        self.on
    }

    /// Returns whether the class can be enabled without a long wait. If not, the slow work has been
    /// started, and the caller should ask again later.
    pub fn prepare(&mut self, class: OptionalClass) -> bool {
        if class != OptionalClass::Calls || self.on.has(class) {
            return true;
        }
        let Some(probing) = self.probing.as_ref().filter(|it| it.mailbox.has_calls) else {
            return true;
        };
        probing.mailbox.want(true);
        probing.mailbox.placed().is_some()
    }

    /// Enables or disables a class. The resulting gap is a little longer than the time for which
    /// the class was disabled.
    pub fn toggle_class(
        &mut self,
        class: OptionalClass,
        on: bool,
        for_overhead: bool,
    ) -> Result<()> {
        if self.on.has(class) == on {
            return Ok(());
        }
        let push_toggle = |event_source: &mut Self, phase, ts| {
            let toggled = ClassToggled {
                ts,
                kind: synthetic_kind::CLASS_TOGGLED,
                class: class as u8,
                phase,
                for_overhead: for_overhead.into(),
                throttling: event_source.sees_throttling().into(),
                sees_unix_closes: event_source.sees_unix_closes().into(),
                measured: event_source.measured(),
                _pad: 0,
            };
            event_source.synthetic.push(&toggled);
        };
        if !on {
            if class == OptionalClass::Sched {
                push_toggle(self, ClassToggled::PAUSING, clock::now());
                // If the scan fails, the open waits merely end with less known about them.
                let _ = self.programs.run_task_scan(task_scan::REPORT, Some(&mut self.synthetic));
            }
            if class == OptionalClass::Calls {
                self.scan_calls(call_scan::WHILE_RECORDING);
            }
            let flushed = self.flush_counters();
            push_toggle(self, ClassToggled::OFF, clock::now());
            self.set(class, false);
            if class == OptionalClass::Requests {
                self.detach_sockets();
            }
            if class == OptionalClass::Calls {
                self.kernel_links.detach_syscalls();
            }
            if class == OptionalClass::Async {
                self.async_socket_links.clear();
            }
            if class == OptionalClass::Calls
                && let Some(probing) = &self.probing
            {
                probing.mailbox.want(false);
            }
            return flushed;
        }

        let attached = self.attach_class(class);
        self.programs.done_attaching();
        attached?;
        let described = if class == OptionalClass::Sched {
            self.programs.run_task_scan(task_scan::FORGET, None)?;
            push_toggle(self, ClassToggled::RESUMING, clock::now());
            self.set(class, true);
            self.programs.run_task_scan(task_scan::DESCRIBE, Some(&mut self.synthetic))
        } else {
            self.set(class, true);
            Ok(())
        };
        // As at the start, the counters are flushed twice: first so that each thread has an open
        // interval, and again so that the interval begins now.
        let flushed = self.flush_counters();
        push_toggle(self, ClassToggled::ON, clock::now());
        described.and(flushed).and(self.flush_counters())
    }

    /// Tells the eBPF programs whether to record a class. The word publishes no other memory. A
    /// program that has just read the old value still writes or skips one more record, whatever the
    /// ordering, which is why the gap extends past both changes.
    pub(super) fn set(&mut self, class: OptionalClass, on: bool) {
        self.on.set(class, on);
        let off = OptionalClass::ALL.into_iter().filter(|&class| !self.on.has(class));
        self.handle
            .shared
            .control()
            .off
            .store(off.map(|it| 1 << crate::records::class_number(it)).sum(), SeqCst);
        if class == OptionalClass::Samples {
            self.set_sampling(on);
        }
        self.probing.iter().for_each(|probing| probing.mailbox.wake());
    }

    pub(super) fn attach_class(&mut self, class: OptionalClass) -> Result<()> {
        match class {
            OptionalClass::Calls => {
                let probing = self.probing.as_ref().filter(|it| it.mailbox.has_calls);
                let has_any = probing.is_some() || self.kernel_links.is_wanted;
                ensure!(has_any, "the recorder has no --probe or --span");
                if let Some(mailbox) = probing.map(|it| &it.mailbox) {
                    mailbox.want(true);
                    // At the start the probes' thread has not answered yet, and a failure there
                    // ends the recording.
                    mailbox.placed().unwrap_or(Ok(())).inspect_err(|_| mailbox.want(false))?;
                }
                return self.kernel_links.attach_syscalls(&mut self.programs);
            }
            OptionalClass::Requests => self.attach_sockets()?,
            OptionalClass::Async => {
                let has_ids =
                    self.handle.meter.as_ref().is_some_and(|it| !it.ids_of(class).is_empty());
                ensure!(has_ids, "the recorder was not started with --async");
                self.attach_async_sockets();
            }
            _ if self.attached.has(class) => {}
            OptionalClass::Sched => self.attach_sched()?,
            OptionalClass::Samples => self.attach_sampling()?,
            OptionalClass::Disk => self.attach_disks()?,
            OptionalClass::WaitStacks => {
                ensure!(
                    self.wait_stacks != wait_stacks::NEVER,
                    "the recorder takes no wait stacks"
                );
                self.attach_wait_stacks(self.wait_stacks == wait_stacks::ON_RESUME);
            }
            OptionalClass::Counters => {
                ensure!(
                    self.counting.is_some(),
                    "the recorder has no --counters that it could open"
                )
            }
        }
        let has_both =
            |it: Classes| it.has(OptionalClass::Sched) && it.has(OptionalClass::WaitStacks);
        let had_both = has_both(self.attached);
        self.attached.set(class, true);
        if has_both(self.attached) && !had_both {
            // It must run after the program for `sched_waking`. If it is refused, no waker has a stack.
            let _ = self.programs.attach_to("waker_stacks", "sched_waking");
        }
        Ok(())
    }

    /// Attaches the scheduler's programs, except the one for `sched_switch`, which is always
    /// attached.
    fn attach_sched(&mut self) -> Result<()> {
        self.attach_throttling(self.throttling);
        self.watch_freezer();
        let programs = &mut self.programs;
        programs.attach("sched_migrate_task")?;
        let labels = ["hrtimer_expire_exit", "hrtimer_expire_entry", "softirq_entry"];
        let labels = labels.iter().try_for_each(|name| programs.attach(name));
        let sources = labels.and_then(|()| match programs.measure_hardirq_mask() {
            true => Ok(()),
            false => Err(anyhow!("the kernel's preempt count cannot be read")),
        });
        let senders = match &sources {
            Ok(()) => {
                programs.attach("netif_receive_skb").and_then(|()| programs.attach("netif_rx"))
            }
            Err(_) => Err(anyhow!("wake sources are missing")),
        };
        self.features.insert(OptionalFeature::WakeSources, tried(&sources));
        self.features.insert(OptionalFeature::PacketSenders, tried(&senders));
        self.attach_taken_time();
        self.programs.attach("sched_waking")
    }
}
