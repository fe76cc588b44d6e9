//! Loading the programs, attaching them and asking them things. Closing their descriptors, as the
//! death of the recorder does, removes every program and probe.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{Map, MapData};
use aya::programs::links::FdLink;
use aya::programs::tp_btf::BtfTracePointLinkId;
use aya::programs::{BtfTracePoint, FEntry, Iter, KProbe, PerfEvent, Program, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use tracer_common::alerts::Alert;
use tracer_common::probes::ProbeSettings;

use super::scope::Roots;
use super::settings::Configuration;
use super::{CounterSlots, Parsing, Ring, Shared, Walk, probe, sys};
use crate::kernel::heap;
use crate::records::{Queue, RecordStream};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer-aarch64.o");

/// Of all threads together. Further short calls are left out by the recorder.
const MAX_HELD_ENTRIES: u32 = 1 << 14;

pub struct Programs {
    ebpf: Ebpf,
    /// Kept only while programs are being attached.
    btf: Option<aya::Btf>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub shared: Arc<Shared>,
    pub roots: Roots,
    pub probe_settings: ProbeSettings,
}

/// The program that drops samples of tasks outside the scope, and counts the others.
pub struct SampleFilter {
    pub program: OwnedFd,
    pub shared: Arc<Shared>,
}

impl Programs {
    /// Makes the maps, with a lane for the first `switch_rings` of the `cpus`. No program runs yet.
    pub fn new(
        configuration: Configuration,
        parsing: Parsing,
        [cpus, switch_rings]: [u32; 2],
        debug: bool,
    ) -> Result<Self> {
        let Configuration { settings, roots, argument_rows, sites } = configuration;
        let (probe_settings, slots) = (settings.probes, switch_rings * settings.switch_slots);
        let holds_entries = probe_settings.min_duration != 0;
        let log_level: u8 = if debug { u8::MAX } else { 0 };
        let mut loader: EbpfLoader = parsing.loader.recv().unwrap_or_default();
        let mut ebpf = loader
            .btf(None)
            // For task storage, which aya creates but has no type for.
            .allow_unsupported_maps()
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .map_max_entries("CPUS", cpus)
            .map_max_entries("RINGS", cpus)
            .map_max_entries("SWITCH_RINGS", slots)
            .map_max_entries("SCOPE", roots.capacity())
            .map_max_entries("AWAITED", roots.capacity())
            .map_max_entries("GROUPS", roots.log_size())
            .map_max_entries("ARGUMENTS", argument_rows.max(1))
            .map_max_entries("SITES", sites.max(1))
            .map_max_entries("ALERTS", if sites > 0 { Alert::RING_BYTES } else { 1 })
            .map_max_entries("HELD_ENTRIES", if holds_entries { MAX_HELD_ENTRIES } else { 1 })
            .map_max_entries("HITS", (probe_settings.functions * probe_settings.shards).max(1))
            .load(OBJECT)?;

        let mut take = |name| ebpf.take_map(name).context("the eBPF object lacks a map");
        let roots = Roots::new([take("SCOPE")?, take("AWAITED")?], roots)?;
        let maps =
            [map_fd(&ebpf, "CONTROL")?, map_fd(&ebpf, "CPUS")?, map_fd(&ebpf, "SWITCH_RINGS")?];
        let shared = Shared::map(maps, cpus as usize, slots as usize)?;
        let logger = debug.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let btf = parsing.types.recv().ok();
        Ok(Self { ebpf, btf, logger, shared: Arc::new(shared), roots, probe_settings })
    }

    pub fn add_rings(&self, rings: &[Ring]) -> Result<()> {
        let entries: Vec<_> = rings.iter().map(|ring| (ring.cpu(), ring.as_fd())).collect();
        Ok(sys::set_inner_maps(map_fd(&self.ebpf, "RINGS")?, &entries)?)
    }

    /// Has these verified side by side, starting with the first. One that is refused is tried again
    /// when it is attached, which then says why.
    pub fn load_ahead(&mut self, names: &[&str]) {
        const MOST_THREADS: usize = 4;
        let Ok(btf) = types(&mut self.btf) else { return };
        let place = |name: &str| names.iter().position(|wanted| *wanted == name);
        let mut wanted =
            Vec::from_iter(self.ebpf.programs_mut().filter(|it| place(it.0).is_some()));
        wanted.sort_by_key(|(name, _)| place(name));
        let queue = Mutex::new(wanted.into_iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            while let Some((name, program)) = next() {
                let _ = match program {
                    Program::BtfTracePoint(program) => program.load(name, btf),
                    Program::Iter(program) => program.load("task", btf),
                    _ => Ok(()),
                };
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    /// Each program is named after its tracepoint.
    pub fn attach(&mut self, tracepoint: &str) -> Result<()> {
        self.attach_to(tracepoint, tracepoint)
    }

    /// For a second program on one tracepoint.
    pub fn attach_to(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        self.attached(name, tracepoint).map(drop)
    }

    /// The same, for as long as the caller keeps the link.
    pub(super) fn link(&mut self, name: &str, tracepoint: &str) -> Result<FdLink> {
        let (program, link) = self.attached(name, tracepoint)?;
        Ok(program.take_link(link)?.into())
    }

    /// The same for the program that is named after a system call, on that call alone.
    pub(super) fn link_system_call(&mut self, name: &str) -> Result<FdLink> {
        let prefix = if cfg!(target_arch = "x86_64") { "__x64" } else { "__arm64" };
        let btf = types(&mut self.btf)?;
        let program: &mut FEntry = program(&mut self.ebpf, name)?.try_into()?;
        program.load(&format!("{prefix}_{name}"), btf)?;
        let link = program.attach()?;
        Ok(program.take_link(link)?.into())
    }

    fn attached(
        &mut self,
        name: &str,
        tracepoint: &str,
    ) -> Result<(&mut BtfTracePoint, BtfTracePointLinkId)> {
        let btf = types(&mut self.btf)?;
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?.try_into()?;
        let loaded = if program.fd().is_ok() { Ok(()) } else { program.load(tracepoint, btf) };
        let link = loaded.and_then(|()| program.attach());
        Ok((
            program,
            link.with_context(|| format!("the kernel refused the program for {tracepoint}"))?,
        ))
    }

    /// With `multi`, it is for links that have many sites.
    pub fn load_probe(&self, multi: bool) -> Result<OwnedFd> {
        probe::load(OBJECT, &self.ebpf, multi)
    }

    /// No program that is loaded by [`Self::load_probe`] later can use it.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).ok_or_else(|| anyhow!("the eBPF object has no map {name}"))
    }

    pub fn map_fd(&self, name: &str) -> Result<BorrowedFd<'_>> {
        map_fd(&self.ebpf, name)
    }

    pub fn sample_filter(&mut self) -> Result<SampleFilter> {
        let program: &mut PerfEvent = program(&mut self.ebpf, "sample_filter")?.try_into()?;
        if program.fd().is_err() {
            program.load().context("the kernel refused the program for samples")?;
        }
        let program = program.fd()?.as_fd().try_clone_to_owned()?;
        Ok(SampleFilter { program, shared: self.shared.clone() })
    }

    pub fn counter_slots(&mut self, cpus: u32, per_cpu: u32) -> Result<CounterSlots> {
        let flush: &mut RawTracePoint = program(&mut self.ebpf, "flush_counters")?.try_into()?;
        flush.load().context("the kernel refused the program for counters")?;
        let flush = flush.fd()?.as_fd().try_clone_to_owned()?;
        CounterSlots::new(map_fd(&self.ebpf, "COUNTERS")?, flush, cpus, per_cpu)
            .context("cannot make the map of counters")
    }

    /// Attaches a program to the first of these kernel functions that takes it.
    pub fn attach_kprobe(&mut self, name: &str, functions: &[&str]) -> Result<()> {
        let program: &mut KProbe = program(&mut self.ebpf, name)?.try_into()?;
        program.load().context("the kernel refused the program for a kprobe")?;
        let mut outcome = Ok(());
        for function in functions {
            outcome = program.attach(function, 0).map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.with_context(|| format!("cannot make a kprobe on {name}"))
    }

    pub fn load_iterator(&mut self, name: &str) -> Result<()> {
        let btf = types(&mut self.btf)?;
        let program: &mut Iter = program(&mut self.ebpf, name)?.try_into()?;
        let loaded = if program.fd().is_ok() { Ok(()) } else { program.load("task", btf) };
        loaded.with_context(|| format!("the kernel refused the program {name}"))
    }

    /// For [`sys::iterate`], on any thread.
    pub(super) fn iterator(&mut self, name: &str) -> Result<OwnedFd> {
        self.load_iterator(name)?;
        Ok(program(&mut self.ebpf, name)?.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Gives back the kernel's types, which take some 20 MB.
    pub fn done_attaching(&mut self) {
        if self.btf.take().map(drop).is_some() {
            heap::trim();
        }
    }

    /// Walks over all tasks, for one of the purposes in [`tracer_common::shared::task_scan`].
    pub fn run_task_scan(&mut self, purpose: u64, reports: Option<&mut Queue>) -> Result<()> {
        self.shared.control().task_scan.store(purpose, Relaxed);
        let output = self.walk("scan_tasks")?.read(u64::MAX)?;
        let is_whole = reports.is_none_or(|queue| output.add_to(queue));
        ensure!(is_whole, "the list of tasks ends in part of a record");
        Ok(())
    }

    /// A task iterator, which runs as it is read.
    pub fn walk(&mut self, name: &str) -> Result<Walk> {
        let program: &mut Iter = program(&mut self.ebpf, name)?.try_into()?;
        let link = program.attach()?;
        Ok(Walk(program.take_link(link)?.into_file()?))
    }

    /// Finds out which bits of the preempt count mean a hardware interrupt, by waiting until a
    /// timer has interrupted. Says whether the count could be read.
    pub fn measure_hardirq_mask(&self) -> bool {
        let control = self.shared.control();
        const NAPS: usize = 20;
        (0..NAPS + 100).any(|attempt| {
            if attempt < NAPS {
                thread::sleep(Duration::from_micros(50));
            } else {
                // A realtime kernel ends a nap from a thread. The tick of a busy CPU does interrupt.
                let began = Instant::now();
                while began.elapsed() < Duration::from_micros(250) {}
            }
            let count = control.count_in_timer.load(Relaxed);
            // The newer place, then the older one, which newer kernels use for something else.
            // Interrupts do not nest, so anything but a count of one is not what it should be.
            let mask = [0x0f00_0000, 0xf_0000].into_iter().find(|mask| count & mask != 0);
            let mask = mask.filter(|mask: &u64| count & mask == 1 << mask.trailing_zeros());
            control.hardirq_mask.store(mask.unwrap_or(0), Relaxed);
            mask.is_some()
        })
    }

    /// How often the kernel skipped a program because it was running on that CPU already.
    pub fn misses(&self, tracepoint: &str) -> Option<u64> {
        let fd = self.ebpf.program(tracepoint)?.fd().ok()?.as_fd().as_raw_fd();
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
        info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
    }

    pub fn forward_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

fn types(btf: &mut Option<aya::Btf>) -> Result<&aya::Btf> {
    match btf {
        Some(btf) => Ok(btf),
        None => Ok(btf.insert(aya::Btf::from_sys_fs()?)),
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).ok_or_else(|| anyhow!("the eBPF object has no program {name}"))
}

fn map_fd<'a>(ebpf: &'a Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    let data = map_data(ebpf, name).ok_or_else(|| anyhow!("the eBPF object has no map {name}"))?;
    Ok(data.fd().as_fd())
}

pub(super) fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Option<&'a MapData> {
    match ebpf.map(name)? {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::Unsupported(data) => Some(data),
        _ => None,
    }
}
