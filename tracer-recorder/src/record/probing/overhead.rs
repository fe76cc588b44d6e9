//! Warns of probes that slow the traced programs down, or that hit processes outside the scope.

use std::sync::Arc;

use tracer_format::schema::Name;
use tracer_symbols::probes::{self, Kind};

use super::plan::Planned;
use crate::kernel::{HitCounters, HitTotals, TrapCost, Uprobes, clock};
use crate::record::notice::{ExpensiveProbe, Notice};

/// Probes are reported once they together take this share of one CPU.
const EXPENSIVE_SHARE: f64 = 0.05;
/// With fewer hits than this, in all or in a second, the cost of a hit is not even measured.
const MIN_HITS: u64 = 1000;
const MAX_REPORTED: usize = 5;
/// On a kernel that removes each site separately, this many sites make the end noticeably slow.
const MANY_SITES: usize = 100;

pub struct ProbeOverhead {
    meter: Arc<HitCounters>,
    ranking: Ranking,
    previous: (u64, Vec<HitTotals>),
    uretprobe: bool,
    /// Why breakpoints also go into processes outside the scope. The warning that says so takes it.
    why_file_wide: Option<String>,
}

impl ProbeOverhead {
    /// Also returns a notice for the start, if detaching will be slow.
    pub fn new(uprobes: &Uprobes, planned: &Planned) -> (Self, Option<Notice>) {
        let meter = uprobes.meter.clone();
        let sites = planned.sites;
        let mut overhead = Self {
            previous: (clock::now(), meter.totals()),
            meter,
            ranking: Ranking { functions: Vec::new(), reported: 0 },
            uretprobe: planned.probing.uretprobe,
            why_file_wide: uprobes.why_file_wide().map(Into::into),
        };
        (0..).zip(&planned.functions).for_each(|(id, function)| overhead.learn(id, function));
        let is_slow = uprobes.detach_slowly() && sites > MANY_SITES;
        (overhead, is_slow.then_some(Notice::SlowToDetach { sites }))
    }

    pub fn learn(&mut self, id: u16, function: &probes::Function) {
        let functions = &mut self.ranking.functions;
        let index = usize::from(id);
        functions.resize_with(functions.len().max(index + 1), Default::default);
        let has_return_probes =
            matches!(function.kind, Kind::Native | Kind::Go { .. }) && !self.uretprobe;
        functions[index] =
            Function { name: function.name.clone(), has_return_probes, reported: false };
    }

    /// Returns the notices that the hits since the last call give rise to.
    pub fn check(&mut self) -> Vec<Notice> {
        let (then, before) =
            std::mem::replace(&mut self.previous, (clock::now(), self.meter.totals()));
        let growth = self.previous.1.iter().zip(before).map(|(now, before)| HitTotals {
            entries: now.entries - before.entries,
            inside: now.inside - before.inside,
            outside: now.outside - before.outside,
            ..HitTotals::default()
        });
        let growth: Vec<_> = growth.collect();
        let expensive =
            self.ranking.find_expensive(&growth, self.previous.0 - then, || self.meter.cost());
        let mut notices = Vec::from_iter(expensive.into_iter().map(Notice::ExpensiveProbe));
        let reached = self.why_file_wide.take_if(|_| growth.iter().any(|total| total.outside > 0));
        notices.extend(reached.map(|why| Notice::Bystander { why, uretprobe: self.uretprobe }));
        notices
    }
}

#[derive(Default)]
struct Function {
    name: Name,
    /// The function's exits are return instructions, which cost more to probe than its entry.
    has_return_probes: bool,
    reported: bool,
}

/// Ranks the probed functions by cost, and remembers which have been reported.
struct Ranking {
    functions: Vec<Function>,
    reported: usize,
}

impl Ranking {
    /// Returns the functions that are expensive, given `hits` in so many `nanos`, and have not been
    /// reported yet.
    fn find_expensive(
        &mut self,
        hits: &[HitTotals],
        nanos: u64,
        cost: impl Fn() -> Option<TrapCost>,
    ) -> Vec<ExpensiveProbe> {
        let all: u64 = hits.iter().map(|hits| hits.inside + hits.outside).sum();
        let seconds = nanos.max(1) as f64 / 1e9;
        let should_measure =
            all as f64 >= MIN_HITS as f64 * seconds.max(1.0) && self.reported < MAX_REPORTED;
        let Some(cost) = should_measure.then(cost).flatten() else { return Vec::new() };
        let share = |(hits, function): (&HitTotals, &Function)| {
            let exits = (hits.inside + hits.outside).saturating_sub(hits.entries);
            let exit = if function.has_return_probes { cost.exit } else { cost.entry };
            (hits.entries as f64 * cost.entry + exits as f64 * exit) / 1e9 / seconds
        };
        let mut shares: Vec<_> = hits.iter().zip(&self.functions).map(share).enumerate().collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        let share_of_all = shares.iter().map(|(_, share)| share).sum();
        let mut expensive = Vec::new();
        for (index, share) in shares {
            // Many cheap probes can add up. The most expensive is then reported for all of them.
            let weight = if self.reported == 0 { share_of_all } else { share };
            if weight < EXPENSIVE_SHARE || self.reported == MAX_REPORTED {
                break;
            }
            let function = &mut self.functions[index];
            let hits = &hits[index];
            if !std::mem::replace(&mut function.reported, true) {
                self.reported += 1;
                expensive.push(ExpensiveProbe {
                    function: function.name.clone(),
                    calls_per_second: hits.entries as f64 / seconds,
                    share,
                    share_of_all,
                    outside: hits.outside as f64 / (hits.inside + hits.outside).max(1) as f64,
                });
            }
        }
        expensive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn ranking(functions: usize) -> Ranking {
        let function =
            |n| Function { name: format!("f{n}").into(), has_return_probes: true, reported: false };
        Ranking { functions: (0..functions).map(function).collect(), reported: 0 }
    }

    fn calls(entries: u64) -> HitTotals {
        HitTotals { entries, inside: 2 * entries, ..HitTotals::default() }
    }

    fn cost() -> Option<TrapCost> {
        Some(TrapCost { entry: 2000.0, exit: 8000.0 })
    }

    #[test]
    fn an_expensive_probe_is_reported_once_and_a_cheap_one_never() {
        let (mut ranking, hits) = (ranking(2), [calls(100), calls(50_000)]);
        let expensive = ranking.find_expensive(&hits, 2 * SECOND, cost);
        assert_eq!(expensive.len(), 1);
        assert_eq!((&*expensive[0].function, expensive[0].calls_per_second), ("f1", 25_000.0));
        assert_eq!(expensive[0].share, 0.25);
        assert_eq!(ranking.find_expensive(&hits, 2 * SECOND, cost), []);
    }

    #[test]
    fn many_cheap_probes_are_reported_by_the_most_expensive() {
        let mut hits = vec![calls(100); 100];
        hits[7] = calls(200);
        let expensive = ranking(100).find_expensive(&hits, SECOND, cost);
        assert_eq!(
            expensive.iter().map(|expensive| &*expensive.function).collect::<Vec<_>>(),
            ["f7"]
        );
        assert!(expensive[0].share < EXPENSIVE_SHARE && expensive[0].share_of_all > 0.1);
    }

    #[test]
    fn few_hits_are_not_worth_measuring() {
        assert_eq!(
            ranking(1).find_expensive(&[calls(100)], SECOND / 1000, || panic!("measured")),
            []
        );
    }
}
