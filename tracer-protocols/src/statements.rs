//! The prepared statements of a database connection.

use rustc_hash::FxHashMap;
use tracer_format::schema::Name;

use crate::Names;

const MAX_STATEMENTS: usize = 2048;

#[derive(Default)]
pub struct Statements {
    names: FxHashMap<u64, Name>,
    /// A statement that is not here may have been prepared during the recording.
    has_forgotten: bool,
}

impl Statements {
    pub fn insert(&mut self, id: u64, name: Name) {
        if self.names.len() < MAX_STATEMENTS || self.names.contains_key(&id) {
            self.names.insert(id, name);
        } else {
            self.has_forgotten = true;
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.names.remove(&id);
    }

    /// Returns the statement's name, or one that says why it is not known.
    pub fn name(&self, id: u64, names: &mut Names) -> Name {
        self.names.get(&id).cloned().unwrap_or_else(|| {
            names.fixed(match self.has_forgotten {
                true => "(unknown statement)",
                false => "(statement prepared before the recording)",
            })
        })
    }

    pub fn clear(&mut self) {
        self.names.clear();
    }

    /// Says that a statement may have been prepared unseen.
    pub fn note_missed(&mut self) {
        self.has_forgotten = true;
    }

    pub fn heap_bytes(&self) -> usize {
        self.names.capacity() * size_of::<(u64, Name)>()
    }
}
