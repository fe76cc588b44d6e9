//! The client's side of the control socket, for `tracer ctl`.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracer_format::store::Socket;

use super::protocol::{Answer, MAX_LINE, Request};

pub fn ask(trace: &Path, request: &Request, timeout: Duration) -> Result<Answer> {
    let mut stream = Socket::connect(trace)?;
    stream.set_read_timeout(Some(timeout))?;
    // A failed write is ignored, since a recorder that refuses this user answers without reading.
    let _ = stream.write_all((serde_json::to_string(request)? + "\n").as_bytes());
    let mut line = Vec::new();
    match BufReader::new(stream.take(MAX_LINE)).read_until(b'\n', &mut line) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(
            "the recorder has not answered in {timeout:?}, and may yet do it; it is stopped, or its disk is stalled"
        ),
        Ok(0) | Err(_) => bail!("the recorder ended before it answered"),
        Ok(_) => {}
    }
    match serde_json::from_slice(&line)
        .ok()
        .context("the recorder's answer makes no sense; use the tracer that it runs")?
    {
        Answer::Refused(why) => bail!(why),
        answer => Ok(answer),
    }
}
