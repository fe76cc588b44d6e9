//! The thread that writes the stream. It is the only one that a slow reader can block.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tracer_format::schema::{Rows, Sink};

use super::dropped::Dropped;
use super::queue::{Batch, Queue};
use crate::record::outputs::json::Lines;

/// How often the thread checks whether the reader is still there, when there is nothing to write.
const IDLE: Duration = Duration::from_millis(200);

/// Writes until there are no more batches or the reader has gone. Returns how many rows this thread
/// dropped.
pub fn write(trace_id: &str, batches: &Receiver<Batch>, queue: &Queue) -> Result<u64> {
    let mut lines = Lines::new(trace_id);
    let mut dropped = Dropped::default();
    let mut until = 0;
    let mut skipped = 0;
    loop {
        let batch = match batches.recv_timeout(IDLE) {
            Ok(batch) => Some(batch),
            Err(RecvTimeoutError::Timeout) if is_closed() => return Ok(skipped),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => None,
        };
        let is_last = batch.is_none();
        let mut rows = Rows::default();
        if let Some(batch) = batch {
            queue.bytes.fetch_sub(batch.bytes, Relaxed);
            let since = std::mem::replace(&mut until, batch.until);
            dropped.merge(batch.dropped);
            if queue.count_only.load(Relaxed) {
                skipped += dropped.add(&batch.rows, since..until);
                continue;
            }
            rows = batch.rows;
        }
        format(std::mem::take(&mut dropped), rows, &mut lines)?;
        match write_lines(lines.text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(skipped),
            written => written.context("cannot write to standard output")?,
        }
        if is_last {
            return Ok(skipped);
        }
    }
}

/// Formats the gaps and then the rows. Frames and stacks come first, so that each id is defined
/// before its use.
fn format(dropped: Dropped, mut rows: Rows, lines: &mut Lines) -> Result<()> {
    lines.text.clear();
    for (gap, tables) in dropped.into_gaps() {
        lines.extra = format!(r#","dropped_rows":{}"#, serde_json::to_string(&tables)?);
        lines.accept(&[gap])?;
    }
    lines.extra.clear();
    lines.accept(&std::mem::take(&mut rows.frames))?;
    lines.accept(&std::mem::take(&mut rows.stacks))?;
    rows.write_to(lines)
}

/// Writes whole lines, at most `PIPE_BUF` bytes at a time. A pipe takes that much atomically, so no
/// line is torn if the recorder ends meanwhile.
fn write_lines(mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        let most = &text[..text.len().min(libc::PIPE_BUF)];
        let lines = memchr::memrchr(b'\n', most).map_or(most, |end| &most[..=end]);
        match rustix::io::write(io::stdout(), lines) {
            Ok(written) => text = &text[written..],
            Err(Errno::AGAIN) => {
                let _ = poll(&mut [PollFd::new(&io::stdout(), PollFlags::OUT)], None);
            }
            Err(Errno::INTR) => {}
            Err(Errno::CONNRESET) => return Err(ErrorKind::BrokenPipe.into()),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

fn is_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
