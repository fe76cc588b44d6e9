//! Order statistics, which one disturbed run cannot move.

/// Interpolates between neighbours. NaN if there are no values.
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

#[test]
fn quantiles_interpolate() {
    assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
    assert_eq!(median([4.0, 1.0, 2.0, 100.0]), 3.0);
    assert_eq!(quantile([1.0, 2.0, 3.0, 4.0], 0.25), 1.75);
    assert!(median([]).is_nan());
}
