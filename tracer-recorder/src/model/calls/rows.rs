//! Makes the rows of `calls` and `call_counters`, and accounts for the calls that get none.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{
    Call, CallCounter, CallId, Class, Ended, Gap, GapReason, Mark, Name, Nanos, Rows, TaskId,
};

use super::unwound::Frame;
use crate::model::config::{Probed, ProbedFunction};
use crate::model::counters::scaled;
use crate::model::state::{OpenCall, Presence, is_function};
use crate::records::{self, Detached, Reading};

/// The kernel's `MAX_URETPROBE_DEPTH`: a uretprobe misses the return of a call nested this deep.
const URETPROBE_DEPTH: i32 = 64;

pub struct CallRows {
    probed: Probed,
    counters: Vec<Name>,
    pub last_id: i64,
    /// The ids of the native functions, by inode and name, which is what a frame has.
    native: FxHashMap<(u32, Name), u16>,
    /// The functions that got their probes after the trace began.
    attached_later: FxHashSet<u16>,
    /// When a function that watches panics was first detached for passing `--max-call-rate`.
    pub panics_unseen_since: Option<Nanos>,
    /// When each detached function was detached.
    detached: BTreeMap<u16, Nanos>,
    /// The start of the `rate_limited` gap that has no row yet, once a probe is detached for its
    /// rate.
    limited_since: Option<Nanos>,
    /// How many records of short calls were left out since the latest flush.
    pub filtered: u64,
    pub flushed_at: Nanos,
}

impl CallRows {
    pub fn new(probed: Probed, counters: Vec<Name>, last_id: i64) -> Self {
        let native = probed.functions.iter().zip(0..=u16::MAX).filter(|(it, _)| it.inode != 0);
        Self {
            native: native.map(|(it, number)| ((it.inode, it.name.clone()), number)).collect(),
            attached_later: FxHashSet::default(),
            panics_unseen_since: None,
            probed,
            counters,
            last_id,
            detached: BTreeMap::new(),
            limited_since: None,
            filtered: 0,
            flushed_at: 0,
        }
    }

    #[inline]
    pub fn has_functions(&self) -> bool {
        !self.probed.functions.is_empty()
    }

    pub fn has_native(&self) -> bool {
        !self.native.is_empty()
    }

    pub fn min_duration(&self) -> Nanos {
        self.probed.min_duration
    }

    /// Returns the id of the probed function that the frame is in.
    pub fn function_of(&self, frame: &Frame) -> Option<u16> {
        self.native.get(&(frame.inode, frame.function.clone()?)).copied()
    }

    pub fn was_attached_later(&self, function: u16) -> bool {
        self.attached_later.contains(&function)
    }

    pub fn is_attached(&self, function: u16) -> bool {
        usize::from(function) < self.probed.functions.len()
            && !self.detached.contains_key(&function)
    }

    pub fn was_detached_after(&self, function: u16, ts: Nanos) -> bool {
        self.detached.get(&function).is_some_and(|&since| ts < since)
    }

    pub fn name(&self, function: u16) -> &Name {
        &self.probed.functions[usize::from(function)].name
    }

    pub fn mark(&self, hit: OpenCall, rows: &mut Rows) {
        let text = self.name(hit.function).clone();
        rows.marks.push(Mark {
            ts: hit.ts,
            task_id: Some(hit.task),
            text,
            args: hit.args,
            text_args: hit.text_args,
        });
    }

    /// Adds the row of a call whose duration is unknown. `end_task` is the thread that ended it, if
    /// its exit was seen.
    pub fn unfinished(
        &mut self,
        call: OpenCall,
        how: Ended,
        end_task: Option<TaskId>,
        rows: &mut Rows,
    ) {
        let unwatched =
            self.probed.uretprobe && call.depth.is_none_or(|depth| depth >= URETPROBE_DEPTH);
        let how = if unwatched && how == Ended::Unwound { Ended::Unknown } else { how };
        rows.calls.push(Call { end_task_id: end_task, ..self.row(call, how) });
    }

