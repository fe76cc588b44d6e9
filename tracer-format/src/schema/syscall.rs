//! The names of system calls, as rows hold them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// The name of a system call. It is static where possible, so that copying a wait allocates nothing.
pub type Syscall = Cow<'static, str>;

/// Linux has about 500 names, none longer than this. The limits bound what a hostile trace can leak.
const MAX_NAMES: usize = 2048;
const MAX_NAME_BYTES: usize = 32;

/// Makes a name static. No table of system calls is consulted, since the trace may be from another
/// architecture or a later kernel than the reader's.
pub(super) fn intern(name: &str) -> Syscall {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    if !names.contains(name) && names.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES {
        names.insert(String::leak(name.into()));
    }
    names.get(name).map_or_else(|| Cow::Owned(name.into()), |&name| Cow::Borrowed(name))
}
