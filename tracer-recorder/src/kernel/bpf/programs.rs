//! Loads the eBPF programs, attaches them, and runs those that are iterators. Closing their
//! descriptors removes every program and probe, so nothing stays behind if the recorder dies.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::Map;
use aya::programs::links::FdLink;
use aya::programs::tp_btf::BtfTracePointLinkId;
use aya::programs::{
    BtfTracePoint, FEntry, Iter, KProbe, PerfEvent, Program, RawTracePoint, TracePoint,
};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use tracer_common::alerts::Alert;
use tracer_common::probes::ProbeSettings;

use super::maps::map_fd;
use super::scope::Roots;
use super::settings::Configuration;
use super::{BtfPreload, CounterSlots, Ring, TaskIterReader, probe, sys};
use crate::kernel::perf::SampleFilter;
use crate::kernel::shared::Shared;
use crate::kernel::{Refusal, heap};
use crate::records::{Queue, RecordStream};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer-aarch64.o");

/// The maximum number of call entries that the eBPF program buffers, over all threads. Beyond that
/// it sends them, and the recorder drops the short calls itself.
const MAX_HELD_ENTRIES: u32 = 1 << 14;

pub struct Programs {
    ebpf: Ebpf,
    /// The kernel's BTF is kept only while programs are being attached.
    btf: Option<aya::Btf>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub shared: Arc<Shared>,
    pub roots: Roots,
    pub probe_settings: ProbeSettings,
}

impl Programs {
    /// Creates the maps for this many `cpus`, of which the first `switch_rings` get a switch ring.
    /// No program runs yet.
    pub fn new(
        configuration: Configuration,
        preload: BtfPreload,
        [cpus, switch_rings]: [u32; 2],
        debug: bool,
    ) -> Result<Self> {
        let Configuration { mut settings, roots, argument_rows, sites, has_tracepoints, .. } =
            configuration;
        settings.events.first_stack_buffer = 2 + 2 * switch_rings;
        let event_stacks = if has_tracepoints { switch_rings } else { 0 };
        let probe_settings = settings.probes;
        let slots = switch_rings * settings.switch_slots;
        let holds_entries = probe_settings.min_duration != 0;
        let log_level: u8 = if debug { u8::MAX } else { 0 };
        let mut loader: EbpfLoader = preload.loader.recv().unwrap_or_default();
        let mut ebpf = loader
            .btf(None)
            // This is for task storage, which aya can create but has no type for.
            .allow_unsupported_maps()
            // With the full log, a refused program is verified again until the buffer is large enough.
            .verifier_log_level(if debug {
                VerifierLogLevel::DEBUG
            } else {
                VerifierLogLevel::STATS
            })
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .map_max_entries("CPUS", cpus)
            .map_max_entries("RINGS", cpus)
            .map_max_entries("STACK_BUFFERS", settings.events.first_stack_buffer + event_stacks)
            .map_max_entries("EVENT_COUNTS", cpus)
            .map_max_entries("SWITCH_RINGS", slots)
            .map_max_entries("SCOPE", roots.capacity())
            .map_max_entries("EXPECTED_CGROUPS", roots.capacity())
            .map_max_entries("GROUPS", roots.log_size())
            .map_max_entries("ARGUMENTS", argument_rows.max(1))
            .map_max_entries("SITES", sites.max(1))
            .map_max_entries("ALERTS", if sites > 0 { Alert::RING_BYTES } else { 1 })
            .map_max_entries("ASYNC_LAYOUTS", probe_settings.async_files.max(1))
            .map_max_entries("ASYNC_TABLES", (256 * probe_settings.async_files).max(1))
            .map_max_entries("ASYNC_PROCESSES", (16 * probe_settings.async_files).max(1))
            .map_max_entries("HELD_ENTRIES", if holds_entries { MAX_HELD_ENTRIES } else { 1 })
            .map_max_entries("HITS", (probe_settings.functions * probe_settings.shards).max(1))
            .load(OBJECT)?;

        let mut take = |name| ebpf.take_map(name).context("the eBPF object lacks a map");
        let roots = Roots::new([take("SCOPE")?, take("EXPECTED_CGROUPS")?], roots)?;
        let maps =
            [map_fd(&ebpf, "CONTROL")?, map_fd(&ebpf, "CPUS")?, map_fd(&ebpf, "SWITCH_RINGS")?];
        let shared = Shared::map(maps, cpus as usize, slots as usize)?;
        let logger = debug.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let btf = preload.types.recv().ok();
        Ok(Self { ebpf, btf, logger, shared: Arc::new(shared), roots, probe_settings })
    }

