//! Finds the function in Python, Java or JavaScript that stands for a line.
//!
//! Such programs spread their work over many small functions, so a function's callees count for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::line::sum_by_key;
use crate::add;
use tracer_format::schema::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeCode {
    /// The innermost function that is in at least half of the line.
    pub function: Name,
    /// Its caller, if that pair is in at least half too.
    pub caller: Option<Name>,
}

impl RuntimeCode {
    /// `places` has the functions of each place, innermost first, with its part of the `total`.
    pub(super) fn of<'a>(
        places: impl Iterator<Item = (&'a [Name], i64)> + Clone,
        total: f64,
    ) -> Option<Self> {
        let is_most = |weight: i64| weight > 0 && weight as f64 >= total / 2.0;
        // By function: its weight, and its depths summed by weight.
        let mut sums = BTreeMap::<&Name, (i64, i64)>::new();
        for (functions, weight) in places.clone() {
            for (depth, function) in functions.iter().enumerate() {
                if !functions[..depth].contains(function) {
                    let (sum, depths) = sums.entry(function).or_default();
                    add(sum, weight);
                    add(depths, weight.saturating_mul(depth as i64));
                }
            }
        }
        let rank =
            |&(weight, depths): &(i64, i64)| (depths as f64 / weight as f64, Reverse(weight));
        let most = sums.iter().filter(|(_, sums)| is_most(sums.0));
        let (&function, _) = most.min_by(|a, b| {
            let (a, b) = (rank(a.1), rank(b.1));
            a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
        })?;
        let callers = sum_by_key(places.filter_map(|(functions, weight)| {
            let mut outwards = functions.iter().skip_while(|it| *it != function);
            Some((outwards.find(|it| *it != function)?, weight))
        }));
        let caller = callers.first().filter(|it| is_most(it.1)).map(|it| it.0.clone());
        Some(Self { function: function.clone(), caller })
    }
}
