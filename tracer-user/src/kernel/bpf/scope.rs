//! The maps of the scope's roots, and of the names under which they are awaited.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use tracer_common::settings::{GroupName, ScopeRoot};

use crate::kernel::cgroups::{self, Cgroup, Hierarchy};

/// How many groups can be added while recording. Past that, one that does not exist makes room.
const MOST_ADDED: usize = 256;

type NameKey = [u8; size_of::<GroupName>()];

struct Followed {
    cgroup: Cgroup,
    space: u64,
    awaited: Option<NameKey>,
}

pub struct Roots {
    map: HashMap<MapData, [u64; 2], u32>,
    awaited: HashMap<MapData, NameKey, [u64; 2]>,
    cgroups: Vec<Followed>,
    /// How many of them were there from the start.
    given: usize,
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
            hierarchies: initial.hierarchies.into_iter().map(numbered).collect(),
        };
        for pid in initial.pids {
            roots.map.insert(key(pid.into(), ScopeRoot::PROCESS), 1, 0)?;
        }
        initial.cgroups.into_iter().for_each(|cgroup| roots.add(cgroup));
        roots.given = roots.cgroups.len();
        roots.follow_new_cgroups()?;
        Ok(roots)
    }

    /// The next [`Roots::follow_new_cgroups`] takes it in, or has it awaited.
    pub fn add(&mut self, cgroup: Cgroup) {
        let space = self.hierarchies.iter().position(|(known, _)| *known == cgroup.hierarchy);
        let known = self.cgroups.iter().any(|known| known.cgroup.directory == cgroup.directory);
        let (Some(space), false) = (space, known) else { return };
        if self.cgroups.len().saturating_sub(self.given) >= MOST_ADDED {
            let gone = |&index: &usize| !self.cgroups[index].cgroup.directory.exists();
            let oldest = (self.given..self.cgroups.len()).find(gone).unwrap_or(self.given);
            let old = self.cgroups.remove(oldest);
            let _ = self.map.remove(&key(old.cgroup.id, old.space));
            let _ = old.awaited.map(|name| self.awaited.remove(&name));
        }
        let cgroup = Cgroup { id: 0, ..cgroup };
        self.cgroups.push(Followed { cgroup, space: space as u64, awaited: None });
    }

    /// Keeps up with groups that are removed and made again, as a container's is when it restarts.
    /// Says whether there was one that the programs had not taken in as it was made.
    pub fn follow_new_cgroups(&mut self) -> Result<bool> {
        let mut missed = false;
        for Followed { cgroup, space, awaited } in &mut self.cgroups {
            if cgroup.id != 0 && cgroups::id_of(&cgroup.directory) == Some(cgroup.id) {
                continue;
            }
            // Awaited first and looked for second, so that it cannot be made in between.
            let name = name_key(cgroup, self.hierarchies[*space as usize].1);
            if name != *awaited {
                let _ = awaited.map(|old| self.awaited.remove(&old));
                name.map_or(Ok(()), |name| self.awaited.insert(name, key(cgroup.id, *space), 0))?;
                *awaited = name;
            }
            let Some(id) = cgroups::id_of(&cgroup.directory) else { continue };
            // The programs have removed it if they saw its successor.
            let _ = self.map.remove(&key(cgroup.id, *space));
            cgroup.id = id;
            if self.map.get(&key(id, *space), 0).is_err() {
                self.map.insert(key(id, *space), 1, 0)?;
                name.map_or(Ok(()), |name| self.awaited.insert(name, key(id, *space), 0))?;
                missed = true;
            }
        }
        Ok(missed)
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
    /// For either map. While a group is replaced, it can have two entries.
    pub(super) fn capacity(&self) -> u32 {
        let added = if self.hierarchies.is_empty() { 0 } else { MOST_ADDED };
        (1 + self.pids.len() + 2 * (self.cgroups.len() + added)) as u32
    }
}

fn key(id: u64, space: u64) -> [u64; 2] {
    bytemuck::cast(ScopeRoot { id, space })
}

/// `None` while its parent does not exist.
fn name_key(cgroup: &Cgroup, hierarchy: u32) -> Option<NameKey> {
    let parent = cgroups::id_of(cgroup.directory.parent()?)?;
    let mut key = GroupName { hierarchy: hierarchy.into(), parent, name: [0; 256] };
    let name = cgroup.directory.file_name()?.as_bytes();
    key.name.get_mut(..name.len())?.copy_from_slice(name);
    bytemuck::bytes_of(&key).try_into().ok()
}