    pub fn add_rings(&self, rings: &[Ring]) -> Result<()> {
        let entries: Vec<_> = rings.iter().map(|ring| (ring.cpu(), ring.as_fd())).collect();
        sys::set_inner_maps(map_fd(&self.ebpf, "RINGS")?, &entries).map_err(|error| {
            match error.raw_os_error() {
                Some(sys::ENOTSUPP) => {
                    Refusal::old_kernel(&"it cannot update an array of maps in one batch").into()
                }
                _ => error.into(),
            }
        })
    }

    /// Loads these programs in parallel, in the order given, because verifying them is slow. A
    /// program that is refused is tried again when it is attached, which then reports the error.
    pub fn load_ahead(&mut self, names: &[&str]) {
        const MAX_THREADS: usize = 4;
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
                    Program::BtfTracePoint(program) => program.load(tracepoint_of(name), btf),
                    Program::Iter(program) => program.load("task", btf),
                    _ => Ok(()),
                };
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    /// Attaches the program that is named after this tracepoint.
    pub fn attach(&mut self, tracepoint: &str) -> Result<()> {
        self.attach_to(tracepoint, tracepoint)
    }

    /// Attaches a program that is not named after its tracepoint, because another program is.
    pub fn attach_to(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        self.attached(name, tracepoint).map(drop)
    }

    /// Works like [`Self::attach_to`], but the program stays attached only while the caller keeps
    /// the link.
    pub(super) fn link(&mut self, name: &str, tracepoint: &str) -> Result<FdLink> {
        let (program, link) = self.attached(name, tracepoint)?;
        Ok(program.take_link(link)?.into())
    }

