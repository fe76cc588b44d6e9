//! Computes what the web page plots against time: load, requests, the slowest calls, and incidents.
//!
//! The window is divided into equal *steps* (`steps`). Runs and waits are summed by step into one
//! *series* for each container or command (`series`), and then turned into numbers of threads
//! (`load`). `calls` keeps the slowest call of each step, and `spikes` picks the steps that deserve
//! a label. `requests` counts and times requests in steps of its own. `incidents` lists the
//! incidents of a directory in order of time.
//!
//! The results are plain, serializable values. This module knows nothing of HTML, pixels or
//! time zones.

mod calls;
mod incidents;
mod load;
mod requests;
mod series;
mod spikes;
mod steps;

use anyhow::Result;
use serde::Serialize;

pub use self::calls::{CallChart, SlowestCall};
pub use self::incidents::{IncidentEntry, IncidentList};
pub use self::load::{LoadChart, Peak};
pub use self::requests::{RequestCharts, RequestSeries, RequestStep, SlowestRequest};
pub use self::series::Measure;
use self::series::TimeSeries;
pub use self::spikes::Spike;
pub use self::steps::Steps;
use crate::{Places, Selection};
use tracer_format::schema::{Class, Gap, GapReason};

const STEPS: usize = 100;

/// The charts of a window. All of them have the same steps and the same series.
#[derive(Serialize)]
pub struct Charts {
    pub steps: Steps,
    /// The name of each series, largest first. `None` names the sum of all the smaller ones.
    pub series: Vec<Option<String>>,
    /// For each step, whether context switches or wakeups were lost in it.
    pub gaps: Vec<bool>,
    /// The chart of probed calls, if any call began in the window.
    pub calls: Option<CallChart>,
    /// One chart for each measure that is worth showing.
    pub loads: Vec<LoadChart>,
}

impl Charts {
    /// Returns `None` if no selected thread ran or was delayed in the window.
    pub fn read(selection: &Selection, max_series: usize) -> Result<Option<Self>> {
        let Selection { trace, window, .. } = selection;
        let places = Places::read(trace)?;
        let time = window.start()..window.end();
        let sums = TimeSeries::read(selection, &places, time, STEPS, max_series)?;
        if sums.series.is_empty() {
            return Ok(None);
        }
        let mut loads = Vec::new();
        for measure in Measure::ALL {
            loads.extend(LoadChart::read(selection, &places, &sums, measure)?);
        }
        Ok(Some(Self {
            gaps: gaps(selection, &sums.steps, &[Class::Sched, Class::Wakeups])?,
            calls: CallChart::read(selection, &sums.steps)?,
            loads,
            series: sums.series.into_iter().map(|series| series.name).collect(),
            steps: sums.steps,
        }))
    }
}

fn gaps(selection: &Selection, steps: &Steps, classes: &[Class]) -> Result<Vec<bool>> {
    let mut lost = vec![false; steps.count()];
    for gap in selection.rows::<Gap>() {
        let Gap { ts, dur, class, reason, .. } = gap?;
        if classes.contains(&class) && reason != GapReason::Filtered {
            let time = ts..ts.saturating_add(dur.max(1));
            steps.overlapping(&time).for_each(|step| lost[step] = true);
        }
    }
    Ok(lost)
}
