//! The traced processes, grouped by the files that they see. There may be thousands.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::foreign::{Pid, Root};
use crate::symbols::{Region, maps};

/// Processes with one root and one set of mounts. Our own view may have none.
#[derive(Default)]
pub struct View {
    pids: Vec<Pid>,
    mappings: OnceCell<Vec<(Pid, Region)>>,
}

/// With no `pids`, our own view. Fails if none of them can be looked at.
pub fn views(pids: &[Pid]) -> io::Result<Vec<View>> {
    if pids.is_empty() {
        return Ok(vec![View::default()]);
    }
    let (mut views, mut failure) = (BTreeMap::<_, View>::new(), None);
    for &pid in pids {
        let identity = |link: &str| {
            fs::metadata(format!("/proc/{}/{link}", pid.0)).map(|found| (found.dev(), found.ino()))
        };
        match identity("root") {
            Ok(root) => views.entry((root, identity("ns/mnt").ok())).or_default().pids.push(pid),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if views.is_empty() => Err(error),
        _ => Ok(views.into_values().collect()),
    }
}

impl View {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    /// It is not kept, since a host may have more containers than we have descriptors.
    pub fn root(&self) -> io::Result<Root> {
        // Any of them may have exited.
        let mut roots = self.pids.iter().map(|&pid| Root::of(pid));
        let first = roots.next().unwrap_or(Ok(Root::Ours));
        first.or_else(|error| roots.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// The executable mappings of files.
    pub fn mappings(&self) -> &[(Pid, Region)] {
        self.mappings.get_or_init(|| {
            let of = |&pid| maps::executable(pid).into_iter().map(move |region| (pid, region));
            self.pids.iter().flat_map(of).filter(|(_, region)| region.path.is_absolute()).collect()
        })
    }
}