    /// Adds the rows of a call whose entry and exit were both seen.
    pub fn finished(
        &mut self,
        mut call: OpenCall,
        (exit, readings): (&records::Call, &[Reading]),
        end_task: TaskId,
        rows: &mut Rows,
    ) {
        let dur = (exit.ts as Nanos - call.ts).max(0);
        if dur < self.probed.min_duration {
            self.filtered += 2;
            return;
        }
        let clocks = call.clocks.take().filter(|_| call.own_thread);
        let off_cpu = clocks.as_ref().and_then(|clocks| clocks.off_cpu_until(exit));
        let returned = exit.role == records::Call::RETURN;
        let has_result = returned && is_function(exit);
        let row = Call {
            dur: Some(dur),
            seen_dur: None,
            end_task_id: Some(end_task),
            cpu_dur: off_cpu.map(|off_cpu| (dur - off_cpu).clamp(0, dur)),
            retval: has_result.then_some(exit.value as i64),
            ..self.row(call, if returned { Ended::Return } else { Ended::TailCall })
        };
        let before = clocks.as_ref().and_then(|clocks| clocks.counts_before(exit));
        for (index, (event, after)) in self.counters.iter().zip(readings).enumerate() {
            let growth = before.and_then(|before| Some(after.minus(*before.get(index)?)));
            let value = growth.filter(|growth| *growth != Reading::NONE).and_then(|g| scaled(&g).0);
            rows.call_counters.push(CallCounter {
                call_id: row.call_id,
                event: event.clone(),
                value,
            });
        }
        rows.calls.push(row);
    }

    pub fn row(&mut self, call: OpenCall, ended: Ended) -> Call {
        let ProbedFunction { name: function, module, .. } =
            self.probed.functions[usize::from(call.function)].clone();
        self.last_id += 1;
        // Only a call that was inferred from a stack has no site. It stays `cut`, since its entry
        // is missing.
        let was_left = call.presence == Presence::Missed && call.site != 0;
        Call {
            call_id: CallId(self.last_id),
            ts: call.ts,
            dur: None,
            task_id: call.task,
            end_task_id: None,
            goroutine: call.goroutine,
            function,
            module,
            depth: call.depth,
            ended: if was_left && ended == Ended::Cut { Ended::Unknown } else { ended },
            cpu_dur: None,
            args: call.args,
            text_args: call.text_args,
            retval: None,
            own_thread: call.own_thread,
            seen_dur: Some(call.seen_until - call.ts).filter(|&dur| dur > 0),
            async_id: call.async_id,
        }
    }

    /// Gives an id to a newly probed function. No call of the id's previous function may be open.
    pub fn attach(&mut self, function: u16, probed: ProbedFunction) {
        if probed.inode != 0 {
            self.native.insert((probed.inode, probed.name.clone()), function);
        }
        self.attached_later.insert(function);
        let functions = &mut self.probed.functions;
        let index = usize::from(function);
        functions.resize_with(functions.len().max(index + 1), Default::default);
        functions[index] = probed;
        self.detached.remove(&function);
    }

    /// Notes that a function's probes are gone. This adds no gap for a changed file, since other
    /// records report that time.
    pub fn detach(&mut self, record: &Detached, now: Nanos, rows: &mut Rows) {
        self.detached.insert(record.function, now);
        let ProbedFunction { name, inode, watches_panics, .. } =
            &self.probed.functions[usize::from(record.function)];
        let key = (*inode, name.clone());
        if self.native.get(&key) == Some(&record.function) {
            self.native.remove(&key);
        }
        if record.why == Detached::OVER_RATE {
            if *watches_panics {
                self.panics_unseen_since.get_or_insert(now);
            }
            self.limited_since.get_or_insert(now);
            let text = format!("{}{}", Mark::OVER_RATE, self.name(record.function));
            rows.marks.push(Mark {
                ts: now,
                task_id: None,
                text: text.into(),
                args: None,
                text_args: None,
            });
        }
    }

    /// Adds the gaps for short calls and for detached probes. These gaps cut no other call, so they
    /// bypass `Losses`.
    pub fn flush(&mut self, now: Nanos, rows: &mut Rows) {
        let mut gap = |ts, reason, lost| {
            rows.gaps.push(Gap { ts, dur: now - ts, cpu: None, class: Class::Calls, reason, lost });
        };
        let since = std::mem::replace(&mut self.flushed_at, now);
        if self.filtered > 0 {
            gap(since, GapReason::Filtered, Some(std::mem::take(&mut self.filtered) as i64));
        }
        if let Some(since) = &mut self.limited_since {
            gap(std::mem::replace(since, now), GapReason::RateLimited, None);
        }
    }
}
