//! What the versions of HTTP share: methods, targets and statuses.

pub mod v1;
pub mod v2;

use memchr::memchr2;

use crate::Names;
use crate::names::Route;
use crate::reporter::Status;
use crate::wire::{hash, prefix};

/// How much of a target is read. It fits in what is always copied of a call.
const MAX_TARGET: usize = 3900;
const OTHER_METHOD: &str = "OTHER";

const METHODS: [&str; 24] = [
    "GET",
    "POST",
    "PUT",
    "DELETE",
    "HEAD",
    "PATCH",
    "OPTIONS",
    "CONNECT",
    "TRACE",
    "QUERY",
    "PURGE",
    "BAN",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "MKCALENDAR",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "MERGE",
    "LIST",
];

fn method(word: &[u8]) -> &'static str {
    METHODS.into_iter().find(|method| method.as_bytes() == word).unwrap_or(OTHER_METHOD)
}

#[derive(Clone)]
pub struct Target {
    /// `None` for `*`, and for the host of a `CONNECT`.
    route: Option<Route>,
    hash: u64,
    /// It has `watch=true`, as in Kubernetes.
    watches: bool,
}

impl Target {
    fn new(target: &[u8], names: &mut Names) -> Self {
        // A proxy takes the scheme and the host off before it passes a request on.
        let rest = without_origin(prefix(target, MAX_TARGET));
        let local = rest.map(|rest| rest.strip_prefix(b"/").unwrap_or(rest));
        let Some(local) = local else {
            return Self { route: None, hash: hash(target), watches: false };
        };
        let (path, query) = local.split_at(memchr2(b'?', b'#', local).unwrap_or(local.len()));
        let mut parameters = query.split(|byte| b"?&".contains(byte));
        let watches = parameters.any(|it| matches!(it, b"watch=true" | b"watch=1"));
        Self { route: Some(names.paths.find(path)), hash: hash(local), watches }
    }

    /// Takes note of the answer's status. Returns whether the route has a better name now.
    fn note_status(&mut self, code: u16, method: &'static str, names: &mut Names) -> bool {
        // A scanner is refused or redirected.
        let is_served = matches!(code, 101 | 200..300 | 304 | 500..);
        is_served && self.route.as_mut().is_some_and(|it| names.paths.note_served(it, method))
    }
}

/// Returns the path and the query, if the target has them.
fn without_origin(target: &[u8]) -> Option<&[u8]> {
    if target.starts_with(b"/") {
        return Some(target);
    }
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let host = target[scheme..].strip_prefix(b"://")?;
    let end = host.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(host.len());
    Some(&host[end..])
}

/// A 4xx is the caller's fault, so only a 5xx has failed.
fn status(code: u16, names: &mut Names) -> Option<Status> {
    names.numbered_status(code, code >= 500)
}

fn starts_with_ignoring_case(text: &[u8], start: &[u8]) -> bool {
    prefix(text, start.len()).eq_ignore_ascii_case(start)
}

fn is_event_stream(content_type: &[u8]) -> bool {
    starts_with_ignoring_case(content_type, b"text/event-stream")
}

/// Returns the name of a request that has no path.
fn pathless_name(method: &'static str, names: &mut Names) -> tracer_format::schema::Name {
    names.fixed(if method == "OPTIONS" { "OPTIONS *" } else { method })
}
