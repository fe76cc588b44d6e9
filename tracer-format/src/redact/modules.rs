//! Shortens the paths of binaries and libraries to file names that stay distinct.

use rustc_hash::FxHashMap;

/// The name that each path has been given. Readers add up the functions of one module, so two
/// different files must not get the same name.
#[derive(Default)]
pub(crate) struct Modules {
    names: FxHashMap<String, String>,
    counts: FxHashMap<String, usize>,
}

impl Modules {
    pub(crate) fn name(&mut self, path: &str) -> String {
        let new = || {
            let count = self.counts.entry(file_name(path).into()).or_default();
            *count += 1;
            if *count == 1 {
                file_name(path).into()
            } else {
                format!("{}~{count}", file_name(path))
            }
        };
        self.names.entry(path.into()).or_insert_with(new).clone()
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
