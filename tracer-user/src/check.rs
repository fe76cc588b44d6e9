//! `tracer check` verifies a trace's files and invariants, and prints a line for each rule.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::{output, units, warnings};
use tracer_format::check::{self, Rule};
use tracer_format::store::Trace;
use tracer_format::text::escape_controls;

const RULES: [(Rule, &str); 5] = [
    (Rule::Whole, "no file or part is damaged, missing or out of place"),
    (Rule::ThreadsTile, "invariant 1: each thread's runs and waits tile its recorded life"),
    (Rule::CpusExclusive, "invariant 2: runs on one CPU never overlap"),
    (Rule::IdsExist, "invariant 3: every id that a row uses exists, once"),
    (Rule::Durations, "no duration is negative or less than its parts"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The trace [default: the newest in the current directory]
    trace: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let trace = Trace::open(args.trace.as_deref())?;
    let mut passed = check(&trace)?;
    for other in trace.others()? {
        // An incident or an earlier boot that cannot be read must not keep the rest from being
        // checked.
        passed &= other.and_then(|other| check(&other)).inspect_err(output::fail).unwrap_or(false);
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks one trace and prints the result. Returns whether it passed.
fn check(trace: &Trace) -> Result<bool> {
    let verdict = check::check(trace)?;
    output::print(|out| {
        let runs = units::count(verdict.runs);
        let waits = units::count(verdict.waits);
        writeln!(
            out,
            "{}: {runs} runs, {waits} waits",
            escape_controls(&trace.path().to_string_lossy())
        )?;
        for (rule, statement) in RULES {
            let Some(broken) = verdict.broken.get(&rule) else {
                writeln!(out, "ok      {statement}")?;
                continue;
            };
            writeln!(out, "FAILED  {statement}")?;
            for example in &broken.examples {
                writeln!(out, "          {}", escape_controls(example))?;
            }
            if let more @ 1.. = broken.count - broken.examples.len() as u64 {
                writeln!(out, "          and {} more", units::count(more))?;
            }
        }
        Ok(())
    })?;
    warnings::besides_damage(trace, &[]).iter().for_each(|warning| output::warn(warning));
    Ok(verdict.broken.is_empty())
}
