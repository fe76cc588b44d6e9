//! Finds out how the running kernel shows the traffic of sockets, and attaches the programs for it.

use anyhow::{Context, Result, anyhow};
use aya::programs::links::FdLink;
use tracer_common::settings::ABSENT;
use tracer_common::sockets::SocketLayout;

use super::Programs;
use super::btf::Types;

/// The tracepoints for writes and for reads.
const TRANSFERS: [&str; 2] = ["sock_send_length", "sock_recv_length"];
const ARRIVALS: &str = "sk_data_ready";
const SHUTDOWNS: [&str; 2] = ["inet_sock_set_state", "tcp_destroy_sock"];

/// The kernel functions that stand in for the tracepoints of transfers.
const IPV4: [&str; 3] = ["inet_sendmsg", "inet_sendpage", "inet_recvmsg"];
const IPV6: [&str; 2] = ["inet6_sendmsg", "inet6_recvmsg"];
const UNIX: [&str; 3] = ["unix_stream_sendmsg", "unix_stream_sendpage", "unix_stream_recvmsg"];

/// What the programs for sockets can be attached to.
#[derive(Clone)]
pub enum SocketHooks {
    Tracepoints,
    /// The kernel lacks the tracepoints, as before Linux 6.3, and these functions do their work.
    Functions(Vec<&'static str>),
    /// The kernel lacks a field that the programs read.
    Missing(String),
}

/// The programs stay attached for as long as this is kept.
pub struct SocketLinks {
    links: Vec<FdLink>,
    /// The programs that write the records of transfers.
    pub recording: Vec<&'static str>,
    /// How often the kernel had skipped those when that was last reported.
    pub misses: u64,
}

pub fn find(types: &Types) -> (SocketLayout, SocketHooks) {
    let layout = match layout(types) {
        Ok(layout) => layout,
        Err(error) => {
            return (bytemuck::Zeroable::zeroed(), SocketHooks::Missing(error.to_string()));
        }
    };
    if TRANSFERS.iter().chain([&ARRIVALS]).all(|it| types.tracepoint_arguments(it).is_some()) {
        return (layout, SocketHooks::Tracepoints);
    }
    let mut functions = IPV4.to_vec();
    functions.extend(IPV6.iter().filter(|_| layout.local_v6 != ABSENT));
    functions.extend(UNIX.iter().filter(|_| layout.unix_peer != ABSENT));
    (layout, SocketHooks::Functions(functions))
}

fn layout(types: &Types) -> Result<SocketLayout> {
    let bits =
        |path: &str| types.bit_offset(path).with_context(|| format!("this kernel has no {path}"));
    let at = |path: &str| bits(path).map(|bits| bits / 8);
    let maybe = |path: &str| at(path).unwrap_or(ABSENT);
    Ok(SocketLayout {
        socket_sock: at("socket.sk")?,
        cookie: at("sock.__sk_common.skc_cookie")?,
        family: at("sock.__sk_common.skc_family")?,
        kind: at("sock.sk_type")?,
        protocol: at("sock.sk_protocol")?,
        state: at("sock.__sk_common.skc_state")?,
        flags: at("sock.__sk_common.skc_flags")?,
        shutdown: at("sock.sk_shutdown")?,
        kernel_bit: bits("sock.sk_kern_sock")?,
        backlog: at("sock.sk_max_ack_backlog")?,
        queue_len: at("sock.sk_receive_queue.qlen")?,
        local_port: at("sock.__sk_common.skc_num")?,
        remote_port: at("sock.__sk_common.skc_dport")?,
        local_v4: at("sock.__sk_common.skc_rcv_saddr")?,
        remote_v4: at("sock.__sk_common.skc_daddr")?,
        local_v6: maybe("sock.__sk_common.skc_v6_rcv_saddr"),
        remote_v6: maybe("sock.__sk_common.skc_v6_daddr"),
        tcp_written: at("tcp_sock.write_seq")?,
        tcp_read: at("tcp_sock.copied_seq")?,
        tcp_arrived: at("tcp_sock.rcv_nxt")?,
        unix_peer: maybe("unix_sock.peer"),
        unix_address: maybe("unix_sock.addr"),
        address_users: maybe("unix_address.refcnt"),
        address_len: maybe("unix_address.len"),
        address_name: maybe("unix_address.name"),
        _pad: 0,
    })
}

impl SocketHooks {
    /// Returns the programs that can be loaded ahead.
    pub fn tracepoints(&self) -> Vec<&'static str> {
        match self {
            Self::Tracepoints => [&TRANSFERS[..], &[ARRIVALS], &SHUTDOWNS].concat(),
            _ => Vec::new(),
        }
    }

    /// Attaches the programs for transfers last, so that no socket is reported whose end could be
    /// missed.
    pub fn attach(&self, programs: &mut Programs) -> Result<SocketLinks> {
        let (functions, recording) = match self {
            Self::Tracepoints => (false, TRANSFERS.to_vec()),
            Self::Functions(functions) => (true, functions.clone()),
            Self::Missing(cause) => return Err(anyhow!("{cause}")),
        };
        let mut links = Vec::new();
        for name in SHUTDOWNS {
            links.push(programs.link(name, name)?);
        }
        for &name in
            [if functions { "sock_def_readable" } else { ARRIVALS }].iter().chain(&recording)
        {
            links.push(match functions {
                true => programs
                    .link_function(name, name)
                    .with_context(|| format!("the kernel lacks {ARRIVALS}, and refused {name}"))?,
                false => programs.link(name, name)?,
            });
        }
        Ok(SocketLinks { links, recording, misses: 0 })
    }

    /// Attaches the programs that find the senders of the bytes that async tasks wait for. Those
    /// for transfers come first, so that no arrival is noted whose read could be missed.
    pub fn attach_for_async(&self, programs: &mut Programs) -> Result<Vec<FdLink>> {
        let name = |place| format!("async_{place}");
        match self {
            Self::Tracepoints => (TRANSFERS.into_iter().chain([ARRIVALS]))
                .map(|place| programs.link(&name(place), place))
                .collect(),
            Self::Functions(functions) => (functions.iter().copied().chain(["sock_def_readable"]))
                .map(|place| programs.link_function(&name(place), place))
                .collect(),
            Self::Missing(cause) => Err(anyhow!("{cause}")),
        }
    }
}

impl SocketLinks {
    pub fn watch_unix_closes(&mut self, programs: &mut Programs) -> Result<()> {
        let link = programs.link_function("unix_release", "unix_release");
        self.links.push(link.context("the kernel refused an fentry program")?);
        Ok(())
    }
}
