//! What is known of one stream, and the name and status that follow from it.

use tracer_format::schema::{Name, Nanos, Protocol};

use super::hpack::Field;
use crate::http::{self, Target};
use crate::party::Party;
use crate::reporter::{Reporter, Request};
use crate::wire::hash;
use crate::{Names, Naming};

const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];
const GRPC_UNKNOWN: usize = 2;
const GRPC_UNIMPLEMENTED: u8 = 12;
/// A gRPC message begins with a flag and its length.
pub const MESSAGE_PREFIX: usize = 5;
/// A unary call's trailers follow its answer at once.
const TRAILERS_DUE: Nanos = 1_000_000_000;

/// What one block of headers says.
#[derive(Default)]
pub struct Headers {
    method: Option<&'static str>,
    target: Option<Target>,
    has_scheme: bool,
    code: Option<u16>,
    grpc_code: Option<u8>,
    trace_id: Option<[u8; 16]>,
    is_grpc: bool,
    is_event_stream: bool,
    pub has_unknown: bool,
}

impl Headers {
    pub fn add(&mut self, field: Field) {
        match field {
            Field::Method(method) => self.method = Some(method),
            Field::Path(target) => self.target = Some(target),
            Field::Scheme => self.has_scheme = true,
            Field::Status(code) => self.code = Some(code),
            Field::Grpc => self.is_grpc = true,
            Field::EventStream => self.is_event_stream = true,
            Field::GrpcStatus(code) => self.grpc_code = Some(code),
            Field::TraceId(id) => self.trace_id = Some(id),
            Field::Unknown => self.has_unknown = true,
            Field::Other => {}
        }
    }

    pub fn is_of_request(&self) -> bool {
        self.method.is_some() || self.target.is_some() || self.has_scheme
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Messages {
    #[default]
    None,
    /// So many bytes of the first are still to come.
    First(u32),
    Uncounted,
}

#[derive(Default)]
pub struct Stream {
    pub id: u32,
    /// When a hole may have hidden its end, if the server has sent nothing of it since.
    pub hidden_at: Option<Nanos>,
    method: Option<&'static str>,
    target: Option<Target>,
    naming: Option<Naming>,
    is_grpc: bool,
    /// Its content type is not known.
    may_be_grpc: bool,
    messages: [Messages; 2],
    /// When the server's first message was whole.
    message_at: Option<Nanos>,
}

impl Stream {
    pub fn new(id: u32) -> Self {
        Self { id, ..Self::default() }
    }

    /// Returns what comes before the path in its name.
    fn prefix(&self) -> &'static str {
        if self.is_grpc { "" } else { self.method.unwrap_or("(unknown method)") }
    }

    fn name(&self, names: &mut Names) -> Name {
        match (self.method, &self.target) {
            (_, Some(Target { route: Some(route), .. })) => names.paths.name(route, self.prefix()),
            (Some(method @ "CONNECT"), None) | (Some(method), Some(_)) => {
                http::pathless_name(method, names)
            }
            (Some(method), None) => names.unknown_path(method),
            (None, _) => names.fixed("(headers sent before the recording)"),
        }
    }
}

impl Request<Stream> {
    pub fn read_request(&mut self, headers: Headers, names: &mut Names, out: &mut Reporter) {
        let Headers { method, target, is_grpc, has_unknown, trace_id, .. } = headers;
        let stream = &mut self.detail;
        (stream.method, stream.target, stream.is_grpc) = (method, target, is_grpc);
        stream.may_be_grpc = has_unknown && method.is_none_or(|method| method == "POST");
        let name = stream.name(names);
        let is_watch = is_grpc && name.ends_with("/Watch");
        let target = stream.target.as_ref();
        let naming = Naming {
            protocol: if is_grpc { Protocol::Grpc } else { Protocol::Http2 },
            name,
            trace_id,
            target: method.zip(target).map(|(method, target)| hash((method, target.hash))),
            open_ended: is_watch
                || method == Some("CONNECT")
                || target.is_some_and(|it| it.watches),
        };
        stream.naming = Some(naming.clone());
        out.name(self, naming);
    }

