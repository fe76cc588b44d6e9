//! Finds out when the bytes came that a task waited for, and who sent them.
//!
//! A runtime learns of them only when it next polls, and then names no sender. So each socket notes
//! its first arrival since it was last read, and a task's first read after it resumes reports that.
//! Nothing says who will read a socket, so arrivals are noted for every socket on the host.

use tracer_common::async_tasks::{AsyncArrival, async_runtime};
use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::sockets::transport;

use crate::kernel::{self, Bytes, Socket, Task};
use crate::sockets::{BESIDE_STREAM, Call, EAGAIN};
use crate::storage::Thread;
use crate::{out_of_scope, ring, wake};

#[inline(always)]
pub fn arrived(socket: Socket) {
    let transport = socket.transport();
    if matches!(transport, transport::NONE | transport::MPTCP) || socket.is_listening() {
        return;
    }
    if let Some(unread) = socket.unread().filter(|unread| unread.since.get() == 0) {
        unread.sender.set(wake::sender_of_bytes(transport == transport::UNIX));
        unread.since.set(kernel::now());
    }
}

#[inline(always)]
pub fn moved<const SENT: bool>(socket: Socket, call: Call<SENT>) {
    let task = Task::current();
    if out_of_scope::is_known(task) {
        return;
    }
    let Some(thread) = Thread::of(task) else { return };
    // A task that writes first was waiting for room, whatever it goes on to read.
    let resumed_in = thread.resumed_in.replace(0);
    if SENT || call.flags & BESIDE_STREAM != 0 || socket.transport() == transport::NONE {
        return;
    }
    let Some(unread) = socket.unread() else { return };
    let was_awaited = !unread.is_unawaited.get();
    unread.is_unawaited.set(call.result != EAGAIN);
    // Bytes may have come since this read looked, and their arrival must stay noted.
    if call.result == EAGAIN && socket.queue_len() != 0 {
        return;
    }
    let (sender, arrived_at) = (unread.sender.get(), unread.since.replace(0));
    // A goroutine parks on a socket only after a read has found it empty, which may have been
    // before the recording.
    let may_be_cause = resumed_in != 0 && (was_awaited || resumed_in != async_runtime::GO);
    if may_be_cause && call.result >= 0 && arrived_at != 0 {
        report(thread.key, arrived_at, sender);
    }
}

/// The record only adds to a wait, so it is no loss if it does not fit.
#[inline(never)]
fn report(key: ThreadKey, arrived_at: u64, sender: ThreadKey) {
    let (ts, kind) = (kernel::now(), kind::ASYNC_ARRIVAL);
    let record = AsyncArrival { ts, kind, _pad: [0; 3], key, arrived_at, sender, _pad2: 0 };
    ring::send(class::ASYNC, ts, Bytes::of(&record));
}
