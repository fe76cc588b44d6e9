//! The maps that tell the eBPF programs what is in scope.
//!
//! A *root* of the scope is a cgroup or a process that is recorded with all its descendants. A
//! cgroup's id changes when it is created again, as when a container restarts. So each cgroup is
//! also *expected* by name, and an eBPF program adds the new id as the cgroup is created.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use tracer_common::settings::{GroupName, ScopeRoot};

use crate::kernel::cgroups::{self, Cgroup, Hierarchy};

/// How many cgroups can be added while recording, and how many of those may be absent at once.
const MAX_ADDED: usize = 1024;
const MAX_ABSENT: usize = 256;

type NameKey = [u8; size_of::<GroupName>()];

/// A cgroup of the scope, which need not exist at the moment.
struct Followed {
    cgroup: Cgroup,
    space: u64,
    /// The cgroup's name is a container's id, so any cgroup with that name matches.
    anywhere: bool,
    /// The keys under which the cgroup is expected: by parent and name, by path, and by name alone.
    expected: [Option<NameKey>; 3],
}

pub struct Roots {
    map: HashMap<MapData, [u64; 2], u32>,
    expected: HashMap<MapData, NameKey, [u64; 2]>,
    cgroups: Vec<Followed>,
    /// How many of `cgroups` were in the scope from the start.
    given: usize,
    /// The cgroups that could not be added because the maps were full.
    refused: Vec<Cgroup>,
    /// The scope's hierarchies in the order of the settings, each with the kernel's number for it.
    hierarchies: Vec<(Hierarchy, u32)>,
}

impl Roots {
    pub(super) fn new([map, expected]: [Map; 2], initial: InitialRoots) -> Result<Self> {
        let numbered = |hierarchy: Hierarchy| (hierarchy.clone(), hierarchy.number());
        let mut roots = Self {
            map: map.try_into()?,
            expected: expected.try_into()?,
            cgroups: Vec::new(),
            given: usize::MAX,
            refused: Vec::new(),
            hierarchies: initial.hierarchies.into_iter().map(numbered).collect(),
        };
        for pid in initial.pids {
            roots.map.insert(key(pid.into(), ScopeRoot::PROCESS), 1, 0)?;
        }
        initial.cgroups.into_iter().for_each(|cgroup| roots.add(cgroup, false));
        roots.given = roots.cgroups.len();
        roots.follow_new_cgroups()?;
        Ok(roots)
    }

    /// Returns the hierarchy's index in the settings, and the kernel's number for it.
    pub fn numbers(&self, hierarchy: &Hierarchy) -> Option<(u64, u32)> {
        let mut known = (0..).zip(&self.hierarchies);
        known.find(|(_, known)| known.0 == *hierarchy).map(|(space, known)| (space, known.1))
    }

    /// Adds a cgroup. The next [`Roots::follow_new_cgroups`] puts it in the scope, or expects it if
    /// it does not exist.
    pub fn add(&mut self, cgroup: Cgroup, anywhere: bool) {
        let known = self.cgroups.iter().any(|known| known.cgroup.directory == cgroup.directory);
        let (Some((space, _)), false) = (self.numbers(&cgroup.hierarchy), known) else { return };
        let added = self.given.min(self.cgroups.len())..self.cgroups.len();
        if added.len() >= MAX_ABSENT {
            let absent = |&index: &usize| !self.cgroups[index].cgroup.directory.exists();
            let absent = Vec::from_iter(added.clone().filter(absent));
            match absent.first() {
                Some(&oldest) if absent.len() >= MAX_ABSENT || added.len() >= MAX_ADDED => {
                    self.remove(oldest);
                }
                None if added.len() >= MAX_ADDED => return self.refused.push(cgroup),
                _ => {}
            }
        }
        let cgroup = Cgroup { id: 0, ..cgroup };
        self.cgroups.push(Followed { cgroup, space, anywhere, expected: [None; 3] });
    }

    fn remove(&mut self, index: usize) {
        let old = self.cgroups.remove(index);
        let _ = self.map.remove(&key(old.cgroup.id, old.space));
        old.expected.iter().flatten().for_each(|name| self.stop_expecting(name));
    }

    /// Stops expecting a name. A cgroup that entered the scope under that name leaves it, unless it
    /// is one of `cgroups` itself.
    fn stop_expecting(&mut self, name: &NameKey) {
        let taken = self.expected.get(name, 0).ok();
        let _ = self.expected.remove(name);
        let is_followed =
            |root: &[u64; 2]| self.cgroups.iter().any(|it| key(it.cgroup.id, it.space) == *root);
        if let Some(root) = taken.filter(|root| !is_followed(root)) {
            let _ = self.map.remove(&root);
        }
    }

