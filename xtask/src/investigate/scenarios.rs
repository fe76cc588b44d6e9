//! The scenarios in `xtask/investigations`, and the rows and judges that each `rows.toml` gives.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::paths;

const MAX_COMMANDS: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    /// The scenario runs in containers, whose cgroups and state the recorder finds from the host's namespaces.
    #[serde(default)]
    pub docker: bool,
    /// These are added to every judge's.
    #[serde(default)]
    decoys: Vec<String>,
    /// These are added to those of every judge of a planted cause.
    #[serde(default)]
    fair: Vec<String>,
    #[serde(rename = "row")]
    pub rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub name: String,
    pub planted: String,
    pub expect: Expect,
    #[serde(default)]
    pub quick: bool,
    #[serde(rename = "judge")]
    judges: Vec<Judge>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Expect {
    #[serde(rename = "found")]
    Found,
    #[serde(rename = "not misled")]
    NotMisled,
    #[serde(rename = "nothing blamed")]
    NothingBlamed,
}

/// A judge's patterns are regular expressions, in which `<KEY>` stands for a fact of the run.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    /// The commands that may find the cause.
    pub ask: Vec<String>,
    /// Other commands that a user would try, which only must not mislead.
    pub also: Vec<String>,
    /// The part of the output to judge, where the command's usual first lines are not it.
    pub read: Option<String>,
    /// Together these name the cause, and the first is the culprit.
    pub cause: Vec<String>,
    /// Each of these is innocent.
    pub decoys: Vec<String>,
    /// Each of these is true, and stops short of a cause.
    pub fair: Vec<String>,
    /// `explain` has not found the cause if more than this percentage of its path is unknown.
    pub max_unknown: Option<f64>,
}

impl Scenario {
    pub fn dir(&self) -> PathBuf {
        root().join(&self.name)
    }
}

impl Row {
    /// Returns each command with its judge, and whether it may find the cause.
    pub fn commands(&self) -> impl Iterator<Item = (&Judge, &str, bool)> {
        self.judges.iter().flat_map(|judge| {
            let asked = judge.ask.iter().map(move |line| (judge, line.as_str(), true));
            asked.chain(judge.also.iter().map(move |line| (judge, line.as_str(), false)))
        })
    }

    /// Returns where the trace of a run is kept. Runs count from 1.
    pub fn dir(&self, traces: &Path, run: u32) -> PathBuf {
        traces.join(if run == 1 { self.name.clone() } else { format!("{}.{run}", self.name) })
    }

    fn validate(&self) -> Result<()> {
        let asked = self.commands().filter(|(.., may_find)| *may_find).count();
        ensure!((1..=MAX_COMMANDS).contains(&asked), "it must ask one or two commands");
        let is_precooked = |word| matches!(word, "query" | "--tid" | "--call");
        for (judge, line, may_find) in self.commands() {
            ensure!(!line.split(' ').any(is_precooked), "`{line}` needs an id or SQL");
            if self.expect == Expect::NothingBlamed {
                ensure!(judge.cause.is_empty(), "a healthy run has no cause");
            } else {
                ensure!(!may_find || !judge.cause.is_empty(), "`{line}` has no cause to find");
            }
        }
        Ok(())
    }
}

fn root() -> PathBuf {
    paths::root().join("xtask/investigations")
}

pub fn load() -> Result<Vec<Scenario>> {
    let files = paths::files_below(&root())?.into_iter().filter(|it| it.ends_with("rows.toml"));
    files.map(|file| read(&file).with_context(|| format!("in {}", file.display()))).collect()
}

fn read(file: &Path) -> Result<Scenario> {
    let mut scenario: Scenario = toml::from_str(&fs::read_to_string(file)?)?;
    scenario.name =
        file.parent().and_then(Path::file_name).unwrap_or_default().display().to_string();
    for row in &mut scenario.rows {
        row.validate().with_context(|| format!("row {}", row.name))?;
        for judge in &mut row.judges {
            judge.decoys.extend(scenario.decoys.clone());
            if row.expect != Expect::NothingBlamed {
                judge.fair.extend(scenario.fair.clone());
            }
        }
    }
    Ok(scenario)
}

#[test]
fn every_scenario_has_a_healthy_run_and_plants_each_of_its_rows() {
    let scenarios = load().unwrap();
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        assert!(
            scenario.rows.iter().any(|row| row.expect == Expect::NothingBlamed),
            "{}",
            scenario.name
        );
        let script = fs::read_to_string(scenario.dir().join("record.sh")).unwrap();
        for row in &scenario.rows {
            assert!(
                script.contains(&format!("\n{}()", row.name.replace('-', "_"))),
                "{}",
                row.name
            );
        }
    }
}
