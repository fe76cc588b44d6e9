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

/// Past this many files, syncing the file system is quicker, though it writes others' data too.
pub const MAX_FSYNCS: usize = 1024;
/// The files of one flush come within this time, and then share a commit of the journal.
const GATHERING: Duration = Duration::from_millis(200);

pub struct Syncer {
    paths: Sender<PathBuf>,
    thread: JoinHandle<Result<()>>,
}

impl Syncer {
    pub fn start(root: Directory) -> Result<Self> {
        let (paths, given) = unbounded::<PathBuf>();
        let work = move || {
            given.iter().try_for_each(|first| {
                let deadline = Instant::now() + GATHERING;
                let more = std::iter::from_fn(|| given.recv_deadline(deadline).ok());
                sync_all(&root, &Vec::from_iter([first].into_iter().chain(more)))
            })
        };
        let thread = Builder::new().name("tracer-sync".into()).spawn(work);
        Ok(Self { paths, thread: thread.context("cannot start a thread")? })
    }

    /// A file or a directory.
    pub fn add(&self, path: impl Into<PathBuf>) {
        // If the thread has failed, `finish` says why.
        let _ = self.paths.send(path.into());
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for all that was added.
    pub fn finish(self) -> Result<()> {
        drop(self.paths);
        self.thread.join().map_err(|_| anyhow!("the thread that syncs crashed; this is a bug"))?
    }
}

pub fn sync_all(root: &Directory, paths: &[PathBuf]) -> Result<()> {
    if paths.len() > MAX_FSYNCS {
        return sync_file_system(root);
    }
    // This starts the writeback of them all, so that the first sync leaves little to the others.
    for file in paths.iter().filter_map(|path| root.open_entry(path).ok()) {
        os::start_writeback(file);
    }
    paths.iter().try_for_each(|path| sync_one(root, path))
}

pub fn sync_file_system(root: &Directory) -> Result<()> {
    os::sync_file_system(root).map_err(|errno| failure("sync", root.path(), errno))
}

/// An error at writeback is kept for the first who asks, even through a later descriptor.
pub fn sync_one(root: &Directory, path: impl AsRef<Path>) -> Result<()> {
    let synced = root.open_entry(&path).and_then(fs::fsync).map_err(io::Error::from);
    match synced.as_ref().map_err(io::Error::kind) {
        // It has been deleted, or its file system has no such call for a directory.
        Err(ErrorKind::NotFound | ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        _ => synced.with_context(|| format!("cannot sync {}", root.show(path))),
    }
}
