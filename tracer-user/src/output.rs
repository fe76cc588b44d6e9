//! Prints results to standard output, and messages to standard error. Either may be closed.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Result;

use tracer_format::text::escape_controls;

/// Runs `write` on buffered standard output. Returns `None` if the reader closed it early, as
/// `head` does, which is not a failure.
pub fn print<T>(write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<Option<T>> {
    let mut out = BufWriter::new(io::stdout().lock());
    let result = write(&mut out).and_then(|value| Ok(out.flush().map(|()| value)?));
    match result {
        Ok(value) => Ok(Some(value)),
        // Only a bare I/O error is about our output: one from reading a trace is wrapped in the
        // name of its file.
        Err(error) => match error.chain().next().and_then(|top| top.downcast_ref::<io::Error>()) {
            Some(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(None),
            Some(_) => Err(error.context("cannot write to standard output")),
            None => Err(error),
        },
    }
}

pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "tracer: {}", escape_controls(message));
}

/// Prints an error on one line. A line break in it can only come from a name, so it is escaped.
pub fn fail(error: &anyhow::Error) {
    note(&format!("{error:#}"));
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

/// Returns the width of standard output in columns, if it is a terminal.
pub fn terminal_width() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    (size.ws_col > 0).then_some(size.ws_col.into())
}
