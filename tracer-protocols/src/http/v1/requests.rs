//! The client's messages.

use memchr::memchr;

use super::Http1;
use super::message::{MAX_START_LINE, Step};
use crate::Names;
use crate::http::{Target, method};
use crate::reporter::{Reporter, Request};
use crate::session::Stop;
use crate::wire::Input;

impl Http1 {
    fn request_line(&mut self, line: &[u8], names: &mut Names) -> Result<(), Stop> {
        let (word, rest) = line.split_at(memchr(b' ', line).ok_or(Stop::Garbage)?);
        let target =
            match rest[1..].strip_suffix(b" HTTP/1.1").or(rest[1..].strip_suffix(b" HTTP/1.0")) {
                Some(target) => target,
                None if line.len() >= MAX_START_LINE - 1 => &rest[1..],
                None => return Err(Stop::Garbage),
            };
        if !word.iter().all(|&byte| byte.is_ascii_uppercase() || b"-_".contains(&byte)) {
            return Err(Stop::Garbage);
        }
        if let Some(Request { detail, .. }) = self.open.back_mut() {
            (detail.method, detail.target) = (method(word), Some(Target::new(target, names)));
        }
        Ok(())
    }

    pub(super) fn read_request(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        let step = self.request.read(input);
        self.open.sent(input.at - at);
        match step {
            Ok(Step::StartLine(line)) => self.request_line(&line, names)?,
            Ok(Step::TraceId(id)) => {
                if let Some(request) = self.open.back_mut() {
                    (request.detail.trace_id, request.is_named) = (Some(id), false);
                }
            }
            Ok(Step::EndOfHead) => {
                self.request.begin_body(false);
                self.announce_newest(names, out);
            }
            Ok(Step::More | Step::End) => {}
            Err(Stop::Hole) if self.request.lines.held().len() == MAX_START_LINE => {
                let lines = std::mem::take(&mut self.request.lines);
                self.request_line(lines.held(), names)?;
                return Err(Stop::Hole);
            }
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    pub(super) fn announce_newest(&mut self, names: &mut Names, out: &mut Reporter) {
        if let Some(request) = self.open.back_mut().filter(|it| !it.is_named) {
            request.announce(names, out);
        }
    }
}
