//! The client's packets.

use tracer_format::schema::Protocol;

use super::{CLOSE, Command, EXECUTE, Expected, HEADER, MAX_PACKET, Mysql, PREPARE, QUERY, Stage};
use super::{attributes, header};
use crate::names::sql::{self, MAX_TEXT};
use crate::party::Party;
use crate::reporter::Reporter;
use crate::session::{Next, Stop};
use crate::wire::{Cursor, Input};
use crate::{Names, Naming};

const CLIENT_COMPRESS: usize = 1 << 5;
const CLIENT_SSL: usize = 1 << 11;
const CLIENT_DEPRECATE_EOF: usize = 1 << 24;
const CLIENT_ZSTD: usize = 1 << 26;

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const BINLOG_DUMP: u8 = 0x12;
const SEND_LONG_DATA: u8 = 0x18;
const RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const FETCH: u8 = 0x1c;
const BINLOG_DUMP_GTID: u8 = 0x1e;
const RESET_CONNECTION: u8 = 0x1f;
const BULK_EXECUTE: u8 = 0xfa;

/// Room for a query's attributes.
const MAX_ATTRIBUTES: usize = 180;

impl Mysql {
    pub(super) fn read_request(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        if self.requests.is_between() {
            input.peek().ok_or(Stop::Hole)?;
            self.is_command =
                self.stage == Stage::Commands && !self.continues[Party::Client as usize];
            if self.is_command {
                self.open.begin(at, Command::default(), out);
            }
        }
        if !self.requests.in_body() && self.requests.read_header(input, HEADER)? {
            let (length, sequence) = header(&self.requests);
            if self.is_command && (sequence != 0 || length == 0) {
                return Err(Stop::Garbage);
            }
            let wanted = if self.is_command { MAX_ATTRIBUTES + MAX_TEXT } else { 4 };
            self.requests.expect_body(length, wanted);
        }
        let body = self.requests.in_body().then(|| self.requests.read_body(input)).flatten();
        self.open.sent(input.at - at);
        let Some(body) = body else { return Ok(()) };
        let (length, sequence) = header(&self.requests);
        let continued =
            std::mem::replace(&mut self.continues[Party::Client as usize], length == MAX_PACKET);
        if let Some(request) = self.open.back_mut() {
            let is_last = length < MAX_PACKET && self.stage == Stage::Commands;
            request.detail.sequence = is_last.then_some(sequence.wrapping_add(1));
        }
        match self.stage {
            Stage::Greeted => return self.capabilities(&body, sequence),
            Stage::File if length == 0 && !continued => self.stage = Stage::Commands,
            Stage::Commands if self.is_command => {
                return self.command(Cursor(&body), body.len() < length, names, out);
            }
            _ => {}
        }
        Ok(())
    }

    fn capabilities(&mut self, body: &[u8], sequence: u8) -> Result<(), Stop> {
        let capabilities = Cursor(body).little_endian(4).map_err(|_| Stop::Garbage)?;
        // The login that follows in TLS has the same flag.
        if capabilities & CLIENT_SSL != 0 && sequence == 1 {
            return Err(Stop::Switch(Next::Opaque));
        }
        // A client may offer what the server does not have, so only its absence is sure.
        self.has_eofs = (capabilities & CLIENT_DEPRECATE_EOF == 0).then_some(true);
        let will_compress = capabilities & (CLIENT_COMPRESS | CLIENT_ZSTD) != 0;
        self.stage = Stage::Authentication { will_compress };
        Ok(())
    }

    fn command(
        &mut self,
        mut body: Cursor,
        is_cut: bool,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let kind = body.byte().ok();
        let id = { body }.little_endian(4).ok().map(|id| id as u64);
        let statement = |names: &mut Names| match (id, &self.latest_statement) {
            (Some(0xffff_ffff), Some(latest)) => latest.clone(),
            (Some(id), _) => self.statements.name(id, names),
            (None, _) => names.fixed("(unknown statement)"),
        };
        let (mut trace_id, mut prepared) = (None, None);
        let (name, expected) = match kind {
            Some(QUERY) => match attributes::skip(&mut body) {
                Ok(found) => {
                    trace_id = found.or_else(|| sql::trace_id(body.0));
                    (names.mysql.name(body.0, is_cut), Expected::Result)
                }
                Err(_) => (names.fixed("(unknown statement)"), Expected::Result),
            },
            Some(PREPARE) => {
                let statement = prepared.insert(names.mysql.name(body.0, is_cut));
                trace_id = sql::trace_id(body.0);
                self.latest_statement = Some(statement.clone());
                (names.mysql.prefixed("PREPARE", statement), Expected::Prepared)
            }
            Some(EXECUTE | BULK_EXECUTE) => (statement(names), Expected::Result),
            Some(FETCH) => {
                let statement = statement(names);
                (names.mysql.prefixed("FETCH", &statement), Expected::Rows)
            }
            Some(PING) => (names.fixed("PING"), Expected::Result),
            Some(INIT_DB) => (names.fixed("USE ?"), Expected::Result),
            Some(RESET) => (names.fixed("RESET STATEMENT"), Expected::Result),
            Some(RESET_CONNECTION) => (names.fixed("RESET CONNECTION"), Expected::Result),
            Some(FIELD_LIST) => (names.fixed("FIELD LIST"), Expected::Rows),
            Some(STATISTICS) => (names.fixed("STATISTICS"), Expected::Packet),
            Some(SET_OPTION) => (names.fixed("SET OPTION"), Expected::Packet),
            Some(
                kind @ (QUIT | CLOSE | SEND_LONG_DATA | CHANGE_USER | BINLOG_DUMP
                | BINLOG_DUMP_GTID),
            ) => {
                self.open.discard_newest(out);
                return self.other_command(kind, id);
            }
            Some(..0x20) => (names.fixed("(other command)"), Expected::Result),
            None => (names.fixed("(unknown statement)"), Expected::Result),
            Some(_) => return Err(Stop::Garbage),
        };
        if kind == Some(RESET_CONNECTION) {
            self.statements.clear();
        }
        if let Some(request) = self.open.back_mut() {
            (request.detail.expected, request.detail.statement) = (expected, prepared);
            out.name(request, Naming { trace_id, ..Naming::plain(Protocol::Mysql, name) });
        }
        Ok(())
    }

    /// Follows a command that gets no row.
    fn other_command(&mut self, kind: u8, id: Option<u64>) -> Result<(), Stop> {
        match (kind, id) {
            (BINLOG_DUMP | BINLOG_DUMP_GTID, _) => return Err(Stop::Switch(Next::Silent)),
            (CLOSE, Some(id)) => self.statements.remove(id),
            (CHANGE_USER, _) => {
                self.statements.clear();
                self.stage = Stage::Authentication { will_compress: false };
            }
            _ => {}
        }
        Ok(())
    }
}
