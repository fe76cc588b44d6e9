//! A fixed number of packs that go round between the capturing thread and the one that reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Pack;

/// With [`pack_size`], 16 MiB on most hosts. Memory that was never needed is never touched.
const PACKS: usize = 64;

fn pack_size(cpus: usize) -> usize {
    (cpus * (16 << 10)).max(256 << 10)
}

pub struct Pool {
    /// Used last in, first out, which keeps the same few warm.
    spare: Vec<Pack>,
    returned: Receiver<Pack>,
    filled: Sender<Pack>,
    crowded: Arc<AtomicBool>,
}

/// The reading end. It ends when the capture does.
pub struct Packs {
    filled: Receiver<Pack>,
    returned: Sender<Pack>,
}

/// `crowded` is set while half of the packs are waiting to be read.
pub fn pool(cpus: usize, crowded: Arc<AtomicBool>) -> (Pool, Packs) {
    let (to_reader, from_capture) = bounded(PACKS);
    let (to_capture, from_reader) = bounded(PACKS);
    let spare = (0..PACKS).map(|_| Pack::with_capacity(pack_size(cpus))).collect();
    let pool = Pool { spare, returned: from_reader, filled: to_reader, crowded };
    (pool, Packs { filled: from_capture, returned: to_capture })
}

impl Pool {
    pub fn take(&mut self) -> Option<Pack> {
        self.spare.extend(self.returned.try_iter());
        self.crowded.store(self.spare.len() < PACKS / 2, Ordering::Relaxed);
        self.spare.pop()
    }

    /// Waits for a pack to come back, for a while. False if the reader is gone.
    pub fn wait(&mut self, patience: std::time::Duration) -> bool {
        match self.returned.recv_timeout(patience) {
            Ok(pack) => self.spare.push(pack),
            Err(error) => return error.is_timeout(),
        }
        true
    }

    /// False if the reader is gone.
    pub fn send(&mut self, pack: Pack) -> bool {
        if pack.is_empty() {
            self.spare.push(pack);
            return true;
        }
        self.filled.send(pack).is_ok()
    }
}

impl Packs {
    pub fn try_for_each<E>(self, mut read: impl FnMut(&Pack) -> Result<(), E>) -> Result<(), E> {
        for pack in &self.filled {
            read(&pack)?;
            // The capture may be over, and then nobody needs it back.
            let _ = self.returned.send(pack);
        }
        Ok(())
    }
}
