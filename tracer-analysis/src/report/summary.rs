//! The report without `--by`: an overview, and the top of several views.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::async_waits::{AsyncWaitRow, by_async};
use super::binaries::{StackFlaw, notable_flaws};
use super::calls::{self, CallColumns, CallRow};
use super::counters::{self, CommandCounterRow, CounterColumns};
use super::events::{EventRow, by_event};
use super::functions::FunctionRow;
use super::marks::{MarkRow, by_mark};
use super::overview::Overview;
use super::requests::{RequestRow, Requests};
use super::usage::CommandRow;
use super::waits::WaitRow;
use crate::totals::{self, Detail, UnnamedFrames, WaitGroup};
use crate::{Grouping, Loss, Selection, Window, add};
use tracer_format::schema::{Nanos, WaitReason};

/// Blocked time is negligible below the window's length divided by this, or below the next constant,
/// whichever is less.
const NEGLIGIBLE_DIVISOR: Nanos = 1000;
const MAX_NEGLIGIBLE: Nanos = 100_000_000;
/// Blocking leads the summary if a row's forced time exceeds the window's length divided by this.
const LEADING_DIVISOR: Nanos = 20;
/// Healthy programs wait for disks too, so those waits need a larger share.
const LEADING_DIVISOR_FOR_DISK: Nanos = 2;
/// Blocking also leads the summary after a single forced wait of this length.
const MIN_LEADING_WAIT: Nanos = 500_000_000;

/// Something that went wrong, in a sentence or a few.
#[derive(Serialize)]
pub struct Finding {
    /// The command that shows more.
    pub command: String,
    /// For how long it delayed work. It is `None` for what ended work, as a crash or a deadlock does.
    pub dur: Option<Nanos>,
    pub kind: &'static str,
    pub text: String,
}

#[derive(Serialize)]
pub struct Summary {
    pub trace: Overview,
    /// A few sentences on what stood out. They are wording, so [`summary`] leaves them to its caller.
    pub headline: Option<String>,
    /// The programs that used the most CPU time.
    pub cpu: Vec<CommandRow>,
    /// The programs that waited longest for a CPU.
    pub runq: Vec<CommandRow>,
    /// The waits, in the order of how surely they delayed work.
    pub blocked: Vec<WaitRow>,
    pub counters: Vec<CommandCounterRow>,
    /// The hot functions of the first sampled event.
    pub functions: Vec<FunctionRow>,
    pub calls: Vec<CallRow>,
    pub marks: Vec<MarkRow>,
    pub gaps: Vec<Loss>,
    /// The binaries in which many stacks are cut or nameless.
    pub stack_flaws: Vec<StackFlaw>,
    pub requests: Vec<RequestRow>,
    /// The waits of async tasks, without those that were idle or negligible.
    pub async_waits: Vec<AsyncWaitRow>,
    /// The events of probed tracepoints. The others make findings.
    pub tracepoints: Vec<EventRow>,
    /// The worst comes first. Like the headline, these are left to the caller.
    pub findings: Vec<Finding>,
    /// All blocked time, by the word for its reason.
    #[serde(skip)]
    pub blocked_by_reason: BTreeMap<&'static str, Nanos>,
    /// The part of that which was for a mutex or a monitor, and whether any wait names a holder.
    #[serde(skip)]
    pub mutex_dur: Nanos,
    #[serde(skip)]
    pub has_holders: bool,
    /// All time in which the chosen threads were runnable and had no CPU.
    #[serde(skip)]
    pub cpu_delay: Nanos,
    #[serde(skip)]
    pub failing_request: Option<RequestRow>,
    /// The row that has the request most worth explaining.
    #[serde(skip)]
    pub slowest_request: Option<RequestRow>,
    /// The number of rows at the start of `blocked` that delayed work. The rest may be idle.
    #[serde(skip)]
    pub delayed_rows: usize,
    /// Whether blocking matters more than the use of the CPU, and so should be shown first.
    #[serde(skip)]
    pub blocking_leads: bool,
    /// The hot functions of each further event.
    #[serde(skip)]
    pub more_functions: Vec<Vec<FunctionRow>>,
    #[serde(skip)]
    pub counter_columns: CounterColumns,
    #[serde(skip)]
    pub call_columns: CallColumns,
}

