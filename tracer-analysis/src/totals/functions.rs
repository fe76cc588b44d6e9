//! Sums the samples by function, as self cost and as total cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Grouping, Selection, add, add_known};
use tracer_format::schema::{Frame, FrameId, Name, Nanos, Sample, Stack, StackId};
use tracer_format::text::runtimes::{is_runtime, is_standard};

/// This name stands for all the frames of a module that have no name.
pub const UNNAMED: &str = "[unnamed]";

/// What to do with frames that have no name.
#[derive(Clone, Copy, PartialEq)]
pub enum UnnamedFrames {
    /// Each `module+0xOFFSET` gets a row.
    ByAddress,
    /// Each module gets one row, so that a busy stripped program is not scattered over many small
    /// rows.
    ByModule,
    /// The same, for a summary. A stack with frames of Python, Java or JavaScript also begins at the
    /// program's innermost one, since what the runtime does for a function is part of its cost.
    InSummary,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub samples: u64,
    /// The number of events that the samples stand for.
    pub count: i64,
    /// This is `None` for an event that does not measure time.
    pub dur: Option<Nanos>,
}

impl Cost {
    fn merge(&mut self, other: &Self) {
        self.samples += other.samples;
        add(&mut self.count, other.count);
        add_known(&mut self.dur, other.dur);
    }

    /// Returns the time if the event measures time, and otherwise the count.
    pub fn weight(&self) -> i64 {
        self.dur.unwrap_or(self.count)
    }
}

pub struct FunctionCost {
    /// In a result of [`functions_by`], this is the position of the group's leader.
    pub group: usize,
    pub event: Name,
    pub function: Name,
    pub module: Option<Name>,
    /// The samples in the function itself.
    pub own: Cost,
    /// The samples that have the function anywhere on their stack, each counted once.
    pub total: Cost,
    /// All chosen samples of the event.
    pub all: Cost,
}

impl FunctionCost {
    /// Returns the function's own part of all samples of its event, from 0 to 1.
    pub fn self_share(&self) -> f64 {
        self.own.weight() as f64 / self.all.weight().max(1) as f64
    }
}

/// A function's name and its module.
type Function = (Name, Option<Name>);

/// The samples of one event.
#[derive(Default)]
struct Profile {
    all: Cost,
    /// The samples that are not yet charged to functions, by stack.
    stacks: FxHashMap<Option<StackId>, Cost>,
    /// The self cost and the total cost of each function.
    functions: FxHashMap<Function, (Cost, Cost)>,
}

impl Profile {
    fn charge(&mut self, leaf_first: impl Iterator<Item = Function>, cost: &Cost) {
        let mut seen = FxHashSet::default();
        for (depth, function) in leaf_first.enumerate() {
            if seen.insert(function.clone()) {
                let nothing = Cost { dur: cost.dur.map(|_| 0), ..Cost::default() };
                let (own, total) = self.functions.entry(function).or_default();
                own.merge(if depth == 0 { cost } else { &nothing });
                total.merge(cost);
            }
        }
    }
}

/// Returns the rows of one event after another, beginning with the events that measure time. The
/// rows of an event have the largest self cost first.
pub fn functions(
    selection: &Selection,
    unnamed_frames: UnnamedFrames,
) -> Result<Vec<FunctionCost>> {
    profile(selection, unnamed_frames, |_| 0)
}

/// Does the same as [`functions`] for each group of tasks, one group after another.
pub fn functions_by(selection: &Selection, grouping: Grouping) -> Result<Vec<FunctionCost>> {
    let leaders = selection.tasks.leaders(grouping);
    profile(selection, UnnamedFrames::InSummary, |position| leaders[position])
}

fn profile(
    selection: &Selection,
    unnamed_frames: UnnamedFrames,
    group_of: impl Fn(usize) -> usize,
) -> Result<Vec<FunctionCost>> {
    let mut profiles = BTreeMap::<(usize, Name), Profile>::new();
    for sample in selection.rows::<Sample>() {
        let sample = sample?;
        if selection.window.contains(sample.ts)
            && let Some(task) = selection.tasks.chosen(sample.task_id)?
        {
            let cost = Cost { samples: 1, count: sample.period, dur: sample.cpu_dur };
            let profile = profiles.entry((group_of(task), sample.event)).or_default();
            profile.all.merge(&cost);
            profile.stacks.entry(sample.stack_id).or_default().merge(&cost);
        }
    }
    if !profiles.is_empty() {
        charge_stacks(selection, unnamed_frames, &mut profiles)?;
    }

    let mut rows = Vec::new();
    for ((group, event), mut profile) in profiles {
        for cost in std::mem::take(&mut profile.stacks).into_values() {
            profile.charge([("[no stack]".into(), None)].into_iter(), &cost);
        }
        rows.extend(profile.functions.into_iter().map(|((function, module), (own, total))| {
            FunctionCost {
                group,
                event: event.clone(),
                function,
                module,
                own,
                total,
                all: profile.all,
            }
        }));
    }
    rows.sort_by_cached_key(|row| {
        let event = (row.group, row.all.dur.is_none(), row.event.clone());
        let cost = Reverse((row.own.weight(), row.total.weight()));
        (event, cost, row.function.clone(), row.module.clone())
    });
    Ok(rows)
}

fn charge_stacks(
    selection: &Selection,
    unnamed_frames: UnnamedFrames,
    profiles: &mut BTreeMap<(usize, Name), Profile>,
) -> Result<()> {
    let unnamed = Name::from(UNNAMED);
    let mut frames = FxHashMap::<FrameId, (bool, Option<Name>)>::default();
    // By runtime frame: whether it is of the standard library.
    let mut in_runtime = FxHashMap::default();
    for frame in selection.trace.rows::<Frame>(None) {
        let frame = frame?;
        let [module, function, source] =
            [&frame.module, &frame.function, &frame.file].map(|it| it.as_deref().unwrap_or(""));
        if unnamed_frames == UnnamedFrames::InSummary && is_runtime(module) {
            in_runtime.insert(frame.frame_id, is_standard(module, function, source));
        }
        let folded = unnamed_frames != UnnamedFrames::ByAddress && frame.function.is_none();
        frames.insert(frame.frame_id, (folded, frame.module));
    }
    let mut profiles = Vec::from_iter(profiles.values_mut());
    let mut sampled_in = FxHashMap::<_, Vec<usize>>::default();
    for (index, profile) in profiles.iter().enumerate() {
        profile.stacks.keys().for_each(|&id| sampled_in.entry(id).or_default().push(index));
    }
    for stack in selection.trace.rows::<Stack>(None) {
        let stack = stack?;
        let function = |(depth, name): (usize, &Name)| match stack
            .frame_ids
            .get(depth)
            .and_then(|id| frames.get(id))
        {
            Some((true, module)) => (unnamed.clone(), module.clone()),
            Some((false, module)) => (name.clone(), module.clone()),
            None => (name.clone(), None),
        };
        let indexes = sampled_in.get(&Some(stack.stack_id)).filter(|_| !stack.functions.is_empty());
        for &index in indexes.into_iter().flatten() {
            let profile = &mut *profiles[index];
            if let Some(cost) = profile.stacks.remove(&Some(stack.stack_id)) {
                let ids = stack.frame_ids.iter().take(stack.functions.len()).enumerate();
                let own = ids.filter_map(|(depth, id)| Some((*in_runtime.get(id)?, depth))).min();
                let frames = stack.functions.iter().enumerate().skip(own.map_or(0, |it| it.1));
                profile.charge(frames.map(function), &cost);
            }
        }
    }
    Ok(())
}
