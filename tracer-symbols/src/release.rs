//! Lets go of files, so that their disks can be unmounted and their space freed.
//!
//! A file stays open only while the process through which it was opened maps it. That process holds
//! the same file, mount and root, so we keep nothing busy. The tables that were read from it stay.

use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;

use super::locate::{self, Located};
use super::module::Variant;
use super::modules::{ModuleId, Modules};
use super::{LiveMapping, MappingProcess, Region, maps};
use crate::clock;
use crate::untrusted::Answer;
use tracer_format::schema::Nanos;

/// An open file, with the mapping through which it was opened and those that could stand in.
struct Held {
    module: ModuleId,
    mapper: MappingProcess,
    region: Region,
    uses: Vec<LiveMapping>,
}

/// Of a file whose mapping has gone.
pub struct Finding {
    module: ModuleId,
    mapper: MappingProcess,
    /// The same path, opened through another mapping.
    instead: Option<(MappingProcess, Region, Located)>,
}

impl Modules {
    /// Nothing will be asked about the time before `ts` any more.
    pub fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        // A late answer can hold a file too.
        let late = self.modules.iter().filter(|(_, module)| module.late.is_some());
        for id in Vec::from_iter(late.map(|(&id, _)| id)) {
            self.is_busy(id);
        }

        let mut held = FxHashMap::default();
        for (&module, it) in &self.modules {
            if it.binary.is_some() && it.variant == Variant::Plain && it.late.is_none() {
                let (mapper, region) = (it.mapper, it.region.clone());
                held.insert(module, Held { module, mapper, region, uses: Vec::new() });
            }
        }
        for used in uses {
            held.entry(used.module).and_modify(|held| held.uses.push(*used));
        }
        let (unused, used): (Vec<_>, _) = held.into_values().partition(|it| it.uses.is_empty());
        let unused = unused.into_iter().map(|it| it.finding(None));
        for finding in unused.chain(self.look_at(used)) {
            self.heed(finding, ts);
        }
    }

    /// The kernel reports no unmapping, so `/proc` is asked. That can wait for a process's locks.
    fn look_at(&mut self, used: Vec<Held>) -> Vec<Finding> {
        if let Some(late) = self.late_findings.take() {
            let findings = late.try_recv();
            self.late_findings = findings.as_ref().is_err_and(|it| it.is_empty()).then_some(late);
            return findings.unwrap_or_default();
        }
        if used.is_empty() {
            return Vec::new();
        }
        match self.worker.run(move || examine(used)) {
            Answer::Done(findings) => return findings,
            Answer::Late(late) => self.late_findings = Some(late),
            Answer::Refused | Answer::Failed => {}
        }
        Vec::new()
    }

    fn heed(&mut self, Finding { module: id, mapper, instead }: Finding, ts: Nanos) {
        if self.modules.get(&id).is_none_or(|it| it.mapper != mapper || it.binary.is_none()) {
            return;
        }
        let instead = instead.and_then(|(mapper, region, located)| {
            self.hold(id, located).then_some((mapper, region))
        });
        let Some(module) = self.modules.get_mut(&id) else { return };
        match (instead, module.unused_since) {
            (Some(mapping), _) => (module.mapper, module.region) = mapping,
            // The last stacks of those who used it may still be on their way.
            (None, None) => module.unused_since = Some(clock::now() as Nanos),
            (None, Some(since)) if since <= ts => self.close(id),
            (None, Some(_)) => {}
        }
    }
}

impl Held {
    fn finding(&self, instead: Option<(MappingProcess, Region, Located)>) -> Finding {
        Finding { module: self.module, mapper: self.mapper, instead }
    }

    fn is_mapped(&self) -> bool {
        let Ok(link) = std::fs::read_link(maps::link(self.mapper.pid, &self.region)) else {
            return false;
        };
        // Perf gives the path within the process's root, and `/proc` within ours.
        let link = link.as_os_str().as_bytes();
        let link = link.strip_suffix(b" (deleted)").unwrap_or(link);
        // A new file can have been mapped in the place of the old one, under the same name.
        self.uses.iter().any(|used| holds(&self.region, used))
            && link.ends_with(maps::path(&self.region).as_os_str().as_bytes())
    }
}

fn holds(region: &Region, used: &LiveMapping) -> bool {
    used.start.0.checked_sub(region.start.0).is_some_and(|offset| offset < region.size)
}

fn examine(held: Vec<Held>) -> Vec<Finding> {
    let mut read = FxHashMap::default();
    let mut reopen = |used: &LiveMapping| {
        let (pid, regions) = read.entry(used.pid).or_insert_with(|| {
            let thread = used.pid.live_thread();
            (thread, maps::executable(thread))
        });
        let region = regions.iter().find(|region| holds(region, used))?;
        let mapper =
            MappingProcess { pid: *pid, beside: None, container: None, ts: clock::now() as Nanos };
        Some((mapper, region.clone(), locate::locate(mapper, region).ok()?))
    };
    let unmapped = held.into_iter().filter(|held| !held.is_mapped());
    unmapped
        .map(|mut held| {
            // The oldest process is the likeliest to last.
            held.uses.sort_unstable_by_key(|used| used.process.0);
            held.finding(held.uses.iter().find_map(&mut reopen))
        })
        .collect()
}
