//! Makes files survive a power failure, on a thread that the writer does not wait for until the end.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Sender, unbounded};
use rustix::fs;

use crate::store::directory::{Directory, failure};
use crate::store::os;

/// With more files than this, syncing the whole file system is quicker, although that writes other
/// programs' data too.
pub(crate) const MAX_FSYNCS: usize = 1024;
/// The files of one flush arrive within this time. They are synced together, so that they share one
/// commit of the journal.
const COALESCE_WINDOW: Duration = Duration::from_millis(200);

pub(crate) struct Syncer {
    paths: Sender<PathBuf>,
    thread: JoinHandle<Result<()>>,
}

impl Syncer {
    pub(crate) fn start(root: Directory) -> Result<Self> {
        let (paths, received) = unbounded::<PathBuf>();
        let work = move || {
            received.iter().try_for_each(|first| {
                let deadline = Instant::now() + COALESCE_WINDOW;
                let more = std::iter::from_fn(|| received.recv_deadline(deadline).ok());
                sync_all(&root, &Vec::from_iter([first].into_iter().chain(more)))
            })
        };
        let thread = Builder::new().name("tracer-sync".into()).spawn(work);
        Ok(Self { paths, thread: thread.context("cannot start a thread")? })
    }

    /// Queues a file or a directory to be synced.
    pub(crate) fn add(&self, path: impl Into<PathBuf>) {
        // If the thread has failed, `finish` says why.
        let _ = self.paths.send(path.into());
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything that was queued has been synced.
    pub(crate) fn finish(self) -> Result<()> {
        drop(self.paths);
        self.thread.join().map_err(|_| anyhow!("the thread that syncs crashed; this is a bug"))?
    }
}

pub(crate) fn sync_all(root: &Directory, paths: &[PathBuf]) -> Result<()> {
    if paths.len() > MAX_FSYNCS {
        return sync_file_system(root);
    }
    // Start the writeback of all the files, so that the first sync leaves little for the others to
    // do.
    for file in paths.iter().filter_map(|path| root.open_entry(path).ok()) {
        os::start_writeback(file);
    }
    paths.iter().try_for_each(|path| sync_one(root, path))
}

pub(crate) fn sync_file_system(root: &Directory) -> Result<()> {
    os::sync_file_system(root).map_err(|errno| failure("sync", root.path(), errno))
}

/// Syncs a file or a directory by name. The kernel keeps a writeback error until someone asks, even
/// through a descriptor that was opened later.
pub(crate) fn sync_one(root: &Directory, path: impl AsRef<Path>) -> Result<()> {
    let synced = root.open_entry(&path).and_then(fs::fsync).map_err(io::Error::from);
    match synced.as_ref().map_err(io::Error::kind) {
        // The entry has been deleted, or its file system cannot sync a directory.
        Err(ErrorKind::NotFound | ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        _ => synced.with_context(|| format!("cannot sync {}", root.show(path))),
    }
}
