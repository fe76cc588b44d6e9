//! Puts requests on the timeline, with an arrow from each client's to its server's.

use std::borrow::Cow;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::events::{Event, Flow, Sink, Track, int, text};
use super::subtracks::Subtracks;
use super::threads::ExportedThreads;
use crate::export::source::Source;
use crate::totals::requests::is_chosen;
use tracer_format::schema::{IdSet, Request, Side};

/// A request that the window cuts is drawn whole, as a call is.
pub fn requests(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<()> {
    // An arrow needs both of its ends, and a peer may be in another part or filtered out.
    let mut linked = IdSet::default();
    for request in source.rows::<Request>() {
        let request = request?;
        if request.peer_request_id.is_some() && is_chosen(source.selection, &request)? {
            linked.insert(request.request_id.0);
        }
    }
    let mut subtracks = FxHashMap::<_, Subtracks>::default();
    for request in source.rows::<Request>() {
        let request = request?;
        if !is_chosen(source.selection, &request)? {
            continue;
        }
        let Request { request_id, ts, side, ended, .. } = request;
        let (thread, _) = threads.of_task(request.task_id)?;
        let end_thread = request.end_task_id.map(|id| threads.of_task(id)).transpose()?;
        let dur = request.min_known_dur().unwrap_or(0).max(0);
        let subtrack = subtracks.entry((thread.pid, side)).or_default().place(ts, dur, Some(0));
        let name = request.name.as_deref().unwrap_or("[unnamed]");
        let name: Cow<_> = match request.dur {
            Some(_) => name.into(),
            None => format!("{name} ({}, at least)", ended.as_str()).into(),
        };
        let peer = request.peer_request_id.filter(|peer| linked.contains(peer.0));
        let flow = peer.map(|peer| match side {
            Side::Server => Flow::To(peer.0 as u64),
            _ => Flow::From(request_id.0 as u64),
        });
        let details = &[
            ("request_id", int(Some(request_id.0))),
            ("protocol", text(Some(request.protocol.as_str()))),
            ("status", text(request.status.as_deref())),
            ("failed", int(request.failed)),
            ("ended", text(Some(ended.as_str()))),
            ("queue_dur", int(request.queue_dur)),
            ("local", text(request.local.as_deref())),
            ("remote", text(request.remote.as_deref())),
            ("bytes_in", int(Some(request.bytes_in))),
            ("bytes_out", int(Some(request.bytes_out))),
            ("peer_request_id", int(request.peer_request_id.map(|id| id.0))),
            ("parent_request_id", int(request.parent_request_id.map(|id| id.0))),
            ("otel_trace_id", text(request.otel_trace_id.as_deref())),
            ("entry_tid", int(Some(thread.tid))),
            ("end_tid", int(end_thread.map(|(it, _)| it.tid).filter(|&tid| tid != thread.tid))),
        ];
        let track = Track::Requests { pid: thread.pid, side, subtrack };
        sink.linked_event(&Event { track, name: &name, ts, dur: Some(dur), details }, flow)?;
    }
    Ok(())
}
