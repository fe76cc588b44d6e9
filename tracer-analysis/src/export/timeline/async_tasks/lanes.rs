//! Gives each async task a track for as long as it lives. The tasks of one name take turns at a few.

use rustc_hash::FxHashMap;

use crate::export::timeline::events::Track;
use tracer_format::schema::{AsyncId, Name};

/// A viewer is of no use with more tracks than these, for one name and in all.
const MAX_PER_NAME: usize = 64;
const MAX_LANES: usize = 2000;

#[derive(Default)]
struct Pool {
    opened: usize,
    free: Vec<usize>,
}

#[derive(Default)]
pub struct Lanes {
    pools: FxHashMap<(i32, Name), Pool>,
    opened: usize,
    taken: FxHashMap<AsyncId, Track>,
}

impl Lanes {
    pub fn of(&self, id: AsyncId) -> Option<Track> {
        self.taken.get(&id).cloned()
    }

    /// Returns the task's track, or `None` while all of them are taken.
    pub fn take(&mut self, id: AsyncId, pid: i32, name: &Name) -> Option<Track> {
        if let Some(track) = self.of(id) {
            return Some(track);
        }
        let pool = self.pools.entry((pid, name.clone())).or_default();
        let lane = match pool.free.pop() {
            Some(lane) => lane,
            None if pool.opened < MAX_PER_NAME && self.opened < MAX_LANES => {
                pool.opened += 1;
                self.opened += 1;
                pool.opened
            }
            None => return None,
        };
        let track = Track::AsyncTask { pid, name: name.clone(), lane };
        self.taken.insert(id, track.clone());
        Some(track)
    }

    pub fn release(&mut self, id: AsyncId) {
        if let Some(Track::AsyncTask { pid, name, lane }) = self.taken.remove(&id) {
            let free = &mut self.pools.entry((pid, name)).or_default().free;
            // The lowest is taken first, so that the top tracks are the busy ones.
            free.insert(free.partition_point(|&other| other > lane), lane);
        }
    }
}
