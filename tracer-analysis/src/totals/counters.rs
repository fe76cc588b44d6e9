//! Sums the counted events of each task, and derives instructions per cycle and miss rates.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{Group, Grouping, Selection, Window};
use tracer_format::schema::{Counter, Name};

/// The sum of many rows of `counters` for one event. Each row covers an interval of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventTotal {
    /// The raw count, before it is scaled for multiplexing.
    counted: f64,
    /// The total length of the intervals, and the part of it during which the counter ran.
    dur: f64,
    running: f64,
}

impl EventTotal {
    /// An interval that the window cuts contributes a proportional share of its count.
    fn of(row: &Counter, window: &Window) -> Self {
        // An interval of zero length still needs a weight.
        let whole = row.dur.max(1) as f64;
        let dur = window.clip(row.ts, row.ts.saturating_add(row.dur)).max(1) as f64;
        let ratio = row.value.map_or(0.0, |_| row.running_ratio.unwrap_or(1.0));
        let counted = row.value.unwrap_or(0) as f64 * ratio * (dur / whole);
        Self { counted, dur, running: dur * ratio }
    }

    fn merge(&mut self, other: &Self) {
        self.counted += other.counted;
        self.dur += other.dur;
        self.running += other.running;
    }

    /// Returns the count, scaled for multiplexing over the whole sum. Most intervals are shorter
    /// than a counter's time on the PMU, so many have no value, and a plain sum would be too low.
    pub fn value(&self) -> Option<i64> {
        (self.running > 0.0).then(|| (self.counted / self.running_ratio()).round() as i64)
    }

    pub fn running_ratio(&self) -> f64 {
        self.running / self.dur
    }
}

/// The total of each event, by the event's index in [`Counts::events`].
#[derive(Clone, Default)]
pub struct EventTotals(Vec<Option<EventTotal>>);

impl EventTotals {
    pub fn get(&self, event: usize) -> Option<&EventTotal> {
        self.0.get(event)?.as_ref()
    }

    pub fn value(&self, event: usize) -> Option<i64> {
        self.get(event)?.value()
    }

    pub fn ratio(&self, ratio: &Ratio) -> Option<f64> {
        let denominator = self.value(ratio.denominator).filter(|&denominator| denominator > 0)?;
        Some(self.value(ratio.numerator)? as f64 / denominator as f64)
    }

    /// Returns the running ratio of the event that ran least.
    pub fn running_ratio(&self) -> Option<f64> {
        self.0.iter().flatten().map(EventTotal::running_ratio).reduce(f64::min)
    }

    fn add(&mut self, event: usize, total: &EventTotal) {
        if event >= self.0.len() {
            self.0.resize(event + 1, None);
        }
        self.0[event].get_or_insert_default().merge(total);
    }
}

/// The indexes of two events that were counted in the same CPU modes.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub numerator: usize,
    pub denominator: usize,
}

/// The counts of the chosen tasks in the window.
pub struct Counts<'a> {
    selection: &'a Selection,
    /// The events are in the order in which the recording asked for them.
    pub events: Vec<Name>,
    /// The totals of each chosen task, by its position.
    tasks: FxHashMap<usize, EventTotals>,
}

impl<'a> Counts<'a> {
    pub fn read(selection: &'a Selection) -> Result<Self> {
        let mut this = Self { selection, events: Vec::new(), tasks: FxHashMap::default() };
        let mut indexes = FxHashMap::default();
        for row in selection.rows::<Counter>() {
            let row = row?;
            if selection.window.overlaps(row.ts, row.ts.saturating_add(row.dur))
                && let Some(task) = selection.tasks.chosen(row.task_id)?
            {
                let event = *indexes.entry(row.event.clone()).or_insert_with(|| {
                    this.events.push(row.event.clone());
                    this.events.len() - 1
                });
                this.tasks
                    .entry(task)
                    .or_default()
                    .add(event, &EventTotal::of(&row, &selection.window));
            }
        }
        Ok(this)
    }

    /// Returns the groups of the chosen tasks, with the highest count of the first event first.
    pub fn grouped(&self, grouping: Grouping) -> Vec<(Group<'a>, EventTotals)> {
        let tasks = &self.selection.tasks;
        let leaders = tasks.leaders(grouping);
        let mut groups = BTreeMap::<usize, (Vec<usize>, EventTotals)>::new();
        for (&position, totals) in &self.tasks {
            let (members, sum) = groups.entry(leaders[position]).or_default();
            members.push(position);
            for (event, total) in totals.0.iter().enumerate() {
                total.iter().for_each(|total| sum.add(event, total));
            }
        }
        let mut rows: Vec<_> = (groups.into_iter())
            .map(|(leader, (members, totals))| (tasks.group(leader, &members), totals))
            .collect();
        rows.sort_by_key(|(_, totals)| Reverse(totals.value(0)));
        rows
    }

    /// Returns the events for instructions per cycle, if both were counted.
    pub fn ipc(&self) -> Option<Ratio> {
        self.ratios(|event| (event == "instructions").then(|| "cycles".into())).next()
    }

    /// Returns a ratio for each kind of miss whose accesses were counted too.
    pub fn miss_rates(&self) -> Vec<Ratio> {
        let accesses = |event: &str| {
            Some(match event.strip_suffix("-misses")? {
                "cache" => "cache-references".into(),
                access if access.ends_with("ch") => format!("{access}es"),
                access => format!("{access}s"),
            })
        };
        self.ratios(accesses).collect()
    }

    fn ratios(&self, denominator: impl Fn(&str) -> Option<String>) -> impl Iterator<Item = Ratio> {
        self.events.iter().enumerate().filter_map(move |(numerator, event)| {
            let (name, modifier) = event.split_at(event.find(':').unwrap_or(event.len()));
            let wanted = denominator(name)? + modifier;
            Some(Ratio {
                numerator,
                denominator: self.events.iter().position(|event| **event == wanted)?,
            })
        })
    }
}
