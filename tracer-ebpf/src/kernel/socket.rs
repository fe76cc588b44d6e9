//! Reads a `struct sock`, and holds the maps of the programs for sockets.

use core::ptr;
use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_SK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE};
use aya_ebpf::btf_maps::{Array, PerCpuArray};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::settings::ABSENT;
use tracer_common::sockets::{CHUNK, Endpoint, MAX_PATH, Transfer, transport};

use super::{GOLDEN_RATIO, Object, at_most, read_kernel, setting};
use crate::storage::{SocketState, Unread};

#[btf_map]
static SOCKETS: SocketStorage<SocketState> = SocketStorage::new();

#[btf_map]
static UNREAD: SocketStorage<Unread> = SocketStorage::new();

/// One buffer for reads and one for writes.
#[btf_map]
static TRANSFERS: PerCpuArray<TransferBuffer, 2> = PerCpuArray::new();

#[btf_map]
static DELIVERIES: Array<Delivery, { 1 << DELIVERY_BITS }> = Array::new();

const DELIVERY_BITS: u32 = 12;

/// When bytes last arrived at a Unix socket. Its peer's programs cannot reach its storage.
#[repr(C)]
pub struct Delivery {
    pub cookie: AtomicU64,
    pub ts: AtomicU64,
}

#[inline(always)]
pub fn delivery_slot(cookie: u64) -> Option<&'static Delivery> {
    DELIVERIES.get((cookie.wrapping_mul(GOLDEN_RATIO) >> (64 - DELIVERY_BITS)) as u32)
}

/// aya's type for this kind of map only serves programs on cgroups.
#[repr(C)]
struct SocketStorage<T> {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const T,
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers only carry types, and are never read.
unsafe impl<T> Sync for SocketStorage<T> {}

impl<T> SocketStorage<T> {
    const fn new() -> Self {
        Self { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() }
    }

    /// Returns the socket's value. With `create`, a missing value is created as zeros.
    #[inline(always)]
    fn of(&self, socket: Socket, create: bool) -> Option<&'static T> {
        let map = ptr::from_ref(self).cast_mut().cast();
        let flags = if create { BPF_LOCAL_STORAGE_GET_F_CREATE } else { 0 };
        // SAFETY: the storage outlives the program's run, and every field of it is a `Cell`.
        unsafe {
            helpers::bpf_sk_storage_get(map, socket.0.0 as _, ptr::null_mut(), flags.into())
                .cast::<T>()
                .as_ref()
        }
    }
}

/// The scratch buffer in which the records of one call are built.
#[repr(C)]
pub struct TransferBuffer {
    /// A program is using the buffer. Some kernels let another preempt it.
    pub taken: AtomicU64,
    /// This limits the copying of long calls. Each copy advances it, and none is made while it lies
    /// too far in the future.
    pub copied_until: u64,
    pub cursor: Cursor,
    pub transfer: Transfer,
    /// The verifier bounds an offset and a length each by itself, so there is room for both.
    pub bytes: [u8; 2 * CHUNK],
}

/// How far a call's bytes have been copied. It lives in a map, where the verifier does not track
/// each value that it can take.
#[repr(C)]
pub struct Cursor {
    /// What is left of the current piece of user memory, as an `iovec`.
    pub piece: [u64; 2],
    /// The address of the next `iovec`.
    pub vectors: u64,
    /// The bytes of the call that are left, and how many of those are copied and then skipped.
    pub left: u64,
    pub to_copy: u64,
    pub to_skip: u64,
    /// The bytes in the buffer.
    pub filled: usize,
}

#[inline(always)]
pub fn transfer_buffer(sent: bool) -> Option<&'static mut TransferBuffer> {
    // SAFETY: a program touches nothing but `taken` until it has taken the buffer.
    TRANSFERS.get_ptr_mut(sent.into()).map(|buffer| unsafe { &mut *buffer })
}

/// Reads a field by its name in `SocketLayout`.
macro_rules! get {
    ($object:expr, $name:ident) => {
        $object.get(setting!(sockets.$name))
    };
}

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
/// The third word of an IPv4 address that is mapped into IPv6.
pub const V4_MAPPED: u32 = 0xffff_u32.to_be();

#[derive(Clone, Copy)]
pub struct Socket(pub Object);

/// The sequence numbers of a TCP socket.
#[derive(Clone, Copy)]
pub struct Sequence {
    pub written: u32,
    pub read: u32,
    /// How many bytes have arrived and are not read yet.
    pub unread: u32,
}

impl Socket {
    /// Returns the `sock` of a `struct socket`.
    #[inline(always)]
    pub fn of(socket: Object) -> Option<Self> {
        let sock = socket.follow(setting!(sockets.socket_sock));
        (!sock.is_null()).then_some(Self(sock))
    }

    /// Returns one of [`transport`]. The kernel's own sockets, as for NFS, have none: it uses them
    /// within system calls whose arguments say nothing of them.
    #[inline(always)]
    pub fn transport(self) -> u8 {
        const STREAM: u16 = 1;
        const DATAGRAM: u16 = 2;
        if self.0.bit(setting!(sockets.kernel_bit)) {
            return transport::NONE;
        }
        let (kind, protocol): (u16, u16) = (get!(self.0, kind), get!(self.0, protocol));
        match (get!(self.0, family), kind, protocol) {
            (AF_UNIX, STREAM, _) if setting!(sockets.unix_peer) != ABSENT => transport::UNIX,
            (AF_INET | AF_INET6, STREAM, 6) => transport::TCP,
            (AF_INET | AF_INET6, STREAM, 262) => transport::MPTCP,
            (AF_INET | AF_INET6, DATAGRAM, 17) => transport::UDP,
            _ => transport::NONE,
        }
    }

