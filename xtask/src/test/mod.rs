//! `cargo xtask test`: every check that a change must pass.
//!
//! `steps` lists the checks and what each needs first. `schedule` runs each step in a process of its
//! own, as many at a time as are ready, and prints a step's output when it ends. The workspace is
//! built once, by `build`, and the other steps run the programs that it made.

mod build;
mod lints;
mod schedule;
mod steps;
mod suites;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::table;
use schedule::{Finished, Verdict};
use steps::STEPS;

#[derive(clap::Args)]
pub struct Options {
    /// Only these steps, and those that they need
    #[arg(value_parser = PossibleValuesParser::new(STEPS.iter().map(|step| step.name)))]
    steps: Vec<String>,
    /// Add the wide matrices: all guests and investigations, Spark, and the tests marked as wide
    #[arg(long)]
    full: bool,
    /// Do the work of this one step, in this process
    #[arg(long, hide = true)]
    only: Option<String>,
}

/// The other steps go on after a failure, so that one run shows all that is wrong.
pub fn run(options: &Options) -> Result<()> {
    if let Some(name) = &options.only {
        let step = STEPS.iter().find(|step| step.name == name).context("there is no such step")?;
        return (step.work)(options.full);
    }
    let start = Instant::now();
    let finished = schedule::run(&steps::choose(&options.steps), options.full)?;
    print!("\n==> summary\n{}", summary(&finished));
    if !options.full {
        println!("Left to `cargo xtask test --full`: {}.", steps::LEFT_TO_FULL);
    }
    let seconds = start.elapsed().as_secs();
    println!("It took {} min {} s.", seconds / 60, seconds % 60);

    let failed = finished.iter().filter(|step| step.verdict != Verdict::Passed);
    let failed = Vec::from_iter(failed.map(|step| step.name));
    ensure!(failed.is_empty(), "these steps did not pass: {}", failed.join(", "));
    println!("All checks passed.");
    Ok(())
}

fn summary(finished: &[Finished]) -> String {
    let mut rows = vec![["STEP", "", "START", "WALL", "CPU"].map(String::from).to_vec()];
    for step in finished {
        let times = [step.start, step.wall, step.cpu].map(|time| format!("{} s", time.as_secs()));
        rows.push([[step.name, step.verdict.name()].map(String::from).as_slice(), &times].concat());
    }
    let mut text = table::render(&rows) + "\n";
    for step in finished {
        text.extend(remarks(&step.output).map(|remark| format!("{}: {remark}\n", step.name)));
    }
    text
}

/// The tests that did not simply pass, from the output of libtest or of the kernel tests' harness.
fn remarks(output: &str) -> impl Iterator<Item = String> {
    output.lines().filter_map(|line| {
        if line.starts_with("retried ") {
            return Some(line.into());
        }
        let (name, verdict) = line.strip_prefix("test ")?.split_once(" ... ")?;
        let name = name.trim_start_matches("[alone]").trim();
        if verdict == "FAILED" {
            return Some(format!("FAILED {name}"));
        }
        let reason = verdict.strip_prefix("ignored")?.trim_start_matches([',', ' ', '(']);
        Some(format!("skipped {name} ({})", reason.trim_end_matches(')')))
    })
}

#[test]
fn the_summary_names_each_skip_failure_and_retry() {
    let output = "\
test a::passes ... ok
test a::wide ... ignored, wide: cargo xtask test --full
test         b::guest ... ignored (it needs a guest)
test [alone] b::wrong ... FAILED
test result: FAILED. 1 passed; 1 failed; 2 ignored
retried b::wrong: the kernel hid a task from the recorder";
    let expected = [
        "skipped a::wide (wide: cargo xtask test --full)",
        "skipped b::guest (it needs a guest)",
        "FAILED b::wrong",
        "retried b::wrong: the kernel hid a task from the recorder",
    ];
    assert_eq!(Vec::from_iter(remarks(output)), expected);
}
