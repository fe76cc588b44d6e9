//! Tells what is wrong with a trace's files from what is wrong with the process that reads them.

use std::io;

use rustix::io::Errno;

use crate::schema::Nanos;
use crate::store::layout::Span;

/// Something that is wrong with a table's files.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub message: String,
    /// The time span of the rows that were lost, if any were.
    pub lost: Option<Span>,
}

impl Fault {
    /// Returns a fault that lost no rows.
    pub(crate) fn harmless(message: String) -> Self {
        Self { message, lost: None }
    }

    /// Returns a fault that may have lost rows of any time.
    pub(crate) fn at_any_time(message: String) -> Self {
        Self { message, lost: Some((Nanos::MIN, Nanos::MAX)) }
    }
}

/// Returns whether the error means that this process ran out of descriptors, memory or the like,
/// which says nothing about the file.
pub(crate) fn is_out_of_resources(error: &anyhow::Error) -> bool {
    const EXHAUSTED: [Errno; 6] =
        [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::AGAIN, Errno::INTR];
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
        cause.kind() == io::ErrorKind::OutOfMemory
            || Errno::from_io_error(cause).is_some_and(|errno| EXHAUSTED.contains(&errno))
    })
}
