//! Entries into probed functions, and exits from them.

use tracer_common::records::{Call, CallsLost, class, kind};

use crate::kernel::{self, Bytes, Registers, Task};
use crate::ring;
use crate::thread::Thread;

#[inline(always)]
pub fn hit(registers: Registers) {
    let (true, Some(thread)) = (ring::recording(), Thread::of(Task::current())) else { return };
    if !thread.in_scope.get() || thread.is_recorder() {
        return;
    }
    let cookie = registers.cookie();
    let mut call = Call {
        ts: 0,
        kind: kind::CALL,
        role: Call::ENTRY,
        function: (cookie >> 8) as u16,
        key: thread.key,
        sp: registers.stack_pointer(),
        retval: registers.return_value(),
    };
    if cookie as u8 & Call::ENTRY != 0 {
        send(thread, &mut call);
    }
    call.role = cookie as u8 & !Call::ENTRY;
    if call.role != 0 {
        send(thread, &mut call);
    }
}

#[inline(always)]
fn send(thread: &Thread, call: &mut Call) {
    call.ts = kernel::now();
    let ready = thread.known.get() && (thread.lost_sp.get() == 0 || report_lost(thread, call.ts));
    if !(ready && ring::send(class::CALLS, call.ts, Bytes::of(call))) {
        ring::lose(class::CALLS, call.ts, false);
        thread.lost_sp.set(thread.lost_sp.get().max(call.sp));
    }
}

#[inline(never)]
fn report_lost(thread: &Thread, ts: u64) -> bool {
    let highest_sp = thread.lost_sp.get();
    let lost = CallsLost { ts, kind: kind::CALLS_LOST, _pad: [0; 3], key: thread.key, highest_sp };
    let sent = ring::send(class::CALLS, ts, Bytes::of(&lost));
    if sent {
        thread.lost_sp.set(0);
    }
    sent
}
