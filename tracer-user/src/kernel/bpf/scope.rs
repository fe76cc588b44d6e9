//! The map of the scope's roots.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use tracer_common::settings::ScopeRoot;

pub struct Roots {
    map: HashMap<MapData, [u64; 2], u32>,
    cgroups: Vec<(ScopeRoot, PathBuf)>,
}

impl Roots {
    pub(super) fn new(map: Map, roots: Vec<(ScopeRoot, Option<PathBuf>)>) -> Result<Self> {
        let mut filled = Self { map: map.try_into()?, cgroups: Vec::new() };
        for (root, directory) in roots {
            filled.map.insert(key(root), 1, 0)?;
            filled.cgroups.extend(directory.map(|directory| (root, directory)));
        }
        Ok(filled)
    }

    /// Takes in groups that were removed and made again, as a service's is when it restarts. Says
    /// whether there were any.
    pub fn follow_new_cgroups(&mut self) -> Result<bool> {
        let mut any = false;
        for (root, directory) in &mut self.cgroups {
            let Some(id) =
                directory.metadata().ok().map(|found| found.ino()).filter(|&id| id != root.id)
            else {
                continue;
            };
            // It is gone already if the group was named twice.
            let _ = self.map.remove(&key(*root));
            root.id = id;
            self.map.insert(key(*root), 1, 0)?;
            any = true;
        }
        Ok(any)
    }
}

fn key(root: ScopeRoot) -> [u64; 2] {
    bytemuck::cast(root)
}
