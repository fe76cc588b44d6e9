//! Warns of probes that slow the traced programs down, or that hit processes outside the scope.

use std::sync::Arc;

use super::Planned;
use crate::kernel::{HitCounters, HitTotals, TrapCost, Uprobes, clock};
use crate::record::Notice;
use tracer_format::schema::Name;
use tracer_symbols::probes::{self, Kind};

/// Probes are reported once they together take this share of one CPU.
const HEAVY: f64 = 0.05;
/// With fewer hits than this, in all or in a second, the cost of a hit is not even measured.
const FEW_HITS: u64 = 1000;
const MOST_NAMED: usize = 5;
/// On a kernel that removes each site separately, this many sites make the end noticeably slow.
const MANY_SITES: usize = 100;

/// A probed function whose hits slow its callers noticeably.
#[derive(Debug, PartialEq)]
pub struct ExpensiveProbe {
    pub function: Name,
    pub calls_per_second: f64,
    /// The share of one CPU that this function's probes take.
    pub share: f64,
    /// The share of one CPU that all probes take together.
    pub share_of_all: f64,
    /// The fraction of the function's hits that were in processes outside the scope.
    pub outside: f64,
}

pub struct Burden {
    meter: Arc<HitCounters>,
    scale: Scale,
    looked: (u64, Vec<HitTotals>),
    uretprobe: bool,
    /// Why breakpoints also go into processes outside the scope. The warning that says so takes it.
    why_file_wide: Option<String>,
}

impl Burden {
    /// Also returns a notice for the start, if detaching will be slow.
    pub fn new(uprobes: &Uprobes, planned: &Planned) -> (Self, Option<Notice>) {
        let (meter, sites) = (uprobes.meter.clone(), planned.sites);
        let mut burden = Self {
            looked: (clock::now(), meter.totals()),
            meter,
            scale: Scale { functions: Vec::new(), named: 0 },
            uretprobe: planned.probing.uretprobe,
            why_file_wide: uprobes.why_file_wide().map(Into::into),
        };
        (0..).zip(&planned.functions).for_each(|(number, function)| burden.learn(number, function));
        let is_slow = uprobes.detach_slowly() && sites > MANY_SITES;
        (burden, is_slow.then_some(Notice::SlowToDetach { sites }))
    }

    pub fn learn(&mut self, number: u16, function: &probes::Function) {
        let (functions, index) = (&mut self.scale.functions, usize::from(number));
        functions.resize_with(functions.len().max(index + 1), Default::default);
        let steps = matches!(function.kind, Kind::Native | Kind::Go { .. }) && !self.uretprobe;
        functions[index] = Function { name: function.name.clone(), steps, named: false };
    }

    /// Returns the notices that the hits since the last call give rise to.
    pub fn look(&mut self) -> Vec<Notice> {
        let (then, before) =
            std::mem::replace(&mut self.looked, (clock::now(), self.meter.totals()));
        let growth = self.looked.1.iter().zip(before).map(|(now, before)| HitTotals {
            entries: now.entries - before.entries,
            inside: now.inside - before.inside,
            outside: now.outside - before.outside,
            ..HitTotals::default()
        });
        let growth: Vec<_> = growth.collect();
        let heavy = self.scale.weigh(&growth, self.looked.0 - then, || self.meter.cost());
        let mut notices = Vec::from_iter(heavy.into_iter().map(Notice::ExpensiveProbe));
        let reached = self.why_file_wide.take_if(|_| growth.iter().any(|total| total.outside > 0));
        notices.extend(reached.map(|why| Notice::Bystander { why, uretprobe: self.uretprobe }));
        notices
    }
}

#[derive(Default)]
struct Function {
    name: Name,
    /// The function's exits are return instructions, which cost more to probe than its entry.
    steps: bool,
    named: bool,
}

/// Ranks the probed functions by cost, and remembers which have been reported.
struct Scale {
    functions: Vec<Function>,
    named: usize,
}

impl Scale {
    /// Returns the functions that are expensive, given `hits` in so many `nanos`, and have not been
    /// reported yet.
    fn weigh(
        &mut self,
        hits: &[HitTotals],
        nanos: u64,
        cost: impl Fn() -> Option<TrapCost>,
    ) -> Vec<ExpensiveProbe> {
        let all: u64 = hits.iter().map(|hits| hits.inside + hits.outside).sum();
        let seconds = nanos.max(1) as f64 / 1e9;
        let worth_it = all as f64 >= FEW_HITS as f64 * seconds.max(1.0) && self.named < MOST_NAMED;
        let Some(cost) = worth_it.then(cost).flatten() else { return Vec::new() };
        let share = |(hits, function): (&HitTotals, &Function)| {
            let exits = (hits.inside + hits.outside).saturating_sub(hits.entries);
            let exit = if function.steps { cost.exit } else { cost.entry };
            (hits.entries as f64 * cost.entry + exits as f64 * exit) / 1e9 / seconds
        };
        let mut shares: Vec<_> = hits.iter().zip(&self.functions).map(share).enumerate().collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        let share_of_all = shares.iter().map(|(_, share)| share).sum();
        let mut heavy = Vec::new();
        for (index, share) in shares {
            // Many cheap probes can add up. The most expensive is then reported for all of them.
            let weight = if self.named == 0 { share_of_all } else { share };
            if weight < HEAVY || self.named == MOST_NAMED {
                break;
            }
            let (function, hits) = (&mut self.functions[index], &hits[index]);
            if !std::mem::replace(&mut function.named, true) {
                self.named += 1;
                heavy.push(ExpensiveProbe {
                    function: function.name.clone(),
                    calls_per_second: hits.entries as f64 / seconds,
                    share,
                    share_of_all,
                    outside: hits.outside as f64 / (hits.inside + hits.outside).max(1) as f64,
                });
            }
        }
        heavy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn scale(functions: usize) -> Scale {
        let function = |n| Function { name: format!("f{n}").into(), steps: true, named: false };
        Scale { functions: (0..functions).map(function).collect(), named: 0 }
    }

    fn calls(entries: u64) -> HitTotals {
        HitTotals { entries, inside: 2 * entries, ..HitTotals::default() }
    }

    fn cost() -> Option<TrapCost> {
        Some(TrapCost { entry: 2000.0, exit: 8000.0 })
    }

    #[test]
    fn a_heavy_probe_is_named_once_and_a_light_one_never() {
        let (mut scale, hits) = (scale(2), [calls(100), calls(50_000)]);
        let heavy = scale.weigh(&hits, 2 * SECOND, cost);
        assert_eq!(heavy.len(), 1);
        assert_eq!((&*heavy[0].function, heavy[0].calls_per_second), ("f1", 25_000.0));
        assert_eq!(heavy[0].share, 0.25);
        assert_eq!(scale.weigh(&hits, 2 * SECOND, cost), []);
    }

    #[test]
    fn many_light_probes_are_named_by_the_dearest() {
        let mut hits = vec![calls(100); 100];
        hits[7] = calls(200);
        let heavy = scale(100).weigh(&hits, SECOND, cost);
        assert_eq!(heavy.iter().map(|heavy| &*heavy.function).collect::<Vec<_>>(), ["f7"]);
        assert!(heavy[0].share < HEAVY && heavy[0].share_of_all > 0.1);
    }

    #[test]
    fn few_hits_are_not_worth_measuring() {
        assert_eq!(scale(1).weigh(&[calls(100)], SECOND / 1000, || panic!("measured")), []);
    }
}
