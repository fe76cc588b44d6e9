//! Sending records of calls. With a least duration, entries are held back until it is known whether
//! their calls are short. Whatever is out of the ordinary sends them all, for the recorder to judge.
//!
//! A coroutine may leave a call on another thread than the one that holds its entry. So each held
//! entry is also listed by its place on the stack, where an exit on any thread finds its time.

use tracer_common::probes::{Hits, pairing};
use tracer_common::records::{Call, CallsLost, Reading, class, kind};

use crate::kernel::{
    self, Bytes, CallBuffer, CallBuffers, HeldEntry, Iteration, SharedWord, Task, opaque, setting,
};
use crate::ring;
use crate::thread::Thread;

#[repr(C)]
pub struct Outbox {
    /// How many bytes of entries are held, outermost first.
    held: usize,
    /// How often they have been sent.
    sends: u64,
    /// The time of the latest that a scan has copied.
    copied_until: u64,
    buffers: CallBuffers,
}

#[inline(always)]
fn stride() -> usize {
    size_of::<Call>()
        + setting!(counters) as usize * size_of::<Reading>()
        + setting!(probes.max_arguments) as usize * 8
}

impl Outbox {
    /// Where the next record is made.
    #[inline(always)]
    pub fn draft(&mut self) -> &'static mut CallBuffer {
        self.buffers.at(if setting!(probes.min_duration) == 0 { 0 } else { opaque(&self.held) })
    }

    #[inline(never)]
    pub fn send_unless_short(&mut self, thread: &Thread, hits: &Hits, regular: bool) {
        let (held, draft) = (opaque(&self.held), self.draft());
        let call = &mut draft.call;
        // Their exits may come on another thread, or never.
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
                && entry.ts > opaque(&self.copied_until)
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
        while offset < CallBuffers::LAST && offset < opaque(&self.held) {
            let entry = self.buffers.at(offset);
            send(thread, entry);
            unlist(thread, &entry.call);
            offset += stride();
        }
        self.held = 0;
        kernel::barrier();
        self.sends = self.sends.wrapping_add(1);
    }

    /// Writes the entries from before `until` for a scan. They stay held, since only their thread
    /// may change that. False if it has sent them meanwhile, which spoils the copies.
    #[inline(always)]
    pub fn copy_held(&mut self, step: Iteration, thread: &Thread, until: u64) -> bool {
        let Some(losses) = kernel::call_losses(thread.process) else { return true };
        let (sends, mut offset) = (opaque(&self.sends), 0);
        while offset < CallBuffers::LAST && offset < opaque(&self.held) {
            let entry = self.buffers.at(offset);
            // A draft has no time yet.
            let ts = opaque(&entry.call.ts);
            if ts == 0 || ts > until {
                break;
            }
            (self.copied_until, entry.call.losses) = (ts, losses.read() as u32);
            step.write(entry.bytes());
            offset += stride();
        }
        offset == 0 || opaque(&self.sends) == sends
    }
}

/// A later entry in the same place stays listed.
#[inline(never)]
fn unlist(thread: &Thread, entry: &Call) {
    let place = HeldEntry::of(thread.process, entry);
    if place.time() == entry.ts {
        place.take();
    }
}

/// The task's open calls will not be seen to return.
#[inline(always)]
pub fn release(task: Task, thread: &Thread) {
    if setting!(probes.functions) != 0
        && let Some(caller) = kernel::caller(task, false)
    {
        caller.frames.forget();
        // The last scan comes after the last census.
        if ring::recording() {
            caller.progress.forget();
        }
        if setting!(probes.min_duration) != 0 {
            caller.outbox.send_held(thread);
        }
    }
}

#[inline(never)]
pub fn send(thread: &Thread, record: &mut CallBuffer) {
    let Some(losses) = kernel::call_losses(thread.process) else { return };
    record.call.losses = losses.read() as u32;
    let ts = record.call.ts;
    let ready = thread.known.get() && (thread.lost_sp.get() == 0 || report_lost(thread, ts));
    // A held entry has an old time, and a gap is where the record failed to arrive.
    let now = if setting!(probes.min_duration) == 0 { ts } else { kernel::now() };
    if !(ready && ring::send(class::CALLS, now, record.bytes())) {
        ring::lose(class::CALLS, now, false);
        note_loss(thread, record.call.pairing, record.call.position);
    }
}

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