    pub fn read_answer(
        &mut self,
        headers: Headers,
        is_last: bool,
        names: &mut Names,
        out: &mut Reporter,
    ) {
        if headers.is_grpc || headers.grpc_code.is_some() {
            self.note_grpc(names, out);
        }
        if headers.is_event_stream {
            self.note_open_ended(out);
        }
        let Stream { is_grpc, may_be_grpc, .. } = self.detail;
        let served = match (headers.grpc_code, headers.code) {
            (Some(code), _) => {
                let name = GRPC_CODES.get(usize::from(code)).unwrap_or(&GRPC_CODES[GRPC_UNKNOWN]);
                self.status = names.status(name, code != 0);
                (code != GRPC_UNIMPLEMENTED).then_some(200)
            }
            // The trailers may have had a `grpc-status`, which counts for more than the 200.
            (None, None | Some(200)) if is_last && may_be_grpc && headers.has_unknown => {
                self.status = None;
                None
            }
            (None, None | Some(..200)) => None,
            (None, Some(200)) if is_grpc => None,
            (None, Some(code)) => {
                self.status = if is_grpc {
                    names.numbered_status(code, true)
                } else {
                    http::status(code, names)
                };
                Some(code)
            }
        };
        let prefix = self.detail.prefix();
        if let Some((code, target)) = served.zip(self.detail.target.as_mut())
            && target.note_status(code, prefix, names)
        {
            self.rename(names, out);
        }
    }

    /// Takes note of a DATA frame's content, of which `start` is the beginning.
    pub fn read_data(
        &mut self,
        from: Party,
        start: &[u8],
        length: usize,
        names: &mut Names,
        out: &mut Reporter,
    ) {
        if length == 0 || !(self.detail.is_grpc || self.detail.may_be_grpc) {
            return;
        }
        let left = match (self.detail.messages[from as usize], start) {
            (Messages::First(left), _) => Some(left as usize),
            (Messages::None, &[0 | 1, a, b, c, d, ..]) => {
                let size = u32::from_be_bytes([a, b, c, d]) as usize + MESSAGE_PREFIX;
                if size == length {
                    self.note_grpc(names, out);
                }
                Some(size)
            }
            _ => None,
        };
        let rest = left.map(|left| left.checked_sub(length));
        self.detail.messages[from as usize] =
            rest.flatten().map_or(Messages::Uncounted, |rest| Messages::First(rest as u32));
        match rest.filter(|_| self.detail.is_grpc) {
            Some(None) => self.note_open_ended(out),
            Some(Some(0)) if from == Party::Server => self.detail.message_at = Some(out.ts),
            _ => {}
        }
    }

    /// Says that some of that side's frames may have been missed.
    pub fn note_gap(&mut self, from: Party, now: Nanos) {
        self.detail.messages[from as usize] = Messages::Uncounted;
        if from == Party::Server {
            (self.detail.hidden_at, self.detail.message_at) = (Some(now), None);
        }
    }

    /// A call that stays open after its first message is a stream of them.
    pub fn note_time(&mut self, out: &mut Reporter) {
        if self.detail.message_at.is_some_and(|ts| out.ts.saturating_sub(ts) >= TRAILERS_DUE) {
            self.note_open_ended(out);
        }
    }

    fn note_grpc(&mut self, names: &mut Names, out: &mut Reporter) {
        if self.detail.may_be_grpc && !self.detail.is_grpc {
            (self.detail.is_grpc, self.status) = (true, None);
            self.rename(names, out);
        }
    }

    fn note_open_ended(&mut self, out: &mut Reporter) {
        if let Some(naming) = self.detail.naming.as_mut().filter(|it| !it.open_ended) {
            naming.open_ended = true;
            let naming = naming.clone();
            out.name(self, naming);
        }
    }

    fn rename(&mut self, names: &mut Names, out: &mut Reporter) {
        let name = self.detail.name(names);
        if let Some(naming) = &mut self.detail.naming {
            naming.name = name;
            naming.protocol = if self.detail.is_grpc { Protocol::Grpc } else { Protocol::Http2 };
            let naming = naming.clone();
            out.name(self, naming);
        }
    }
}
