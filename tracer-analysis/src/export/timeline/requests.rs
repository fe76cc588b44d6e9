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
    let mut subtracks = FxHashMap::<_, Subtracks>::default();
    // The clients' requests at which an arrow begins. A server's may have its peer in another part.
    let mut senders = IdSet::default();
    // On one host both ends begin at the same instant, and an arrow's start must be written first.
    let rows = [Side::Client, Side::Server].into_iter().flat_map(|side| {
        source.rows::<Request>().filter(move |row| row.as_ref().map_or(true, |it| it.side == side))
    });
    for request in rows {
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
        let flow = request.peer_request_id.and_then(|peer| match side {
            Side::Server => senders.contains(peer.0).then_some(Flow::To(peer.0 as u64)),
            _ => senders.insert(request_id.0).then_some(Flow::From(request_id.0 as u64)),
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
