//! Decides whether an answer names the cause, stops short of it, or misleads.

use anyhow::Result;

use super::answer::Answer;
use super::scenarios::{Expect, Judge};
use super::truth::GroundTruth;

const ALL_CLEAR: &str = "Nothing stands out";
const DOUBT: &str = "cannot tell";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Found,
    NothingBlamed,
    NotFound,
    Misled,
    /// A command failed, or printed nothing.
    Error,
    /// The programs' own logs say that no attempt went as planned.
    NotPlanted,
}

pub struct Verdict {
    pub outcome: Outcome,
    pub reason: String,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::NothingBlamed => "nothing blamed",
            Self::NotFound => "not found",
            Self::Misled => "misled",
            Self::Error => "error",
            Self::NotPlanted => "not planted",
        }
    }
}

impl Expect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::NotMisled => "not misled",
            Self::NothingBlamed => "nothing blamed",
        }
    }

    pub fn allows(self, outcome: Outcome) -> bool {
        match self {
            Self::Found => outcome == Outcome::Found,
            Self::NotMisled => matches!(outcome, Outcome::Found | Outcome::NotFound),
            Self::NothingBlamed => outcome == Outcome::NothingBlamed,
        }
    }
}

/// A confident answer misleads unless the judge lists it, since no list has every wrong answer.
pub fn judge(
    expect: Expect,
    judge: &Judge,
    facts: &GroundTruth,
    answer: &Answer,
) -> Result<Verdict> {
    let verdict = |outcome, reason: String| Ok(Verdict { outcome, reason });
    let Answer::Lines(text) = answer else { return verdict(Outcome::Error, "no answer".into()) };
    // A doubt further on does not take back what the first sentence claims.
    let doubt = text.lines().flat_map(|line| line.split(". ")).next().and_then(|it| it.find(DOUBT));
    // Where a sentence is wrapped does not matter.
    let text = text.replace('\n', " ");
    let find = |patterns: &[String]| -> Result<Vec<_>> {
        patterns.iter().map(|words| Ok(facts.pattern(words)?.find(&text))).collect()
    };
    let cause = find(&judge.cause)?;
    let decoy = find(&judge.decoys)?.into_iter().flatten().min_by_key(|found| found.start());
    let fair = find(&judge.fair)?.into_iter().flatten().next();
    let precedes_decoys = |start: usize| decoy.is_none_or(|decoy| start < decoy.start());

    if text.starts_with(ALL_CLEAR) {
        return verdict(Outcome::NotFound, "it names nothing".into());
    }
    if let Some(Some(culprit)) = cause.first()
        && cause.iter().all(Option::is_some)
        && precedes_decoys(culprit.start())
    {
        return verdict(Outcome::Found, format!("it names `{}`", culprit.as_str()));
    }
    // Doubt about a cause still says that there was one, which is wrong of a healthy run.
    if expect != Expect::NothingBlamed && doubt.is_some_and(precedes_decoys) {
        return verdict(Outcome::NotFound, format!("it {DOUBT}"));
    }
    match (decoy, fair) {
        (Some(it), _) => verdict(Outcome::Misled, format!("`{}` is innocent", it.as_str().trim())),
        (_, Some(it)) => {
            verdict(Outcome::NotFound, format!("it stops at `{:.60}`", it.as_str().trim()))
        }
        _ => verdict(Outcome::Misled, "it names something else".into()),
    }
}

/// `verdicts` has each command's outcome, and whether that command may find the cause.
pub fn of_row(expect: Expect, verdicts: &[(Outcome, bool)]) -> Outcome {
    let has = |outcome| verdicts.iter().any(|(it, _)| *it == outcome);
    if has(Outcome::Misled) {
        Outcome::Misled
    } else if has(Outcome::Error) {
        Outcome::Error
    } else if expect == Expect::NothingBlamed {
        Outcome::NothingBlamed
    } else if verdicts.contains(&(Outcome::Found, true)) {
        Outcome::Found
    } else {
        Outcome::NotFound
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn only_the_cause_is_found_and_any_other_confident_answer_misleads() {
        let words = |words: &[&str]| words.iter().map(|it| it.to_string()).collect();
        let lock = Judge {
            cause: words(&["<holder>", "a lock"]),
            decoys: words(&["indexer"]),
            fair: words(&["a lock"]),
            ..Judge::default()
        };
        for (text, outcome) in [
            ("It waited on a\nlock for postgres 57.", Found),
            ("It waited on a lock for postgres 57, and briefly for indexer.", Found),
            ("It waited for indexer, and briefly on a lock for postgres 57.", Misled),
            ("It waited on a lock for postgres 570.", NotFound),
            ("It waited on a lock for indexer.", Misled),
            ("It waited for postgres 57.", Misled),
            ("It was running.", Misled),
            ("The trace cannot tell whether it was indexer.", NotFound),
            ("It waited for indexer. The trace cannot tell why.", Misled),
            ("It was short of CPU.\nThe trace cannot tell who had it.", Misled),
            ("Nothing stands out. The longest wait was on a lock for postgres 57.", NotFound),
        ] {
            let verdict = judge(
                Expect::Found,
                &lock,
                &GroundTruth::parse("holder=57"),
                &Answer::Lines(text.into()),
            );
            assert_eq!(verdict.unwrap().outcome, outcome, "{text}");
        }
    }

    #[test]
    fn a_healthy_run_is_blamed_by_doubt_too() {
        let outcome = |text: &str| {
            let answer = Answer::Lines(text.into());
            judge(Expect::NothingBlamed, &Judge::default(), &GroundTruth::parse(""), &answer)
                .unwrap()
                .outcome
        };
        assert_eq!(outcome("Nothing stands out in these 5s."), NotFound);
        assert_eq!(outcome("web stalled for 1s. The trace cannot tell why."), Misled);
    }

    #[test]
    fn one_misleading_command_spoils_a_row() {
        assert_eq!(of_row(Expect::Found, &[(NotFound, true), (Found, true)]), Found);
        assert_eq!(of_row(Expect::Found, &[(NotFound, true), (Found, false)]), NotFound);
        assert_eq!(of_row(Expect::Found, &[(Found, true), (Misled, false)]), Misled);
        assert_eq!(of_row(Expect::NothingBlamed, &[(NotFound, true)]), NothingBlamed);
        assert_eq!(of_row(Expect::NothingBlamed, &[(NotFound, true), (Error, false)]), Error);
        for expect in [Expect::Found, Expect::NotMisled, Expect::NothingBlamed] {
            assert!(![Misled, Error, NotPlanted].into_iter().any(|it| expect.allows(it)));
        }
    }
}
