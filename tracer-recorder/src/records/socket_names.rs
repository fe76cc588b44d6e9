//! Writes the addresses of sockets as text.

use std::net::{Ipv6Addr, SocketAddr};

use tracer_common::sockets::Endpoint;
use tracer_format::text::{from_bytes, until_nul};

/// Returns `ADDRESS:PORT`, or `None` if there is no port.
pub fn endpoint_name(endpoint: &Endpoint) -> Option<String> {
    let ip = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(endpoint.address)).to_canonical();
    (endpoint.port != 0).then(|| SocketAddr::new(ip, endpoint.port as u16).to_string())
}

/// A name in the abstract namespace begins with a NUL, which is written as `@`.
pub fn unix_name(path: &[u8]) -> String {
    match path {
        [0, name @ ..] => format!("@{}", from_bytes(until_nul(name))),
        _ => from_bytes(until_nul(path)),
    }
}
