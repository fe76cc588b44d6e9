//! Chooses the instructions at which Go's scheduler is probed.
//!
//! Each is a call, or the branch of a function's check for stack space. The kernel emulates both, and
//! at both Go's convention says which registers hold the arguments. A probe on `casgstatus` itself would
//! see nearly the same, but would also trap twice in each system call.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::elf::EM_X86_64;
use tracer_common::goroutines::AT_CALL;
use tracer_common::goroutines::role::*;

use crate::binary::elf;
use crate::binary::go_table::GoTable;
use crate::binary::static_data::StaticData;
use crate::probes::decode::instruction::{Flow, Instruction};
use crate::probes::decode::{arm64, x86};
use crate::probes::planner::runtimes::RuntimeSite;

const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const MAX_SITES: usize = 256;

/// These run on the system stack, which never grows, so each call passes their check once.
const ENTRIES: [(&str, u8); 6] = [
    ("execute", START),
    ("park_m", PARK),
    ("preemptPark", SUSPEND),
    ("goexit0", EXIT),
    ("stopTheWorldWithSema", STOP_WORLD),
    ("startTheWorldWithSema", START_WORLD),
];

/// These take a goroutine and change its status, by a call of `casgstatus`. A build that a profile
/// guided may have copied that into them, and their entry then serves. Releases have one of the names.
const CHANGES: [(&[&str], u8); 3] = [
    (&["goschedImpl"], YIELD),
    (&["exitsyscall0", "exitsyscallNoP"], LOSES_PROCESSOR),
    (&["ready"], READY),
];

/// These have further calls of `casgstatus`, some only if such a build has copied one of those above
/// into them. Where it has left no call, the trace says that the change was not seen.
const CALLERS: [(&[&str], u8); 5] = [
    (&["goyield_m", "gosched_m", "goschedguarded_m", "gopreempt_m"], YIELD),
    (&["*goready.func1", "resumeG", "gcFlushBgCredit"], READY),
    (&["injectglist", "findRunnable", "(*gcControllerState).findRunnableGCWorker"], INJECT),
    (&["needm"], BORROW),
    (&["dropm"], GIVE_BACK),
];

