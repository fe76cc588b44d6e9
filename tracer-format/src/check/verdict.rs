//! The result of checking a trace: the violations of each rule.

use std::collections::BTreeMap;

/// How many violations of each rule are spelled out.
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Whole,
    ThreadsTile,
    CpusExclusive,
    IdsExist,
    Durations,
}

/// The violations of one rule.
#[derive(Debug, Default)]
pub struct Broken {
    pub count: u64,
    pub examples: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub runs: u64,
    pub waits: u64,
    pub broken: BTreeMap<Rule, Broken>,
}

impl Verdict {
    pub(super) fn violate(&mut self, rule: Rule, describe: impl FnOnce() -> String) {
        let broken = self.broken.entry(rule).or_default();
        broken.count += 1;
        if broken.examples.len() < EXAMPLES {
            broken.examples.push(describe());
        }
    }
}
