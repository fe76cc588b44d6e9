//! Asks the runtimes' files on another thread, since any of them may be on a mount that hangs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::files::Files;
use super::{Changes, Container, containerd, docker, storage};
use crate::foreign::{Patience, Worker};
use crate::schema::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Docker,
    Containerd,
    CriO,
    Podman,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Containerd => "containerd",
            Self::CriO => "cri-o",
            Self::Podman => "podman",
        }
    }

    /// Those in which each of its containers has a directory, named by its id.
    fn directories(self, files: &Files) -> Vec<String> {
        match self {
            Self::Docker => docker::directories(files),
            Self::Containerd => containerd::directories(files),
            Self::CriO | Self::Podman => storage::directories(files),
        }
    }
}

/// The state of one runtime: the system's, or a user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub runtime: Runtime,
    pub user: Option<u32>,
}

pub struct Runtimes {
    root: Arc<Path>,
    worker: Worker,
    /// A job holds a copy. A store that hangs is left alone until that job ends, so it costs one
    /// thread and one delay, however many containers it has.
    in_use: HashMap<Store, Arc<()>>,
    /// Only one job at a time is at a store, so none waits for this lock.
    lists: HashMap<Store, Arc<Mutex<storage::Lists>>>,
    /// How many questions got no answer in time.
    pub unanswered: u64,
}

impl Runtimes {
    pub fn new(root: PathBuf, patience: Patience) -> Self {
        Self {
            root: root.into(),
            worker: Worker::new(patience),
            in_use: HashMap::new(),
            lists: HashMap::new(),
            unanswered: 0,
        }
    }

    pub fn read(&mut self, store: Store, id: &str) -> Option<Container> {
        let (id, lists) = (id.to_owned(), self.lists.entry(store).or_default().clone());
        self.ask(store, move |files| {
            let found = match store.runtime {
                Runtime::Docker => docker::read(files, &id),
                Runtime::Containerd => containerd::read(files, &id),
                Runtime::CriO => storage::read_crio(files, &id),
                Runtime::Podman => storage::read_podman(files, &mut *lists.lock().ok()?, &id),
            };
            Some(Container { id: id.as_str().into(), store: Some(store), ..found? })
        })
    }

    /// Of its containers, running or not. `None` if it does not answer.
    pub fn ids(&mut self, store: Store) -> Option<Vec<Name>> {
        self.ask(store, move |files| {
            let directories = store.runtime.directories(files);
            let ids = directories.iter().flat_map(|directory| files.subdirectories(directory));
            Some(ids.map(Name::from).collect())
        })
    }

    /// The containers of the system's runtimes that can be started again under the same id.
    pub fn stored(&mut self) -> Vec<Container> {
        let mut found = Vec::new();
        for store in [Runtime::Docker, Runtime::Podman].map(|runtime| Store { runtime, user: None })
        {
            let ids = self.ids(store).unwrap_or_default();
            found.extend(ids.iter().filter_map(|id| self.read(store, id)));
        }
        found
    }

    pub fn watch(&mut self, store: Store, changes: &Arc<Changes>) {
        let changes = changes.clone();
        self.ask(store, move |files| {
            let directories = store.runtime.directories(files);
            directories.iter().for_each(|directory| changes.watch(files, directory));
            Some(())
        });
    }

    /// `None` also if the store is slow, or still busy with an earlier question.
    pub(super) fn ask<T: Send + 'static>(
        &mut self,
        store: Store,
        question: impl FnOnce(&Files) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.in_use.retain(|_, job| Arc::strong_count(job) > 1);
        if self.in_use.contains_key(&store) {
            self.unanswered += 1;
            return None;
        }
        let (root, job) = (self.root.clone(), self.in_use.entry(store).or_default().clone());
        let answer = self.worker.now(move || {
            let answer = Files::open(&root, store.user).and_then(|files| question(&files));
            drop(job);
            answer
        });
        self.unanswered += u64::from(answer.is_none());
        answer?
    }
}
