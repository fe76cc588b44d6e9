//! Picks the steps of a chart that stand out enough to be labelled.

use serde::Serialize;

use tracer_format::schema::Nanos;

const MAX_SPIKES: usize = 4;
/// A spike is at least this many times as high as the median step.
const MIN_TIMES_MEDIAN: f64 = 4.0;
/// A spike reaches at least this share of the highest step.
const MIN_SHARE_OF_HIGHEST: f64 = 0.125;
/// Spikes are at least this many steps apart, so that their labels do not overlap.
const MIN_DISTANCE: usize = 15;

#[derive(Serialize)]
pub struct Spike {
    pub step: usize,
    /// When the spike began, as exactly as the chart knows it.
    pub ts: Nanos,
    /// The container, command or function that caused more than half of the spike, if one did.
    pub cause: Option<String>,
}

/// Returns the steps that are spikes, highest first. `heights` has a value for each step, and a
/// step lower than `min` is no spike, however low the others are.
pub fn find(heights: &[f64], min: f64) -> Vec<usize> {
    let mut steps = Vec::from_iter(0..heights.len());
    steps.sort_by(|&a, &b| heights[b].total_cmp(&heights[a]));
    let highest = heights[steps[0]];
    let median = heights[steps[steps.len() / 2]];
    let min = min.max(MIN_TIMES_MEDIAN * median).max(highest * MIN_SHARE_OF_HIGHEST);
    // Two high steps belong to one wide spike unless the chart dips between them.
    let are_separate = |one: usize, other: usize| {
        one.abs_diff(other) >= MIN_DISTANCE
            && heights[one.min(other)..one.max(other)].iter().any(|&height| height < min)
    };
    let mut spikes = Vec::<usize>::new();
    for step in steps.into_iter().take_while(|&step| heights[step] >= min) {
        if spikes.len() < MAX_SPIKES && spikes.iter().all(|&spike| are_separate(spike, step)) {
            spikes.push(step);
        }
    }
    spikes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_spike_counts_once_and_a_low_or_close_one_not_at_all() {
        let mut heights = [0.1; 100];
        heights[10..40].fill(5.0);
        (heights[60], heights[65], heights[90]) = (8.0, 7.0, 0.9);
        assert_eq!(find(&heights, 0.5), [60, 10]);
        assert_eq!(find(&heights, 6.0), [60]);
        assert!(find(&[3.0; 100], 0.5).is_empty());
    }
}
