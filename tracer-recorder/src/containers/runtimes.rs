//! Reads the runtimes' state on another thread, since any of their files may be on a mount that
//! hangs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tracer_format::schema::Name;
use tracer_symbols::untrusted::{TimeoutPolicy, Worker};

use super::changes::Changes;
use super::container::Container;
use super::daemons::Daemons;
use super::files::Files;
use super::store::{Runtime, Store};
use super::{containerd, docker, storage};

/// What is cached about a store from one query to the next.
pub(super) struct Cache {
    lists: storage::Lists,
    daemons: Daemons,
}

pub struct Runtimes {
    root: Arc<Path>,
    proc: PathBuf,
    worker: Worker,
    /// A token for each store, of which a running job holds a copy. A store that hangs is skipped
    /// until that job ends, so it costs one thread and one delay, however many containers it has.
    in_use: HashMap<Store, Arc<()>>,
    /// Only one job at a time works on a store, so no job waits for its lock.
    caches: HashMap<Store, Arc<Mutex<Cache>>>,
    /// How many queries got no answer in time.
    pub unanswered: u64,
}

impl Runtimes {
    pub fn new(root: PathBuf, proc: PathBuf, timeout: TimeoutPolicy) -> Self {
        Self {
            root: root.into(),
            proc,
            worker: Worker::new(timeout),
            in_use: HashMap::new(),
            caches: HashMap::new(),
            unanswered: 0,
        }
    }

    pub fn read(&mut self, store: Store, id: &str) -> Option<Container> {
        let id = id.to_owned();
        self.ask(store, move |files, cache| {
            let found = match store.runtime {
                Runtime::Docker => docker::read(files, &mut cache.daemons, &id),
                Runtime::Containerd => containerd::read(files, &id),
                Runtime::CriO => storage::read_crio(files, &id),
                Runtime::Podman => storage::read_podman(files, &mut cache.lists, &id),
            };
            Some(Container { id: id.as_str().into(), store: Some(store), ..found? })
        })
    }

    /// Returns the ids of a store's containers, running or not, or `None` if it does not answer in
    /// time.
    pub fn ids(&mut self, store: Store) -> Option<Vec<Name>> {
        self.ask(store, move |files, cache| {
            // A directory can be reached by several paths, so the set removes duplicates.
            let mut ids = BTreeSet::new();
            visit_directories(store.runtime, files, cache, |files, directory| {
                ids.extend(files.subdirectories(directory))
            });
            Some(ids.into_iter().map(Name::from).collect())
        })
    }

    /// Returns the containers that can be started again under the same id: the system's, and those
    /// of the running rootless Docker daemons.
    pub fn stored(&mut self) -> Vec<Container> {
        let mut found = Vec::new();
        let [docker, podman] =
            [Runtime::Docker, Runtime::Podman].map(|runtime| Store { runtime, user: None });
        let users = self.ask(docker, |_, cache| {
            Some(BTreeSet::from_iter(cache.daemons.all().iter().filter_map(|daemon| daemon.user)))
        });
        let rootless = users.into_iter().flatten().map(|uid| Store { user: Some(uid), ..docker });
        for store in [docker, podman].into_iter().chain(rootless) {
            let ids = self.ids(store).unwrap_or_default();
            found.extend(ids.iter().filter_map(|id| self.read(store, id)));
        }
        found
    }

    pub fn watch(&mut self, store: Store, changes: &Arc<Changes>) {
        let changes = changes.clone();
        self.ask(store, move |files, cache| {
            visit_directories(store.runtime, files, cache, |files, directory| {
                changes.watch(files, directory)
            });
            Some(())
        });
    }

    /// Runs a query on the worker thread. Also returns `None` if the store is slow, or is still
    /// busy with an earlier query.
    pub(super) fn ask<T: Send + 'static>(
        &mut self,
        store: Store,
        query: impl FnOnce(&Files, &mut Cache) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.in_use.retain(|_, job| Arc::strong_count(job) > 1);
        if self.in_use.contains_key(&store) {
            self.unanswered += 1;
            return None;
        }
        let root = self.root.clone();
        let job = self.in_use.entry(store).or_default().clone();
        let cache = self.caches.entry(store).or_insert_with(|| {
            let daemons = Daemons::new(self.proc.clone());
            Arc::new(Mutex::new(Cache { lists: Default::default(), daemons }))
        });
        let cache = cache.clone();
        let answer = self.worker.run_or_drop(move || {
            let files = Files::open(&root, store.user);
            let answer = files.and_then(|files| query(&files, &mut *cache.lock().ok()?));
            drop(job);
            answer
        });
        self.unanswered += u64::from(answer.is_none());
        answer?
    }
}

/// Visits the directories in which each of the runtime's containers has a subdirectory named by
/// its id.
fn visit_directories(
    runtime: Runtime,
    files: &Files,
    cache: &mut Cache,
    mut visit: impl FnMut(&Files, &str),
) {
    let directories = match runtime {
        Runtime::Docker => {
            docker::find_in_directories(files, &mut cache.daemons, |files, directory, _| {
                visit(files, directory);
                None::<()>
            });
            return;
        }
        Runtime::Containerd => containerd::directories(files),
        Runtime::CriO | Runtime::Podman => storage::directories(files),
    };
    directories.iter().for_each(|directory| visit(files, directory));
}
