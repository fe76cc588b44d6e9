//! Asks the runtimes' files on another thread, since any of them may be on a mount that hangs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::files::Files;
use super::{Container, containerd, docker, storage};
use crate::symbols::Patience;
use crate::symbols::worker::Worker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Docker,
    Containerd,
    CriO,
    Podman,
}

/// The state of one runtime: the system's, or a user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub runtime: Runtime,
    pub user: Option<u32>,
}

pub struct Runtimes {
    roots: Arc<[PathBuf]>,
    worker: Worker,
    /// A job holds a copy. A store that hangs is left alone until that job ends, so it costs one
    /// thread and one delay, however many containers it has.
    in_use: HashMap<Store, Arc<()>>,
}

impl Runtimes {
    pub fn new(roots: Vec<PathBuf>, patience: Patience) -> Self {
        Self { roots: roots.into(), worker: Worker::new(patience), in_use: HashMap::new() }
    }

    pub fn read(&mut self, store: Store, id: &str) -> Option<Container> {
        let id = id.to_owned();
        self.ask(store, move |files| {
            let found = match store.runtime {
                Runtime::Docker => docker::read(files, &id),
                Runtime::Containerd => containerd::read(files, &id),
                Runtime::CriO => storage::read_crio(files, &id),
                Runtime::Podman => storage::read_podman(files, &id),
            };
            Some(Container { id: id.as_str().into(), store: Some(store), ..found? })
        })
    }

    /// The first answer that `question` has under any of the roots.
    pub(super) fn ask<T: Send + 'static>(
        &mut self,
        store: Store,
        question: impl Fn(&Files) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.in_use.retain(|_, job| Arc::strong_count(job) > 1);
        if self.in_use.contains_key(&store) {
            return None;
        }
        let (roots, job) = (self.roots.clone(), self.in_use.entry(store).or_default().clone());
        self.worker.now(move || {
            let answer = roots.iter().find_map(|root| question(&Files::open(root, store.user)?));
            drop(job);
            answer
        })?
    }
}