    #[inline(always)]
    pub fn state(self, create: bool) -> Option<&'static SocketState> {
        SOCKETS.of(self, create)
    }

    #[inline(always)]
    pub fn unread(self) -> Option<&'static Unread> {
        UNREAD.of(self, true)
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the pointer is a socket.
        unsafe { helpers::bpf_get_socket_cookie(self.0.0 as _) }
    }

    #[inline(always)]
    pub fn is_listening(self) -> bool {
        const TCP_LISTEN: u8 = 10;
        let state: u8 = get!(self.0, state);
        state == TCP_LISTEN
    }

    /// Returns whether nothing more can arrive.
    #[inline(always)]
    pub fn is_shut_for_reads(self) -> bool {
        const RCV_SHUTDOWN: u8 = 1;
        let shutdown: u8 = get!(self.0, shutdown);
        shutdown & RCV_SHUTDOWN != 0
    }

    /// Returns whether a TCP socket came from `accept`, and so has inherited its listener's backlog.
    #[inline(always)]
    pub fn has_backlog(self) -> bool {
        let backlog: u32 = get!(self.0, backlog);
        backlog != 0
    }

    /// Returns how many buffers wait to be read.
    #[inline(always)]
    pub fn queue_len(self) -> u32 {
        get!(self.0, queue_len)
    }

    /// Returns the sequence numbers, which leave out the one that the peer's FIN takes up.
    #[inline(always)]
    pub fn sequence(self) -> Option<Sequence> {
        const SOCK_DONE: u64 = 1 << 1;
        // SAFETY: the pointer is a socket.
        let tcp = Object(unsafe { helpers::bpf_skc_to_tcp_sock(self.0.0 as _) }.cast());
        if tcp.is_null() {
            return None;
        }
        // `tcp_fin` sets the flag after the FIN is counted, so the flag is read first.
        let (read, flags): (u32, u64) = (get!(tcp, tcp_read), get!(self.0, flags));
        let arrived: u32 = get!(tcp, tcp_arrived);
        let last = arrived.wrapping_sub((flags & SOCK_DONE != 0).into());
        let read = if read == arrived { last } else { read };
        Some(Sequence { written: get!(tcp, tcp_written), read, unread: last.wrapping_sub(read) })
    }

    #[inline(always)]
    pub fn copy_endpoints(self, local: &mut Endpoint, remote: &mut Endpoint) {
        let ports: [u16; 2] = [get!(self.0, local_port), get!(self.0, remote_port)];
        (local.port, remote.port) = (ports[0].into(), u16::from_be(ports[1]).into());
        let family: u16 = get!(self.0, family);
        if family == AF_INET6 && setting!(sockets.local_v6) != ABSENT {
            for word in 0..4 {
                local.address[word] = self.0.get(setting!(sockets.local_v6) + 4 * word as u32);
                remote.address[word] = self.0.get(setting!(sockets.remote_v6) + 4 * word as u32);
            }
        } else {
            local.address = [0, 0, V4_MAPPED, get!(self.0, local_v4)];
            remote.address = [0, 0, V4_MAPPED, get!(self.0, remote_v4)];
        }
    }

    /// Returns what is known of a Unix socket's connection. A pair from `socketpair` has no server,
    /// and is left out.
    #[inline(always)]
    pub fn unix_link(self) -> Option<UnixLink> {
        if setting!(sockets.unix_peer) == ABSENT {
            return None;
        }
        // SAFETY: the pointer is a socket.
        let own = Object(unsafe { helpers::bpf_skc_to_unix_sock(self.0.0 as _) }.cast());
        if own.is_null() {
            return None;
        }
        let at = setting!(sockets.unix_address);
        let (address, peer) = (own.follow(at), own.follow(setting!(sockets.unix_peer)));
        // An accepted socket shares its listener's address, and a client that is bound has its own.
        let is_shared = address.get::<u32>(setting!(sockets.address_users)) > 1;
        // Some verifiers do not trust the peer enough to cast it.
        let peers = match is_shared || setting!(read_kernel) == 0 {
            true => 0,
            false => read_kernel(peer.address() + u64::from(at)),
        };
        let is_accepted = peers == 0;
        let address = if is_accepted { address.address() } else { peers };
        (address != 0).then(|| UnixLink { peer: get!(peer, cookie), address, is_accepted })
    }
}

#[derive(Clone, Copy)]
pub struct UnixLink {
    /// The other end's cookie, or 0 if it has none yet.
    pub peer: u64,
    /// The address of the server's `unix_address`.
    address: u64,
    pub is_accepted: bool,
}

impl UnixLink {
    /// Copies the server's path and returns its length. It may only be called if the setting
    /// `read_kernel` is on.
    #[inline(always)]
    pub fn copy_path(self, to: &mut [u8; MAX_PATH]) -> usize {
        /// The path follows the family.
        const FAMILY: u32 = 2;
        let len: u32 = read_kernel(self.address + u64::from(setting!(sockets.address_len)));
        let len = at_most::<MAX_PATH>(len.wrapping_sub(FAMILY) as usize);
        let from = self.address + u64::from(setting!(sockets.address_name) + FAMILY);
        // SAFETY: the helper writes at most the size given, and survives any address.
        unsafe { helpers::bpf_probe_read_kernel(to.as_mut_ptr().cast(), len as u32, from as _) };
        len
    }
}
