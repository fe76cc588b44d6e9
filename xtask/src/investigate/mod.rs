//! `cargo xtask investigate`: plants causes in real programs, and judges what tracer says first.
//!
//! `scenarios` reads what to plant, `record` runs a scenario's script, and `truth` reads the facts that the
//! script noted. `answer` then runs tracer's commands on the trace, and `judge` compares their first
//! lines with those facts. docs/contributing.md describes the method.

mod answer;
mod judge;
mod record;
mod scenarios;
mod truth;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::command::{self, cargo};
use crate::table;
use judge::{Outcome, Verdict};
use scenarios::{Row, Scenario};

#[derive(clap::Args)]
pub struct Options {
    /// Only the rows with one of these in their name
    names: Vec<String>,
    /// Only the rows that `cargo xtask test` runs
    #[arg(long)]
    quick: bool,
    /// Plant each cause this many times
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Keep each trace, with its ground truth, as DIR/ROW
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Judge what --keep left in DIR, and record nothing
    #[arg(long, value_name = "DIR", conflicts_with_all = ["keep", "runs"])]
    judge: Option<PathBuf>,
    /// Use this program instead of a debug build of the checkout
    #[arg(long, value_name = "PATH")]
    tracer: Option<PathBuf>,
    /// Print the lines that were judged for every row, and not only for those that fail
    #[arg(short, long)]
    verbose: bool,
}

/// This is the step of `cargo xtask test`.
pub fn run_for_test(tracer: PathBuf, full: bool) -> Result<()> {
    let (names, quick, tracer) = (Vec::new(), !full, Some(tracer));
    run(&Options { names, quick, runs: 1, keep: None, judge: None, tracer, verbose: false })
}

pub fn run(options: &Options) -> Result<()> {
    let scenarios = choose(options)?;
    let tracer = match &options.tracer {
        Some(path) => {
            fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))?
        }
        None => {
            let [tracer] = command::build(cargo().args(["build", "--bin=tracer"]), ["tracer"])?;
            tracer
        }
    };
    let scratch = tempfile::tempdir()?;
    let traces = options.judge.as_deref().or(options.keep.as_deref()).unwrap_or(scratch.path());
    let traces = std::path::absolute(traces)?;

    let mut summary = vec![["ROW", "PLANTED", "MUST BE", "IS", ""].map(String::from).to_vec()];
    let mut failures = Vec::new();
    for scenario in &scenarios {
        let runs_of = |row: &Row| match options.judge {
            Some(_) => {
                (1..).map(|run| row.dir(&traces, run)).take_while(|it| it.exists()).collect()
            }
            None => (1..=options.runs).map(|run| row.dir(&traces, run)).collect::<Vec<_>>(),
        };
        if options.judge.is_none() {
            println!("Recording {}", scenario.name);
            let dirs: Vec<_> = scenario.rows.iter().flat_map(runs_of).collect();
            if let Err(error) = record::scenario(scenario, &tracer, &dirs) {
                eprintln!("error: {error:#}");
                failures.push(scenario.name.as_str());
                continue;
            }
        }
        for row in &scenario.rows {
            let mut outcomes = Vec::new();
            for dir in runs_of(row) {
                if options.judge.is_none() {
                    truth::describe(row, &dir)?;
                }
                outcomes.push(judge_run(row, &tracer, &dir, options.verbose)?);
            }
            let passes = outcomes.iter().all(|outcome| row.expect.allows(*outcome));
            if !passes {
                failures.push(&row.name);
            }
            if !outcomes.is_empty() {
                let mark = if passes { "" } else { "FAILED" };
                let cells = [&row.name, &row.planted, row.expect.name(), &tally(&outcomes), mark];
                summary.push(cells.map(String::from).into());
            }
        }
    }
    if summary.len() > 1 {
        print!("\n{}", table::render_text(&summary));
    }
    ensure!(failures.is_empty(), "these investigations failed: {}", failures.join(", "));
    ensure!(summary.len() > 1, "{} has none of these rows; --keep writes them", traces.display());
    Ok(())
}

fn choose(options: &Options) -> Result<Vec<Scenario>> {
    let mut scenarios = scenarios::load()?;
    let all: Vec<_> =
        scenarios.iter().flat_map(|it| &it.rows).map(|row| row.name.as_str()).collect();
    for name in &options.names {
        let is_known = all.iter().any(|row| row.contains(name));
        ensure!(is_known, "no row has `{name}` in its name. The rows are {}", all.join(", "));
    }
    let is_named = |row: &Row| options.names.iter().any(|name| row.name.contains(name));
    for scenario in &mut scenarios {
        scenario.rows.retain(|row| options.names.is_empty() || is_named(row));
        scenario.rows.retain(|row| row.quick || !options.quick);
    }
    scenarios.retain(|scenario| !scenario.rows.is_empty());
    ensure!(!scenarios.is_empty(), "none of these rows is a quick one; leave out --quick");
    Ok(scenarios)
}

fn judge_run(row: &Row, tracer: &Path, dir: &Path, verbose: bool) -> Result<Outcome> {
    let facts = truth::read(dir)?;
    let name = dir.file_name().unwrap_or_default().display();
    if let Some(reason) = facts.get("spoiled") {
        println!("{name}: {}: {reason}", Outcome::NotPlanted.name());
        return Ok(Outcome::NotPlanted);
    }
    let mut verdicts = Vec::new();
    let mut shown = String::new();
    for (judge, line, may_find) in row.commands() {
        let arguments = facts.arguments(line)?;
        let answer = answer::ask(tracer, dir, &arguments, judge.read.as_deref())?;
        let Verdict { mut outcome, mut reason } = judge::judge(row.expect, judge, &facts, &answer)?;
        if let Some(most) = judge.max_unknown.filter(|_| outcome == Outcome::Found) {
            let share = answer::unknown_share(tracer, dir, &arguments)?;
            reason += &format!(", and {share:.1}% of the path is unknown");
            outcome = if share > most { Outcome::NotFound } else { outcome };
        }
        shown += &format!("  $ tracer {}\n", truth::quote(&arguments));
        shown.extend(answer.text().lines().map(|line| format!("    {line}\n")));
        shown += &format!("    => {}: {reason}\n", outcome.name());
        verdicts.push((outcome, may_find));
    }
    let outcome = judge::of_row(row.expect, &verdicts);
    println!("{name}: {}", outcome.name());
    if verbose || !row.expect.allows(outcome) {
        println!("{shown}");
    }
    Ok(outcome)
}

/// Returns `found`, or for several runs `found 9 of 10, misled 1 of 10`.
fn tally(outcomes: &[Outcome]) -> String {
    if let [only] = outcomes {
        return only.name().into();
    }
    let mut sorted = outcomes.to_vec();
    sorted.sort();
    let counts = sorted.chunk_by(PartialEq::eq);
    let counts = counts.map(|it| format!("{} {} of {}", it[0].name(), it.len(), outcomes.len()));
    counts.collect::<Vec<_>>().join(", ")
}
