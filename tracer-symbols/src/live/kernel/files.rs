//! Reads the files in which the kernel lists its code.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;

use super::kallsyms::{Kallsyms, KernelModule};

#[derive(Clone)]
pub(super) struct KernelFiles {
    /// The directory that holds `proc` and `sys`.
    pub root: PathBuf,
}

/// The kernel's symbols, and the modules that were loaded all the while they were read.
#[derive(Default)]
pub(super) struct Snapshot {
    pub table: Kallsyms,
    pub modules: Vec<KernelModule>,
}

impl KernelFiles {
    /// This takes a tenth of a second or more.
    pub(super) fn snapshot(&self) -> Snapshot {
        let mut modules = self.modules();
        let Ok(file) = File::open(self.root.join("proc/kallsyms")) else {
            return Snapshot { modules, ..Snapshot::default() };
        };
        let mut table = Kallsyms::parse(BufReader::with_capacity(64 << 10, file), &modules);
        let after = self.modules();
        modules.retain(|module| after.contains(module));
        table.keep_modules(&modules);
        Snapshot { table, modules }
    }

    pub(super) fn modules(&self) -> Vec<KernelModule> {
        let text = fs::read_to_string(self.root.join("proc/modules"));
        KernelModule::parse_all(&text.unwrap_or_default())
    }

    /// Returns the number of the latest uevent, which costs far less than the list of modules. The
    /// kernel sends one when a module is ready, and one before it frees a module's memory.
    pub(super) fn uevent_number(&self) -> Option<u64> {
        fs::read_to_string(self.root.join("sys/kernel/uevent_seqnum")).ok()?.trim().parse().ok()
    }
}
