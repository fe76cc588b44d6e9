//! The names and statuses of a recording's requests.
//!
//! A name holds no value, is valid UTF-8 without control characters, and has at most [`MAX_NAME`]
//! bytes. Each kind has a bounded number of them, and finding a known one allocates nothing.

pub(crate) mod sql;
mod tree;
mod words;

use rustc_hash::FxHashMap;
use tracer_format::schema::Name;

pub(crate) use self::tree::{Route, Tree};
pub(crate) use self::words::is_plain_word;
use crate::redis::Commands;
use crate::reporter::Status;

pub(crate) const MAX_NAME: usize = 200;
/// The most names of one kind.
pub(crate) const MAX_NAMES: usize = 4096;
/// What stands for the names past that limit.
pub(crate) const OTHER: &str = "{other}";
const MAX_STATUSES: usize = 2048;

/// The names that all connections share, so that their number is bounded.
pub struct Names {
    pub(crate) paths: Tree,
    pub(crate) hosts: Tree,
    pub(crate) postgres: sql::Catalog,
    pub(crate) mysql: sql::Catalog,
    pub(crate) redis: Commands,
    fixed: FxHashMap<&'static str, Name>,
    unknown_paths: FxHashMap<&'static str, Name>,
    numbers: FxHashMap<u16, Name>,
    codes: FxHashMap<Box<[u8]>, Name>,
    /// Room for text on its way to a name.
    pub(crate) scratch: Vec<u8>,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            paths: Tree::of_paths(),
            hosts: Tree::of_hosts(),
            postgres: sql::Catalog::new(sql::Dialect::Postgres),
            mysql: sql::Catalog::new(sql::Dialect::Mysql),
            redis: Commands::default(),
            fixed: FxHashMap::default(),
            unknown_paths: FxHashMap::default(),
            numbers: FxHashMap::default(),
            codes: FxHashMap::default(),
            scratch: Vec::new(),
        }
    }
}

impl Names {
    pub(crate) fn fixed(&mut self, text: &'static str) -> Name {
        self.fixed.entry(text).or_insert_with(|| text.into()).clone()
    }

    pub(crate) fn unknown_path(&mut self, method: &'static str) -> Name {
        let name = || format!("{method} (unknown path)").into();
        self.unknown_paths.entry(method).or_insert_with(name).clone()
    }

    pub(crate) fn status(&mut self, text: &'static str, failed: bool) -> Option<Status> {
        Some(Status { name: self.fixed(text), failed })
    }

    pub(crate) fn numbered_status(&mut self, number: u16, failed: bool) -> Option<Status> {
        // HTTP's are always let in.
        if number >= 1000
            && self.numbers.len() >= MAX_STATUSES
            && !self.numbers.contains_key(&number)
        {
            return self.status(OTHER, failed);
        }
        let name = self.numbers.entry(number).or_insert_with(|| number.to_string().into());
        Some(Status { name: name.clone(), failed })
    }

    /// Returns the status for an error's code, which the caller has checked to be plain.
    pub(crate) fn error_status(&mut self, code: &[u8]) -> Option<Status> {
        if !self.codes.contains_key(code) && self.codes.len() < MAX_STATUSES {
            self.codes.insert(code.into(), String::from_utf8_lossy(code).into());
        }
        let name = self.codes.get(code).cloned().unwrap_or_else(|| self.fixed(OTHER));
        Some(Status { name, failed: true })
    }
}

/// Returns the trace id in the value of a `traceparent`.
pub(crate) fn trace_id(value: &[u8]) -> Option<[u8; 16]> {
    let mut id = [0; 16];
    let is_shaped = value.len() >= 55 && [2, 35, 52].iter().all(|&at| value[at] == b'-');
    hex::decode_to_slice(value.get(3..35).filter(|_| is_shaped)?, &mut id).ok()?;
    (id != [0; 16]).then_some(id)
}
