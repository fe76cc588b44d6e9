//! Reads the file of request headers that `DEBUGINFOD_HEADERS_FILE` names.
//!
//! The headers often hold tokens, so no message quotes a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use ureq::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use ureq::http::{HeaderName, HeaderValue};

const MAX_BYTES: u64 = 64 << 10;

pub(super) type Header = (HeaderName, HeaderValue);

/// Returns a header for each line of the form `Name: value`, and adds what is wrong to `faults`.
pub(super) fn read(path: &Path, faults: &mut Vec<String>) -> Vec<Header> {
    let source = format!("{}, from DEBUGINFOD_HEADERS_FILE", path.display());
    let text = contents(path).unwrap_or_else(|error| {
        faults.push(format!("cannot read {source}: {error}"));
        Vec::new()
    });
    let lines = (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    let mut headers = Vec::new();
    let mut first_bad = None;
    for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
        match parse(line) {
            Some(header) => headers.push(header),
            None => first_bad = first_bad.or(Some(number)),
        }
    }
    faults.extend(first_bad.map(|number| {
        format!("line {number} of {source}, is not sent; write one `Name: value` on each line")
    }));
    headers
}

/// The file may be a pipe, so that a token need never be on a disk.
fn contents(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
    Ok(text)
}

/// Refuses what would change where a header or the request ends: a control character, or a header
/// that announces a body.
fn parse(line: &[u8]) -> Option<Header> {
    let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    let name = HeaderName::from_bytes(name).ok()?;
    let value = HeaderValue::from_bytes(value.get(1..)?.trim_ascii()).ok()?;
    (!value.is_empty() && name != CONTENT_LENGTH && name != TRANSFER_ENCODING)
        .then_some((name, value))
}