pub(super) struct Scheduler<'a> {
    data: StaticData<'a>,
    table: &'a GoTable,
    /// The functions of the package `runtime`, without that prefix.
    functions: Vec<(&'a [u8], Range<u64>)>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(data: StaticData<'a>, table: &'a GoTable) -> Self {
        let functions = table.functions().filter_map(|function| {
            Some((function.name.strip_prefix(b"runtime.")?, function.extent))
        });
        Self { data, table, functions: functions.collect() }
    }

    pub(super) fn sites(&self) -> Result<Vec<RuntimeSite>> {
        let mut sites = Vec::new();
        for (name, role) in ENTRIES {
            sites.push((self.entry(name)?, role, 0));
        }
        let at_calls = |calls: Vec<Instruction>, role| {
            calls.into_iter().map(move |call| (call.address, role, AT_CALL))
        };
        for (names, role) in CHANGES {
            let name = names.iter().find(|name| self.has(name)).unwrap_or(&names[0]);
            let calls = self.calls(&[*name], "casgstatus")?;
            if calls.is_empty() {
                sites.push((self.entry(name)?, role, 0));
            }
            sites.extend(at_calls(calls, role));
        }
        for (names, role) in CALLERS {
            sites.extend(at_calls(self.calls(names, "casgstatus")?, role));
        }
        // The first call parks the goroutine. The second takes that back, if it need not wait after all.
        sites.extend(at_calls(self.calls(&["park_m"], "casgstatus")?, INJECT).skip(1));
        sites.push(self.spawn()?);
        sites.push(match self.has("runOneTimer") {
            true => (self.entry("runOneTimer")?, TIMER, 1),
            false => (self.entry("(*timer).unlockAndRun")?, TIMER, 0),
        });
        if self.has("coroswitch_m") {
            sites.push((self.entry("coroswitch_m")?, SWITCH, 0));
        }
        ensure!(sites.len() <= MAX_SITES, "it changes a goroutine's status in too many places");
        sites.sort_unstable();
        sites.dedup_by_key(|site| site.0);
        let site = |(address, role, value): (u64, u8, u16)| {
            Ok(RuntimeSite { offset: self.locate(&(address..address + 1))?, role, value })
        };
        sites.into_iter().map(site).collect()
    }

    /// When `newproc1` changes a goroutine's status, that may still have the id of its last life. So
    /// the site is where it is queued, or else where `newproc1` has returned it.
    fn spawn(&self) -> Result<(u64, u8, u16)> {
        if let [call] = &self.calls(&["newproc.func1"], "runqput").unwrap_or_default()[..] {
            return Ok((call.address, SPAWN, AT_CALL));
        }
        let call = self.calls(&["newproc.func1"], "newproc1")?.pop().map(|call| call.end);
        let mut body = self.decode(&self.function("newproc.func1")?)?.into_iter();
        let next = body.find(|each| Some(each.address) == call && each.probeable);
        Ok((next.context("newproc calls neither runqput nor newproc1")?.address, SPAWN, 0))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    pub(super) fn is_x86(&self) -> bool {
        self.data.elf.machine == EM_X86_64
    }

    /// Returns the extent of a function of any package.
    pub(super) fn outside(&self, name: &str) -> Option<Range<u64>> {
        Some(self.table.functions().find(|function| function.name == name.as_bytes())?.extent)
    }

    /// A leading `*` stands for any text.
    fn named(&self, pattern: &str) -> impl Iterator<Item = &Range<u64>> {
        let matches = move |name: &[u8]| match pattern.strip_prefix('*') {
            Some(end) => name.ends_with(end.as_bytes()),
            None => name == pattern.as_bytes(),
        };
        let found = self.functions.iter().filter(move |(name, _)| matches(name));
        found.map(|(_, extent)| extent).take(MAX_SITES)
    }

    pub(super) fn function(&self, name: &str) -> Result<Range<u64>> {
        match Vec::from_iter(self.named(name))[..] {
            [extent] => Ok(extent.clone()),
            [] => bail!("it has no runtime.{name}"),
            _ => bail!("it has several runtime.{name}"),
        }
    }

    /// Returns the branch of a function's check for stack space, or else its first instruction.
    pub(super) fn entry(&self, name: &str) -> Result<u64> {
        let extent = self.function(name)?;
        let (code, instructions) = (self.code(&extent)?, self.decode(&extent)?);
        let is_check = |each: &&Instruction| {
            let bytes = (each.address - extent.start) as usize..(each.end - extent.start) as usize;
            code.get(bytes).is_some_and(|bytes| checks_stack(self.is_x86(), bytes))
        };
        let branch = instructions.iter().find(|each| !is_check(each));
        let site = branch.filter(|it| matches!(it.flow, Flow::Branch(_))).or(instructions.first());
        let site = site.filter(|site| site.probeable);
        Ok(site.with_context(|| format!("runtime.{name} cannot be probed"))?.address)
    }

    fn calls(&self, callers: &[&str], callee: &str) -> Result<Vec<Instruction>> {
        let call = Flow::Call(Some(self.function(callee)?.start));
        let mut calls = Vec::new();
        for extent in callers.iter().flat_map(|name| self.named(name)) {
            for each in self.decode(extent)?.into_iter().filter(|each| each.flow == call) {
                ensure!(each.probeable, "a call of runtime.{callee} cannot be probed");
                calls.push(each);
            }
        }
        Ok(calls)
    }

    fn locate(&self, extent: &Range<u64>) -> Result<crate::FileOffset> {
        let found = self.data.elf.locate(extent).filter(|(_, segment)| segment.executable);
        Ok(found.context("a function lies outside the file's code")?.0)
    }

    pub(super) fn code(&self, extent: &Range<u64>) -> Result<Vec<u8>> {
        let size = extent.end.saturating_sub(extent.start);
        ensure!(size <= MAX_FUNCTION_BYTES, "a function is too large");
        elf::read_at(self.data.file, self.locate(extent)?.0, size).context("the file is cut short")
    }

    pub(super) fn decode(&self, extent: &Range<u64>) -> Result<Vec<Instruction>> {
        let decode = if self.is_x86() { x86::decode } else { arm64::decode };
        decode(&self.code(extent)?, extent.start)
    }
}

/// Returns whether the instruction is one of those that compare the stack pointer with its limit. They
/// write only registers that never hold an argument.
fn checks_stack(is_x86: bool, bytes: &[u8]) -> bool {
    if is_x86 {
        // These are `lea r12, [rsp - N]`, and `cmp` of `rsp` or `r12` with `[r14 + N]`.
        return matches!(bytes, [0x4c, 0x8d, 0x64 | 0xa4, 0x24, ..] | [0x49 | 0x4d, 0x3b, 0x66, _]);
    }
    let word = bytes.try_into().map_or(0, u32::from_le_bytes);
    // These are `ldr x16, [x28, #N]`, `add` or `sub x17, sp, #N`, and `cmp` with `x16`.
    word & 0xffc0_03ff == 0xf940_0390
        || word & 0xbf80_03ff == 0x9100_03f1
        || word & 0xffdf_001f == 0xeb10_001f
}
