//! Test outcomes: read from a guest's output, and shown as a matrix.

use std::collections::{BTreeMap, BTreeSet};

use super::qemu::MARK;
use crate::table;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    Skipped(String),
    /// The test was chosen to run, and the guest never said how it ended.
    Unfinished,
}

/// The key is the name of the test.
pub type Outcomes = BTreeMap<String, Outcome>;

pub fn parse(output: &str) -> Outcomes {
    let mut outcomes = Outcomes::new();
    let mut running = None;
    for mut line in output.lines() {
        if let Some(name) = line.strip_prefix(MARK).and_then(|note| note.strip_prefix("here ")) {
            outcomes.insert(name.into(), Outcome::Unfinished);
        }
        let start = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... "));
        if let Some((name, rest)) = start.filter(|(name, _)| outcomes.contains_key(name.trim())) {
            (running, line) = (Some(name.trim()), rest);
        }
        // What a test prints comes between its name and its verdict.
        if let Some(outcome) = verdict(line.trim())
            && let Some(name) = running.take()
        {
            outcomes.insert(name.into(), outcome);
        }
    }
    outcomes
}

fn verdict(text: &str) -> Option<Outcome> {
    match text {
        "ok" => Some(Outcome::Passed),
        "FAILED" => Some(Outcome::Failed),
        _ => {
            let reason = text.strip_prefix("ignored")?.trim_start_matches([',', ' ']);
            let bare = reason.strip_prefix('(').and_then(|reason| reason.strip_suffix(')'));
            Some(Outcome::Skipped(bare.unwrap_or(reason).into()))
        }
    }
}

pub fn any_ran(outcomes: &Outcomes) -> bool {
    outcomes.values().any(|outcome| matches!(outcome, Outcome::Passed | Outcome::Failed))
}

/// Returns a line for each test that did not pass or skip, with the beginning of what it printed.
pub fn failures(outcomes: &Outcomes, output: &str) -> Vec<String> {
    let describe = |(name, outcome): (&String, &Outcome)| {
        let said = output.split_once(&format!("test {name} ")).map_or("", |(_, rest)| rest);
        let said = said.lines().skip(1).take_while(|line| !line.starts_with("test "));
        let said: String = Vec::from_iter(said).join(" ").chars().take(600).collect();
        format!("{name} {} {said}", label(outcome))
    };
    let failed = outcomes.iter().filter(|it| matches!(it.1, Outcome::Failed | Outcome::Unfinished));
    failed.map(describe).collect()
}

fn label(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "passed",
        Outcome::Failed => "FAILED",
        Outcome::Skipped(_) => "skipped",
        Outcome::Unfinished => "UNFINISHED",
    }
}

/// Renders the tests by guest, the totals, and the reason for each skip.
pub fn matrix(guests: &[(String, Outcomes)]) -> String {
    let row = |title: &str, cell: &dyn Fn(&Outcomes) -> String| -> Vec<String> {
        [title.into()].into_iter().chain(guests.iter().map(|(_, tests)| cell(tests))).collect()
    };
    let titles = guests.iter().map(|(guest, _)| guest.clone());
    let mut rows = vec![[String::new()].into_iter().chain(titles).collect()];
    let names: BTreeSet<_> = guests.iter().flat_map(|(_, tests)| tests.keys()).collect();
    rows.extend(
        names.iter().map(|&name| row(name, &|tests| tests.get(name).map_or("-", label).into())),
    );
    rows.push(Vec::new());
    for total in ["passed", "skipped", "FAILED", "UNFINISHED"] {
        let count = |tests: &Outcomes| tests.values().filter(|&test| label(test) == total).count();
        rows.push(row(&total.to_lowercase(), &|tests| count(tests).to_string()));
    }

    let mut text = table::render(&rows);
    for (guest, tests) in guests {
        for (name, outcome) in tests {
            if let Outcome::Skipped(reason) = outcome {
                text += &format!("\n{guest} skipped {name}: {reason}");
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\
xtask: here a::quiet
xtask: here a::noisy
xtask: here a::skipped
xtask: here a::wrong
xtask: here a::hangs
xtask: here a::never_starts
test a::quiet   ... ok
test a::noisy   ... a line of its own
ok
test a::skipped ... ignored (no PMU (none at all))
test a::wrong   ... FAILED
test a::hangs   ... ";

    #[test]
    fn every_chosen_test_has_an_outcome() {
        let expected = [
            ("a::quiet", Outcome::Passed),
            ("a::noisy", Outcome::Passed),
            ("a::skipped", Outcome::Skipped("no PMU (none at all)".into())),
            ("a::wrong", Outcome::Failed),
            ("a::hangs", Outcome::Unfinished),
            ("a::never_starts", Outcome::Unfinished),
        ];
        assert_eq!(parse(OUTPUT), expected.map(|(name, outcome)| (name.into(), outcome)).into());
    }

    #[test]
    fn a_failure_is_told_with_its_message() {
        let output =
            "xtask: here a\ntest a ... \npanicked at a.rs:\n1 is not 2\nFAILED\ntest result:";
        assert_eq!(
            failures(&parse(output), output),
            ["a FAILED panicked at a.rs: 1 is not 2 FAILED"]
        );
    }

    #[test]
    fn a_skip_is_not_a_pass() {
        let outcomes = parse("xtask: here a\ntest a ... ignored, no PMU\n");
        assert!(!any_ran(&outcomes) && failures(&outcomes, "").is_empty());
        let text = matrix(&[("6.1".into(), outcomes)]);
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(
            words,
            "6.1 a skipped passed 0 skipped 1 failed 0 unfinished 0 6.1 skipped a: no PMU"
        );
    }
}
