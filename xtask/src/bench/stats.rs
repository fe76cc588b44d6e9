//! Order statistics, which one disturbed run cannot move.

/// Interpolates between neighbours, and returns NaN if there are no values.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let rank = sorted.len().saturating_sub(1) as f64 * fraction;
    let at = |rank: f64| sorted.get(rank as usize).copied().unwrap_or(f64::NAN);
    at(rank.floor()) + (at(rank.ceil()) - at(rank.floor())) * rank.fract()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The median, with the quartiles.
pub fn spread(values: &[f64]) -> String {
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|at| quantile(values.iter().copied(), at));
    let decimals = usize::from(middle.abs() < 100.0);
    match middle.is_nan() {
        true => "-".into(),
        false => format!("{middle:.decimals$} ({low:.decimals$} to {high:.decimals$})"),
    }
}

/// Noise can make a small cost come out negative, and a ratio of that means nothing.
pub fn ratio(ours: f64, theirs: f64) -> String {
    if ours > 0.0 && theirs > 0.0 { format!("{:.2}", ours / theirs) } else { "-".into() }
}

/// Measures each of `count` things `runs` times. The order rotates, so that none always follows the same.
pub fn in_turns(count: usize, runs: u32) -> impl Iterator<Item = usize> {
    (0..runs as usize).flat_map(move |run| (0..count).map(move |place| (run + place) % count))
}

#[test]
fn quantiles_interpolate() {
    assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
    assert_eq!(median([4.0, 1.0, 2.0, 100.0]), 3.0);
    assert_eq!(quantile([1.0, 2.0, 3.0, 4.0], 0.25), 1.75);
    assert!(median([]).is_nan());
}
