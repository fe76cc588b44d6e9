//! The question about two traces, and the whole answer.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::caveats::{Caveat, NoRows, caveats, likeliest_function, why_no_rows};
use super::compare::{Tolerance, compare};
use super::gate::{Gate, gate};
use super::headline::{Change, headline};
use super::metric::{MissingMetric, resolve, why_missing};
use super::path::PathTimes;
use super::requests::{MainRows, RequestTimes, name_rows};
use super::row::{Both, FlatRow, Kind, Row, RowKey};
use super::side::Side;
use crate::{Loss, Selection};
use tracer_format::schema::{Class, Name, Nanos};

/// The default of [`Question::noise`].
const DEFAULT_NOISE: f64 = 10.0;

#[derive(Clone, Default)]
pub struct Question {
    /// Asks for only this kind of row.
    pub by: Option<Kind>,
    /// The row to judge by. The default is [`RowKey::CPU`].
    pub metric: Option<RowKey>,
    /// The percentage by which the metric may rise. There is no gate without it.
    pub fail_above: Option<f64>,
    /// The percentage by which unchanged runs differ. The default is 10, or `fail_above` if less.
    pub noise: Option<f64>,
    /// Asks to account for a change of wall time by the critical paths, which adds their rows.
    pub explain_wall_time: bool,
}

/// Serializing this gives the JSON of `tracer diff`, which is its `flat_rows`.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Diff {
    pub flat_rows: Vec<FlatRow>,
    /// The same rows, with their types. They come kind by kind, with the changes first.
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// Why there are no rows, if there are none.
    #[serde(skip)]
    pub why_empty: Option<NoRows>,
    #[serde(skip)]
    pub inputs: Both<Input>,
    #[serde(skip)]
    pub metric: RowKey,
    /// The metric's row, even if it is not of the kind that was asked for.
    #[serde(skip)]
    pub metric_row: Result<Row, MissingMetric>,
    /// The [`Question::noise`] that was used.
    #[serde(skip)]
    pub noise: f64,
    /// The rows that lead the result, with their causes. There are none if the metric has no row.
    #[serde(skip)]
    pub headline: Vec<Change>,
    /// The result of [`Question::fail_above`], if that was given.
    #[serde(skip)]
    pub gate: Option<Gate>,
    #[serde(skip)]
    pub caveats: Vec<Caveat>,
    /// The best guess, if the CPU time changed and the samples are too few to say where.
    #[serde(skip)]
    pub likeliest_function: Option<Name>,
}

/// The duration, sample count and losses of one trace's window.
pub struct Input {
    pub dur: Nanos,
    pub samples: Option<u64>,
    pub losses: Vec<Loss>,
}

/// The error when a selection has no time or no tasks. `side` is 0 for the trace before.
#[derive(Clone, Copy, Debug)]
pub struct NoTasks {
    pub side: usize,
}

impl fmt::Display for NoTasks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "nothing is selected of the {} trace",
            if self.side == 0 { "first" } else { "second" }
        )
    }
}

impl std::error::Error for NoTasks {}

/// Compares the selection before a change with that after it.
pub fn diff(selections: Both<&Selection>, question: &Question) -> Result<Diff> {
    let read = |side: usize| {
        let selection = selections[side];
        // Against nothing, every row would seem new or gone.
        let has_tasks = selection.tasks.all().iter().any(|task| task.chosen);
        ensure!(selection.window.dur() > 0 && has_tasks, NoTasks { side });
        Side::read(selection)
    };
    let mut before = read(0)?;
    let mut after = read(1)?;
    let mut requests = MainRows::new();
    if selections.iter().all(|it| !it.lacks(Class::Requests)) {
        let of = |side: usize, own: &Side| RequestTimes::read(selections[side], &own.losses);
        let rows;
        (rows, requests) = name_rows([of(0, &before)?, of(1, &after)?]);
        [before.requests, after.requests] = rows.map(Some);
    }
    let metric = question.metric.clone().unwrap_or(RowKey::CPU);
    let metric = resolve(metric, question.by, [&before, &after], &requests)?;
    let noise =
        question.noise.unwrap_or(DEFAULT_NOISE.min(question.fail_above.unwrap_or(f64::MAX)));
    let limit = question.fail_above.map(|percent| percent / 100.0);
    let tolerance = Tolerance { variation: noise / 100.0, rise: limit.unwrap_or(0.0) };
    if needs_paths(question, [&before, &after], tolerance) {
        for (side, selection) in [&mut before, &mut after].into_iter().zip(selections) {
            let name = || selection.trace.path().display().to_string();
            side.path = PathTimes::read(selection).with_context(name)?;
        }
    }
    let all = compare(&mut before, &mut after, tolerance, &metric);

    let sides = [&before, &after];
    let kind = question.by;
    let metric_row =
        metric.find(&all).cloned().ok_or_else(|| why_missing(&metric, selections, sides));
    let is_wanted = |row: &&Row| kind.is_none_or(|kind| row.key.kind == kind);
    let rows = Vec::from_iter(all.iter().filter(is_wanted).cloned());
    Ok(Diff {
        flat_rows: rows.iter().map(Row::flat).collect(),
        why_empty: (rows.is_empty())
            .then(|| why_no_rows(kind.unwrap_or(Kind::Reason), selections, sides)),
        rows,
        headline: metric_row.as_ref().map(|row| headline(&all, row, sides)).unwrap_or_default(),
        gate: limit.map(|limit| gate(&all, metric_row.as_ref(), sides.map(|it| it.ending), limit)),
        caveats: caveats(selections, sides),
        likeliest_function: likeliest_function(&all),
        metric,
        metric_row,
        noise,
        inputs: [before, after].map(|side| Input {
            dur: side.dur,
            samples: side.profile.map(|profile| profile.all.count),
            losses: side.losses,
        }),
    })
}

/// Finding the critical paths takes as long as all the rest, so it is done only on request or to
/// account for a change.
fn needs_paths(question: &Question, sides: Both<&Side>, tolerance: Tolerance) -> bool {
    let Some((before, after)) = sides[0].command.zip(sides[1].command) else { return false };
    let has_changed =
        before.dur.abs_diff(after.dur) as f64 > tolerance.variation * before.dur as f64;
    question.by.map_or(has_changed && question.explain_wall_time, |by| by == Kind::Path)
}