/// Summarizes a selection, which should come from [`Selection::without_recorder`] so that the
/// recorder's threads do not fill the sections. The limit applies to each section but `gaps`.
pub fn summary(selection: &Selection, losses: &[Loss], limit: Option<usize>) -> Result<Summary> {
    let window = &selection.window;
    let max_rows = limit.unwrap_or(usize::MAX);
    let waits = totals::waits(selection, Grouping::Name, Detail::Locks)?;
    let commands = waits.usage.grouped(Grouping::Command);
    let recorder = waits.usage.of_recorder().filter(|_| selection.filter.is_empty());
    let trace = Overview::new(selection, losses, &commands, recorder.as_ref())?;

    let running = commands.iter().filter(|(_, usage)| usage.cpu > 0);
    let mut queued = Vec::from_iter(commands.iter().filter(|it| it.1.off_cpu.runnable() > 0));
    queued.sort_by_key(|(_, usage)| Reverse(usage.off_cpu.runnable()));

    let mut blocked = waits.groups;
    blocked.retain(|group| group.totals.blocked() > 0);
    let (mut blocked_by_reason, mut cpu_delay) = (BTreeMap::new(), 0);
    for WaitGroup { reason, totals, .. } in &blocked {
        add(blocked_by_reason.entry(reason.unwrap_or_default()).or_default(), totals.blocked());
    }
    let on_mutexes = blocked.iter().filter(|it| it.held_by.is_some_and(|it| it.is_lock()));
    let mutex_dur =
        on_mutexes.fold(0, |sum: Nanos, it| sum.saturating_add(it.totals.blocked_delay()));
    queued.iter().for_each(|(_, usage)| add(&mut cpu_delay, usage.off_cpu.runnable()));
    let min = (window.dur() / NEGLIGIBLE_DIVISOR).clamp(1, MAX_NEGLIGIBLE);
    blocked.sort_by_key(|group| group.totals.blocked_rank(min));
    let delayed = blocked.partition_point(|group| group.totals.blocked_delay() >= min);

    let mut costs = totals::functions(selection, UnnamedFrames::InSummary)?;
    costs.retain(|cost| cost.own.samples > 0);
    let mut profiles = (costs.chunk_by(|a, b| a.event == b.event))
        .map(|event| Vec::from_iter(event.iter().take(max_rows).map(FunctionRow::new)));

    let (mut counters, counter_columns) = counters::by_command(selection)?;
    counters.truncate(max_rows);
    let calls = calls::read(selection, limit, false)?;
    let call_rows = calls.rows().collect();
    let marks = by_mark(selection, limit)?.rows().collect();
    let tracepoints = by_event(selection, None)?;
    let tracepoints = tracepoints.rows().filter(|row| row.name.contains(':'));
    let tracepoints = tracepoints.take(max_rows).collect();
    let requests = Requests::read(selection)?;
    let request_rows = requests.by_request(limit).rows().collect();
    let async_waits = by_async(selection, limit)?;
    let async_waits = async_waits.rows().filter(|row| row.busy_dur() >= min).collect();
    Ok(Summary {
        trace,
        headline: None,
        cpu: running.take(max_rows).map(CommandRow::new).collect(),
        runq: queued.into_iter().take(max_rows).map(CommandRow::new).collect(),
        blocked: blocked.iter().take(max_rows).map(WaitRow::new).collect(),
        counters,
        functions: profiles.next().unwrap_or_default(),
        calls: call_rows,
        marks,
        gaps: losses.to_vec(),
        stack_flaws: notable_flaws(&totals::binaries(selection, &waits.stacks)?),
        requests: request_rows,
        async_waits,
        tracepoints,
        findings: Vec::new(),
        blocked_by_reason,
        mutex_dur,
        has_holders: waits.has_holders,
        cpu_delay,
        failing_request: requests.failing(),
        slowest_request: requests.slowest(),
        delayed_rows: delayed.min(max_rows),
        blocking_leads: blocked[..delayed].iter().any(|group| leads(group, window)),
        more_functions: profiles.collect(),
        counter_columns,
        call_columns: calls.columns,
    })
}

fn leads(WaitGroup { totals, reason, .. }: &WaitGroup, window: &Window) -> bool {
    let is_disk = *reason == Some(WaitReason::Disk.as_str());
    let divisor = if is_disk { LEADING_DIVISOR_FOR_DISK } else { LEADING_DIVISOR };
    totals.forced > window.dur() / divisor || totals.forced.min(totals.max) >= MIN_LEADING_WAIT
}

impl Summary {
    /// Returns whether no section has a row.
    pub fn is_empty(&self) -> bool {
        let Self { cpu, runq, blocked, counters, functions, calls, marks, requests, .. } = self;
        let lens = [cpu.len(), runq.len(), blocked.len(), counters.len(), functions.len()];
        lens.into_iter()
            .chain([calls.len(), marks.len(), requests.len(), self.tracepoints.len()])
            .all(|len| len == 0)
    }
}
