//! Sending records of calls. With a least duration, entries are held back until it is known whether
//! their calls are short. Whatever is out of the ordinary sends them all, for the recorder to judge.

use tracer_common::probes::{Hits, pairing};
use tracer_common::records::{Call, CallsLost, Reading, class, kind};

use crate::kernel::{self, Bytes, CallBuffer, CallBuffers, SharedWord, Task, opaque, setting};
use crate::ring;
use crate::thread::Thread;

#[repr(C)]
pub struct Outbox {
    /// How many bytes of entries are held, outermost first.
    held: usize,
    buffers: CallBuffers,
}

#[inline(always)]
fn stride() -> usize {
    size_of::<Call>()
        + setting!(counters) as usize * size_of::<Reading>()
        + setting!(probes.most_arguments) as usize * 8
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
        let call = &draft.call;
        // Their exits may come on another thread, or never.
        if call.pairing != pairing::STACK && call.pairing != pairing::THREAD {
            return send(thread, draft);
        }
        if regular && call.role == Call::ENTRY && held + stride() <= CallBuffers::LAST {
            self.held = held + stride();
            return;
        }
        if regular && call.role != Call::ENTRY && held != 0 {
            let entry = &self.buffers.at(held - stride()).call;
            if (entry.function, entry.position) == (call.function, call.position)
                && call.ts.wrapping_sub(entry.ts) < setting!(probes.min_duration)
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
            send(thread, self.buffers.at(offset));
            offset += stride();
        }
        self.held = 0;
    }
}

/// The task's open calls will not be seen to return.
#[inline(always)]
pub fn release(task: Task, thread: &Thread) {
    if setting!(probes.functions) != 0
        && let Some(caller) = kernel::caller(task, false)
    {
        caller.frames.forget();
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
