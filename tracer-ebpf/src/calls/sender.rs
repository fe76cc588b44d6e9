//! Sends the records of calls, leaving out calls that are shorter than the minimum duration.
//!
//! With a minimum duration, an entry is *held* in the thread's buffer until its exit shows whether
//! the call was short. Anything irregular, such as unwinding, sends all held entries and leaves the
//! decision to the recorder.
//!
//! A coroutine may leave a call on another thread than the one that holds its entry. So each held
//! entry is also *listed* in a map by its position on the stack, where an exit on any thread can
//! find its time.

use tracer_common::probes::{Hits, pairing, text_words};
use tracer_common::records::{Call, CallsLost, Reading, class, kind};

use crate::kernel::{self, Bytes, HeldEntry, Iteration, SharedWord, Task, read_opaque, setting};
use crate::ring;
use crate::storage::{CallBuffer, CallBuffers, CallSender, Thread};

/// Returns the size of one record under the current settings.
#[inline(always)]
fn stride() -> usize {
    size_of::<Call>()
        + setting!(counters) as usize * size_of::<Reading>()
        + setting!(probes.max_arguments) as usize * 8
        + setting!(probes.texts) as usize * text_words(setting!(probes.texts)) * 8
}

impl CallSender {
    /// Returns the buffer in which the next record is built.
    #[inline(always)]
    pub fn draft(&mut self) -> &'static mut CallBuffer {
        self.buffers.at(if setting!(probes.min_duration) == 0 {
            0
        } else {
            read_opaque(&self.held)
        })
    }

    /// Holds the drafted record if it is an entry, drops it together with its entry if it ends a
    /// short call, and otherwise sends it after the held entries.
    #[inline(never)]
    pub fn send_unless_short(&mut self, thread: &Thread, hits: &Hits, regular: bool) {
        let (held, draft) = (read_opaque(&self.held), self.draft());
        let call = &mut draft.call;
        // The other kinds of entry are never held, because their exits may come on another thread,
        // or never.
        if call.pairing != pairing::STACK && call.pairing != pairing::THREAD {
            return send(thread, draft);
        }
        let is_listed = call.pairing == pairing::STACK;
        if call.role == Call::ENTRY
            && regular
            && held + stride() <= CallBuffers::LAST
            && (!is_listed || HeldEntry::of(thread.process, call).list(&call.ts))
        {
            self.held = held + stride();
            return;
        }
        let listed_at = if is_listed { HeldEntry::of(thread.process, call).take() } else { 0 };
        if is_listed && call.role != Call::ENTRY {
            call.goid = listed_at;
        }
        if regular && call.role != Call::ENTRY && held != 0 {
            let entry = &self.buffers.at(held - stride()).call;
            if (entry.function, entry.position) == (call.function, call.position)
                && (!is_listed || entry.ts == listed_at)
                && call.ts.wrapping_sub(entry.ts) < setting!(probes.min_duration)
                && entry.ts > read_opaque(&self.copied_until)
            {
                self.held = held - stride();
                return kernel::increment(&hits.filtered);
            }
        }
        self.send_held(thread);
        send(thread, draft);
    }

    #[inline(always)]
    fn send_held(&mut self, thread: &Thread) {
        let mut offset = 0;
        while offset < CallBuffers::LAST && offset < read_opaque(&self.held) {
            let entry = self.buffers.at(offset);
            send(thread, entry);
            unlist(thread, &entry.call);
            offset += stride();
        }
        self.held = 0;
        kernel::barrier();
        self.sends = self.sends.wrapping_add(1);
    }

    /// Copies the held entries up to the time `until` to a scan's output. They stay held, because
    /// only their own thread may change the buffer. Returns false if that thread sent them in the
    /// meantime, which makes the copies invalid.
    #[inline(always)]
    pub fn copy_held(&mut self, step: Iteration, thread: &Thread, until: u64) -> bool {
        let Some(losses) = kernel::call_losses(thread.process) else { return true };
        let (sends, mut offset) = (read_opaque(&self.sends), 0);
        while offset < CallBuffers::LAST && offset < read_opaque(&self.held) {
            let entry = self.buffers.at(offset);
            // The record that is still being built has no time yet.
            let ts = read_opaque(&entry.call.ts);
            if ts == 0 || ts > until {
                break;
            }
            (self.copied_until, entry.call.losses) = (ts, losses.read() as u32);
            step.write(entry.bytes());
            offset += stride();
        }
        offset == 0 || read_opaque(&self.sends) == sends
    }
}

/// Removes an entry from the map, unless a later entry at the same position has replaced it.
#[inline(never)]
fn unlist(thread: &Thread, entry: &Call) {
    let place = HeldEntry::of(thread.process, entry);
    if place.time() == entry.ts {
        place.take();
    }
}

/// Sends a task's held entries and forgets its open calls, when no return from them will be
/// recorded.
#[inline(always)]
pub fn release(task: Task, thread: &Thread) {
    if setting!(probes.call_functions) != 0
        && let Some(caller) = kernel::caller(task, false)
    {
        caller.frames.forget();
        // After recording stops, the progress is still needed: the last scan of calls comes after
        // the last task scan.
        if ring::recording() {
            caller.progress.forget();
        }
        if setting!(probes.min_duration) != 0 {
            caller.sender.send_held(thread);
        }
    }
}

#[inline(never)]
pub fn send(thread: &Thread, record: &mut CallBuffer) {
    let Some(losses) = kernel::call_losses(thread.process) else { return };
    record.call.losses = losses.read() as u32;
    let ts = record.call.ts;
    let ready = thread.known.get() && (thread.lost_sp.get() == 0 || report_lost(thread, ts));
    // A held entry has an old time, but a gap must be placed at the time when the record failed to
    // fit.
    let now = if setting!(probes.min_duration) == 0 { ts } else { kernel::now() };
    if !(ready && ring::send(class::CALLS, now, record.bytes())) {
        ring::lose(class::CALLS, now, false);
        note_loss(thread, record.call.pairing, record.call.position);
    }
}

/// Remembers that a record was lost, so that the recorder does not pair the wrong entry and exit.
#[inline(never)]
pub fn note_loss(thread: &Thread, paired_by: u8, sp: u64) {
    if paired_by == pairing::STACK {
        thread.lost_sp.set(thread.lost_sp.get().max(sp));
    } else if let (true, Some(losses)) =
        (paired_by != pairing::NONE, kernel::call_losses(thread.process))
    {
        kernel::increment(losses);
    }
}

#[inline(always)]
fn report_lost(thread: &Thread, ts: u64) -> bool {
    let highest_sp = thread.lost_sp.get();
    let lost = CallsLost { ts, kind: kind::CALLS_LOST, _pad: [0; 3], key: thread.key, highest_sp };
    let sent = ring::send(class::CALLS, ts, Bytes::of(&lost));
    if sent {
        thread.lost_sp.set(0);
    }
    sent
}