    /// Returns whether a cgroup that did not fit in the maps has existed since the last call.
    pub fn lacks_a_cgroup(&mut self) -> bool {
        let lacked = !self.refused.is_empty();
        self.refused.retain(|cgroup| cgroup.directory.exists());
        lacked
    }

    /// Returns whether an absent cgroup could be created and removed again without the eBPF
    /// programs recognizing its name.
    pub fn may_miss_new_cgroup(&self, reads_names: bool) -> bool {
        let lacks_name_key = |it: &&Followed| !reads_names || it.expected[1].is_none();
        self.cgroups.iter().filter(lacks_name_key).any(|it| !it.cgroup.directory.exists())
    }

    /// Updates the maps for cgroups that have been removed or created again. Returns whether it
    /// found a new cgroup that the eBPF programs had not added to the scope as it was created.
    pub fn follow_new_cgroups(&mut self) -> Result<bool> {
        let mut missed = false;
        let mut outdated = Vec::new();
        for followed in &mut self.cgroups {
            let Followed { cgroup, space, .. } = followed;
            if cgroup.id != 0 && cgroups::id_of(&cgroup.directory) == Some(cgroup.id) {
                continue;
            }
            // The cgroup is expected before it is looked up, so that it cannot be created unnoticed
            // between the two steps.
            let space = *space;
            let names = followed.names(self.hierarchies[space as usize].1);
            for (name, expected) in names.into_iter().zip(&mut followed.expected) {
                if let Some(name) = name.filter(|name| Some(*name) != *expected) {
                    if self.expected.get(&name, 0).is_err() {
                        self.expected.insert(name, key(0, space), 0)?;
                    }
                    outdated.extend(expected.replace(name));
                }
            }
            let cgroup = &mut followed.cgroup;
            let Some(id) = cgroups::id_of(&cgroup.directory) else { continue };
            let _ = self.map.remove(&key(cgroup.id, space));
            cgroup.id = id;
            if self.map.get(&key(id, space), 0).is_err() {
                self.map.insert(key(id, space), 1, 0)?;
                missed = true;
            }
        }
        outdated.iter().for_each(|name| self.stop_expecting(name));
        Ok(missed)
    }
}

impl Followed {
    /// Returns the keys under which the cgroup can be expected now. Some are missing if its parent
    /// does not exist or its path is not known.
    fn names(&self, hierarchy: u32) -> [Option<NameKey>; 3] {
        let directory = &self.cgroup.directory;
        let parent = directory.parent().and_then(cgroups::id_of);
        let leaf = |parent| name_key(hierarchy, parent, directory.file_name()?);
        let by_path = || name_key(hierarchy, GroupName::BY_PATH, self.cgroup.path()?.as_ref());
        [
            parent.and_then(leaf),
            self.expected[1].or_else(by_path),
            self.anywhere.then_some(GroupName::ANYWHERE).and_then(leaf),
        ]
    }
}

/// The roots that the scope begins with.
pub struct InitialRoots {
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
    /// The hierarchies of all the scope's cgroups, present and future, in the order of the
    /// settings.
    pub hierarchies: Vec<Hierarchy>,
}

impl InitialRoots {
    /// Returns the capacity of each of the two maps. A cgroup needs an entry for each of its three
    /// keys, and one more.
    pub(super) fn capacity(&self) -> u32 {
        let added = if self.hierarchies.is_empty() { 0 } else { MAX_ADDED };
        (1 + self.pids.len() + 4 * (self.cgroups.len() + added)) as u32
    }

    /// Returns the size of the ring that logs new cgroups.
    pub(super) fn log_size(&self) -> u32 {
        if self.hierarchies.is_empty() { rustix::param::page_size() as u32 } else { 256 << 10 }
    }
}

fn key(id: u64, space: u64) -> [u64; 2] {
    bytemuck::cast(ScopeRoot { id, space })
}

fn name_key(hierarchy: u32, parent: u64, name: &OsStr) -> Option<NameKey> {
    let mut key = GroupName { hierarchy: hierarchy.into(), parent, name: [0; 256] };
    // A path that fills the key is refused, because it would also match the truncated form of a
    // longer path.
    let max_len = if parent == GroupName::BY_PATH { 254 } else { 255 };
    key.name[..max_len].get_mut(..name.len())?.copy_from_slice(name.as_bytes());
    bytemuck::bytes_of(&key).try_into().ok()
}
