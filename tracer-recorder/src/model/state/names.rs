//! Interns the names that threads share, such as `comm` and the cgroup path.
//!
//! A thread is remembered long after its end. If each had its own copies, a burst of forks would
//! scatter small blocks over the heap, and each block would keep a page from being freed.

use std::collections::HashSet;

use tracer_format::schema::Name;

/// With this many names, the set is emptied.
const MAX_NAMES: usize = 4096;

/// The set of names. Other users choose them, so it uses the seeded hash of `std`.
#[derive(Default)]
pub struct Names(HashSet<Name>);

impl Names {
    pub fn share(&mut self, name: Name) -> Name {
        if let Some(known) = self.0.get(&name) {
            return known.clone();
        }
        if self.0.len() >= MAX_NAMES {
            self.0.clear();
        }
        self.0.insert(name.clone());
        name
    }
}

#[test]
fn equal_names_share_their_memory_and_few_are_kept() {
    let mut names = Names::default();
    let [first, second] = ["make"; 2].map(|name| names.share(name.into()));
    assert!(Name::ptr_eq(&first, &second));
    for number in 0..2 * MAX_NAMES {
        assert_eq!(*names.share(number.to_string().into()), number.to_string());
        assert!(names.0.len() <= MAX_NAMES);
    }
}
