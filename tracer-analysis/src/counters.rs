//! What was counted, and the ratios that people want of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Group, Grouping, Selection, Window};
use tracer_format::schema::{Counter, Name};

/// One event over many stretches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    /// Before scaling.
    counted: f64,
    /// The time of the stretches, and the part of it for which the counter ran.
    dur: f64,
    running: f64,
}

impl Total {
    /// A stretch that the window cuts gives a share of its count.
    fn of(row: &Counter, window: &Window) -> Self {
        // One whose clock has not moved still has a weight.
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

    /// Scaled as a whole: most stretches are shorter than a counter's turn, so under multiplexing
    /// many have no value, and a plain sum would be too low.
    pub fn value(&self) -> Option<i64> {
        (self.running > 0.0).then(|| (self.counted / self.running_ratio()).round() as i64)
    }

    pub fn running_ratio(&self) -> f64 {
        self.running / self.dur
    }
}

/// By the event's index in [`Counted::events`].
#[derive(Clone, Default)]
pub struct Totals(Vec<Option<Total>>);

impl Totals {
    pub fn get(&self, event: usize) -> Option<&Total> {
        self.0.get(event)?.as_ref()
    }

    pub fn value(&self, event: usize) -> Option<i64> {
        self.get(event)?.value()
    }

    pub fn ratio(&self, ratio: &Ratio) -> Option<f64> {
        let below = self.value(ratio.below).filter(|&below| below > 0)?;
        Some(self.value(ratio.above)? as f64 / below as f64)
    }

    /// Of the event that ran least.
    pub fn running_ratio(&self) -> Option<f64> {
        self.0.iter().flatten().map(Total::running_ratio).reduce(f64::min)
    }

    fn add(&mut self, event: usize, total: &Total) {
        if event >= self.0.len() {
            self.0.resize(event + 1, None);
        }
        self.0[event].get_or_insert_default().merge(total);
    }
}

/// Two events that were counted in the same modes, by their indexes.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub above: usize,
    pub below: usize,
}

pub struct Counted<'a> {
    selection: &'a Selection,
    /// In the order in which they were asked for.
    pub events: Vec<Name>,
    /// By position, for the chosen tasks.
    tasks: FxHashMap<usize, Totals>,
}

impl<'a> Counted<'a> {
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
                this.tasks.entry(task).or_default().add(event, &Total::of(&row, &selection.window));
            }
        }
        Ok(this)
    }

    /// With the most of the first event first.
    pub fn grouped(&self, grouping: Grouping) -> Vec<(Group<'a>, Totals)> {
        let tasks = &self.selection.tasks;
        let leaders = tasks.leaders(grouping);
        let mut groups = BTreeMap::<usize, (Vec<usize>, Totals)>::new();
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

    /// Instructions per cycle.
    pub fn ipc(&self) -> Option<Ratio> {
        self.ratios(|event| (event == "instructions").then(|| "cycles".into())).next()
    }

    /// Each kind of miss whose accesses were counted too.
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

    fn ratios(&self, below: impl Fn(&str) -> Option<String>) -> impl Iterator<Item = Ratio> {
        self.events.iter().enumerate().filter_map(move |(above, event)| {
            let (name, modifier) = event.split_at(event.find(':').unwrap_or(event.len()));
            let wanted = below(name)? + modifier;
            Some(Ratio { above, below: self.events.iter().position(|event| **event == wanted)? })
        })
    }
}