    /// Loads a tracepoint's program, which any thread can pass to [`sys::link_tracing`].
    pub(super) fn load_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<OwnedFd> {
        let btf = types(&mut self.btf)?;
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?.try_into()?;
        let loaded = program.load(tracepoint, btf);
        loaded.with_context(|| format!("the kernel refused the program for {tracepoint}"))?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Works like [`Self::load_tracepoint`], for the fentry program that is named after a system call.
    pub(super) fn load_system_call(&mut self, name: &str) -> Result<OwnedFd> {
        let prefix = if cfg!(target_arch = "x86_64") { "__x64" } else { "__arm64" };
        let btf = types(&mut self.btf)?;
        let program: &mut FEntry = program(&mut self.ebpf, name)?.try_into()?;
        program.load(&format!("{prefix}_{name}"), btf)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Attaches an fentry or fexit program to a kernel function, for as long as the caller keeps the
    /// link.
    pub(super) fn link_function(&mut self, name: &str, function: &str) -> Result<FdLink> {
        let btf = types(&mut self.btf)?;
        macro_rules! link {
            ($program:ident) => {{
                if $program.fd().is_err() {
                    $program.load(function, btf)?;
                }
                let link = $program.attach()?;
                Ok($program.take_link(link)?.into())
            }};
        }
        match program(&mut self.ebpf, name)? {
            Program::FEntry(program) => link!(program),
            Program::FExit(program) => link!(program),
            _ => Err(anyhow!("{name} is not a program for a kernel function")),
        }
    }

    /// Loads a new copy of an fentry or fexit program, for [`sys::link_function`].
    pub(super) fn load_for_function(&mut self, name: &str, function: &str) -> Result<OwnedFd> {
        let btf = types(&mut self.btf)?;
        macro_rules! load {
            ($program:ident) => {{
                $program.load(function, btf)?;
                let loaded = $program.fd()?.as_fd().try_clone_to_owned();
                $program.unload()?;
                Ok(loaded?)
            }};
        }
        match program(&mut self.ebpf, name)? {
            Program::FEntry(program) => load!(program),
            Program::FExit(program) => load!(program),
            _ => Err(anyhow!("{name} is not a program for a kernel function")),
        }
    }

    /// Loads the program that [`sys::link_perf_event`] can attach to any tracepoint.
    pub(super) fn load_any_tracepoint(&mut self) -> Result<OwnedFd> {
        let program: &mut TracePoint = program(&mut self.ebpf, "any_tracepoint")?.try_into()?;
        program.load().context("the kernel refused the program for tracepoints")?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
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

    /// Loads the program for uprobes. With `multi`, it is loaded for `uprobe_multi` links.
    pub fn load_probe(&self, multi: bool) -> Result<OwnedFd> {
        probe::load(OBJECT, &self.ebpf, multi)
    }

    /// Takes ownership of a map. A program that [`Self::load_probe`] loads later cannot use that
    /// map.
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

    /// Attaches a kprobe program to the first of these kernel functions that accepts it.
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
        self.load_iterator_of(name, "task")
    }

    /// `target` is the kernel's name for what the iterator visits.
    pub fn load_iterator_of(&mut self, name: &str, target: &str) -> Result<()> {
        let btf = types(&mut self.btf)?;
        let program: &mut Iter = program(&mut self.ebpf, name)?.try_into()?;
        let loaded = if program.fd().is_ok() { Ok(()) } else { program.load(target, btf) };
        loaded.with_context(|| format!("the kernel refused the program {name}"))
    }

    /// Loads an iterator and returns its descriptor, which any thread can pass to [`sys::iterate`].
    pub(super) fn iterator(&mut self, name: &str) -> Result<OwnedFd> {
        self.load_iterator(name)?;
        Ok(program(&mut self.ebpf, name)?.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Frees the kernel's parsed BTF, which takes about 20 MB.
    pub fn done_attaching(&mut self) {
        if self.btf.take().map(drop).is_some() {
            heap::trim();
        }
    }

    /// Runs a task scan, for one of the purposes in [`tracer_common::shared::task_scan`].
    pub fn run_task_scan(&mut self, purpose: u64, reports: Option<&mut Queue>) -> Result<()> {
        // Relaxed is enough: the iterator runs inside this thread's own `read` call, so it sees
        // this store in program order.
        self.shared.control().task_scan.store(purpose, Relaxed);
        let output = self.start_iterator("scan_tasks")?.read(u64::MAX)?;
        let is_whole = reports.is_none_or(|queue| output.add_to(queue));
        ensure!(is_whole, "the list of tasks ends in part of a record");
        Ok(())
    }

    /// Starts a task iterator, which runs as its output is read.
    pub fn start_iterator(&mut self, name: &str) -> Result<TaskIterReader> {
        let program: &mut Iter = program(&mut self.ebpf, name)?.try_into()?;
        let link = program.attach()?;
        Ok(TaskIterReader(program.take_link(link)?.into_file()?))
    }

    /// Finds out which bits of the preempt count mean a hardware interrupt, by waiting for a timer
    /// interrupt. Returns whether the count could be read.
    pub fn measure_hardirq_mask(&self) -> bool {
        let control = self.shared.control();
        const SLEEPS: usize = 20;
        (0..SLEEPS + 100).any(|attempt| {
            if attempt < SLEEPS {
                thread::sleep(Duration::from_micros(50));
            } else {
                // A realtime kernel ends a sleep from a thread, not from an interrupt. The tick of
                // a busy CPU is still an interrupt.
                let began = Instant::now();
                while began.elapsed() < Duration::from_micros(250) {}
            }
            // Relaxed is enough for both words, since each is meaningful by itself. A count that is
            // missed now is seen at the next attempt, and the mask is stored before `sched_waking`
            // is attached.
            let count = control.count_in_timer.load(Relaxed);
            // The newer position of the bits is tried first, because newer kernels use the older
            // position for something else. Interrupts do not nest, so the count in those bits must
            // be exactly one.
            let mask = [0x0f00_0000, 0xf_0000].into_iter().find(|mask| count & mask != 0);
            let mask = mask.filter(|mask: &u64| count & mask == 1 << mask.trailing_zeros());
            control.hardirq_mask.store(mask.unwrap_or(0), Relaxed);
            mask.is_some()
        })
    }

    /// Returns how often the kernel skipped a program because it was already running on that CPU.
    pub fn misses(&self, tracepoint: &str) -> Option<u64> {
        misses(self.ebpf.program(tracepoint)?.fd().ok()?.as_fd())
    }

    pub fn forward_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// Returns the tracepoint of a program that is loaded ahead.
fn tracepoint_of(name: &str) -> &str {
    if name == "waker_stacks" { "sched_waking" } else { name }
}

pub(super) fn misses(program: BorrowedFd) -> Option<u64> {
    let info =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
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
