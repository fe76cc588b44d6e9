//! Finds the user memory that a read or a write has used, from the system call's saved arguments.
//!
//! A program on `sys_enter` would be given them, but would slow every system call on the host.

use tracer_common::sockets::{Endpoint, transport};

use crate::kernel::UserMemory;
use crate::kernel::{self, AF_INET, AF_INET6, SystemCall, Task, TransferBuffer, V4_MAPPED, X86};
use crate::storage::SocketState;

/// Defines each system call's number, on x86-64 and on arm64.
macro_rules! numbers {
    ($($name:ident = $x86:literal, $arm64:literal;)+) => {
        $(const $name: u32 = if X86 { $x86 } else { $arm64 };)+
    };
}
numbers! {
    READ = 0, 63;
    WRITE = 1, 64;
    READV = 19, 65;
    WRITEV = 20, 66;
    SENDTO = 44, 206;
    RECVFROM = 45, 207;
    SENDMSG = 46, 211;
    RECVMSG = 47, 212;
    RECVMMSG = 299, 243;
    SENDMMSG = 307, 269;
    PREADV2 = 327, 286;
    PWRITEV2 = 328, 287;
}

/// The size of `struct mmsghdr`.
const MESSAGE: u64 = 64;

/// Points the cursor at the call's bytes. It points at none if they are not `copied`, and for
/// `sendfile`, `splice`, `io_uring` and 32-bit programs.
#[inline(never)]
pub fn find<const SENT: bool>(state: &SocketState, copied: bool, buffer: &mut TransferBuffer) {
    let cursor = &mut buffer.cursor;
    (cursor.piece, cursor.vectors) = ([0, 0], 0);
    let task = Task::current();
    let Some(SystemCall { number, second, third, fifth }) = task.system_call() else { return };
    let memory = UserMemory::<false>(task);
    let mut destination = 0;
    match number {
        _ if !copied => {}
        READ | WRITE | RECVFROM => cursor.piece = [second, third],
        SENDTO => (cursor.piece, destination) = ([second, third], fifth),
        READV | WRITEV | PREADV2 | PWRITEV2 => cursor.vectors = second,
        SENDMSG | RECVMSG | SENDMMSG | RECVMMSG => {
            let mut header = second;
            if matches!(number, SENDMMSG | RECVMMSG) {
                // Such a call ends with its last message or with an error, which resets the count.
                let next = &state.messages[usize::from(SENT)];
                let call = (second >> 3) as u16 ^ task.global_tid() as u16;
                let [latest, index] = next.get();
                let index = if latest == call { u64::from(index) } else { 0 };
                next.set([call, if index + 1 < third { index as u16 + 1 } else { 0 }]);
                header += index * MESSAGE;
            }
            let mut fields = [0; 3];
            memory.fill_words(&mut fields, header);
            (destination, cursor.vectors) = (fields[0], fields[2]);
        }
        _ => {}
    }
    // The kernel fills in the source of a datagram only after this program has run.
    if SENT && destination != 0 && buffer.transfer.transport == transport::UDP {
        read_endpoint(destination, &mut buffer.transfer.remote);
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
#[inline(always)]
fn read_endpoint(address: u64, to: &mut Endpoint) {
    let memory = UserMemory::<false>(Task::current());
    let first = memory.word(address);
    let (family, port) = (first as u16, u16::from_be((first >> 16) as u16));
    if family == AF_INET {
        *to = Endpoint { address: [0, 0, V4_MAPPED, (first >> 32) as u32], port: port.into() };
    } else if family == AF_INET6 {
        let mut words = [0; 2];
        memory.fill_words(&mut words, address + 8);
        let [high, low] = kernel::read_opaque(&words);
        let address = [high as u32, (high >> 32) as u32, low as u32, (low >> 32) as u32];
        *to = Endpoint { address, port: port.into() };
    }
}
