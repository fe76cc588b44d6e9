//! The maps of the scope's roots, and of the names under which they are awaited.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use tracer_common::settings::{GroupName, ScopeRoot};

use crate::kernel::cgroups::{self, Cgroup, Hierarchy};

/// How many groups can be added while recording, and how many of those need not exist.
const MAX_ADDED: usize = 1024;
const MAX_ABSENT: usize = 256;

type NameKey = [u8; size_of::<GroupName>()];

struct Followed {
    cgroup: Cgroup,
    space: u64,
    /// Its name is a container's id, so any group of that name is it.
    anywhere: bool,
    /// By its parent, by its path and by its name alone.
    awaited: [Option<NameKey>; 3],
}

pub struct Roots {
    map: HashMap<MapData, [u64; 2], u32>,
    awaited: HashMap<MapData, NameKey, [u64; 2]>,
    cgroups: Vec<Followed>,
    /// How many of them were there from the start.
    given: usize,
    refused: Vec<Cgroup>,
    /// By their index in the settings, each with the kernel's number for it.
    hierarchies: Vec<(Hierarchy, u32)>,
}

impl Roots {
    pub(super) fn new([map, awaited]: [Map; 2], initial: Initial) -> Result<Self> {
        let numbered = |hierarchy: Hierarchy| (hierarchy.clone(), hierarchy.number());
        let mut roots = Self {
            map: map.try_into()?,
            awaited: awaited.try_into()?,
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

    /// The hierarchy's index in the settings, and the kernel's number for it.
    pub fn numbers(&self, hierarchy: &Hierarchy) -> Option<(u64, u32)> {
        let mut known = (0..).zip(&self.hierarchies);
        known.find(|(_, known)| known.0 == *hierarchy).map(|(space, known)| (space, known.1))
    }

    /// The next [`Roots::follow_new_cgroups`] takes it in, or has it awaited.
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
        self.cgroups.push(Followed { cgroup, space, anywhere, awaited: [None; 3] });
    }

    fn remove(&mut self, index: usize) {
        let old = self.cgroups.remove(index);
        let _ = self.map.remove(&key(old.cgroup.id, old.space));
        old.awaited.iter().flatten().for_each(|name| self.stop_awaiting(name));
    }

    /// The group that was taken in under the name leaves the scope, unless it is followed itself.
    fn stop_awaiting(&mut self, name: &NameKey) {
        let taken = self.awaited.get(name, 0).ok();
        let _ = self.awaited.remove(name);
        let is_followed =
            |root: &[u64; 2]| self.cgroups.iter().any(|it| key(it.cgroup.id, it.space) == *root);
        if let Some(root) = taken.filter(|root| !is_followed(root)) {
            let _ = self.map.remove(&root);
        }
    }

    /// Whether a group that there was no room for has existed since this was last asked.
    pub fn lacks_a_group(&mut self) -> bool {
        let lacked = !self.refused.is_empty();
        self.refused.retain(|cgroup| cgroup.directory.exists());
        lacked
    }

    /// Whether a group is absent that the programs might not know by its name if it came and went.
    pub fn awaits_blindly(&self, reads_names: bool) -> bool {
        let is_blind = |it: &&Followed| !reads_names || it.awaited[1].is_none();
        self.cgroups.iter().filter(is_blind).any(|it| !it.cgroup.directory.exists())
    }

    /// Keeps up with groups that are removed and made again, as a container's is when it restarts.
    /// Says whether there was one that the programs had not taken in as it was made.
    pub fn follow_new_cgroups(&mut self) -> Result<bool> {
        let (mut missed, mut outdated) = (false, Vec::new());
        for followed in &mut self.cgroups {
            let Followed { cgroup, space, .. } = followed;
            if cgroup.id != 0 && cgroups::id_of(&cgroup.directory) == Some(cgroup.id) {
                continue;
            }
            // Awaited first and looked for second, so that it cannot be made in between.
            let space = *space;
            let names = followed.names(self.hierarchies[space as usize].1);
            for (name, awaited) in names.into_iter().zip(&mut followed.awaited) {
                if let Some(name) = name.filter(|name| Some(*name) != *awaited) {
                    if self.awaited.get(&name, 0).is_err() {
                        self.awaited.insert(name, key(0, space), 0)?;
                    }
                    outdated.extend(awaited.replace(name));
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
        outdated.iter().for_each(|name| self.stop_awaiting(name));
        Ok(missed)
    }
}

impl Followed {
    /// Those by which it can be awaited now. Its parent may not exist, nor its path be known.
    fn names(&self, hierarchy: u32) -> [Option<NameKey>; 3] {
        let directory = &self.cgroup.directory;
        let parent = directory.parent().and_then(cgroups::id_of);
        let leaf = |parent| name_key(hierarchy, parent, directory.file_name()?);
        let by_path = || name_key(hierarchy, GroupName::BY_PATH, self.cgroup.path()?.as_ref());
        [
            parent.and_then(leaf),
            self.awaited[1].or_else(by_path),
            self.anywhere.then_some(GroupName::ANYWHERE).and_then(leaf),
        ]
    }
}

/// What the scope begins with.
pub struct Initial {
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
    /// Those of all its groups, present and future, by their index in the settings.
    pub hierarchies: Vec<Hierarchy>,
}

impl Initial {
    /// For either map. A group has an entry for each of its names, and one more.
    pub(super) fn capacity(&self) -> u32 {
        let added = if self.hierarchies.is_empty() { 0 } else { MAX_ADDED };
        (1 + self.pids.len() + 4 * (self.cgroups.len() + added)) as u32
    }

    /// Of the ring that tells of new groups.
    pub(super) fn log_size(&self) -> u32 {
        if self.hierarchies.is_empty() { rustix::param::page_size() as u32 } else { 256 << 10 }
    }
}

fn key(id: u64, space: u64) -> [u64; 2] {
    bytemuck::cast(ScopeRoot { id, space })
}

fn name_key(hierarchy: u32, parent: u64, name: &OsStr) -> Option<NameKey> {
    let mut key = GroupName { hierarchy: hierarchy.into(), parent, name: [0; 256] };
    // A path that fills the key may be the beginning of a longer one.
    let room = if parent == GroupName::BY_PATH { 254 } else { 255 };
    key.name[..room].get_mut(..name.len())?.copy_from_slice(name.as_bytes());
    bytemuck::bytes_of(&key).try_into().ok()
}
