//! Reads the address of the other end of a socket.

use tracer_common::settings::ABSENT;

use crate::kernel::{
    AF_INET, AF_INET6, AF_UNIX, StackBuffer, V4_MAPPED, bytes_of, read_kernel_bytes, setting,
    word_at,
};

/// In a `sockaddr_un`, the path follows the family.
const FAMILY: u32 = 2;

#[inline(always)]
pub fn append(buffer: &mut StackBuffer) {
    let socket = word_at!(word_at!(buffer.search.file, objects.file_private), sockets.socket_sock);
    let family = word_at!(socket, sockets.family) as u16;
    let peer = &mut buffer.search.object.peer;
    if family == AF_INET {
        peer.address[2] = V4_MAPPED;
        peer.address[3] = word_at!(socket, sockets.remote_v4) as u32;
    } else if family == AF_INET6 && setting!(sockets.remote_v6) != ABSENT {
        let address = socket + u64::from(setting!(sockets.remote_v6));
        read_kernel_bytes(bytes_of(&mut peer.address), address);
    } else {
        if family == AF_UNIX && setting!(sockets.unix_peer) != ABSENT {
            append_path(buffer, socket);
        }
        return;
    }
    peer.port = u16::from_be(word_at!(socket, sockets.remote_port) as u16).into();
}

/// A client seldom has an address, so both ends of a connection go by the server's.
#[inline(always)]
fn append_path(buffer: &mut StackBuffer, socket: u64) {
    let peer = word_at!(socket, sockets.unix_peer);
    if peer == 0 {
        return;
    }
    let address = match word_at!(peer, sockets.unix_address) {
        0 => word_at!(socket, sockets.unix_address),
        address => address,
    };
    if address != 0 {
        let len = (word_at!(address, sockets.address_len) as u32).wrapping_sub(FAMILY);
        buffer
            .push_bytes(address + u64::from(setting!(sockets.address_name) + FAMILY), len as usize);
    }
}
