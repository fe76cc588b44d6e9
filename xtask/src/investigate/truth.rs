//! A run's file `TRUTH`: the facts that its scenario noted, as `KEY=VALUE`, and comments for people.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use regex_lite::Regex;

use super::scenarios::Row;

pub struct GroundTruth(BTreeMap<String, String>);

impl GroundTruth {
    pub fn parse(text: &str) -> Self {
        let pairs =
            text.lines().filter(|it| !it.starts_with('#')).filter_map(|it| it.split_once('='));
        Self(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// A fact with spaces in it stays one argument.
    pub fn arguments(&self, line: &str) -> Result<Vec<String>> {
        line.split_whitespace().map(|word| self.fill(word, str::to_owned)).collect()
    }

    /// A fact is matched as a whole word, so that pid 123 is not found in 1234.
    pub fn pattern(&self, words: &str) -> Result<Regex> {
        let pattern = self.fill(words, |fact| format!(r"\b{}\b", regex_lite::escape(fact)))?;
        Regex::new(&pattern).with_context(|| format!("`{words}` is not a regular expression"))
    }

    fn fill(&self, text: &str, write: fn(&str) -> String) -> Result<String> {
        let mut filled = text.to_owned();
        for found in Regex::new(r"<(\w+)>")?.captures_iter(text) {
            let fact = self.get(&found[1]).filter(|fact| !fact.is_empty());
            let fact = fact.with_context(|| format!("TRUTH does not give {}", &found[0]))?;
            filled = filled.replace(&found[0], &write(fact));
        }
        Ok(filled)
    }
}

pub fn read(dir: &Path) -> Result<GroundTruth> {
    let file = dir.join("TRUTH");
    let text = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()));
    Ok(GroundTruth::parse(&text?))
}

/// Puts what was planted, and the commands to run, above the facts.
pub fn describe(row: &Row, dir: &Path) -> Result<()> {
    let file = dir.join("TRUTH");
    let noted = fs::read_to_string(&file)?;
    let facts = GroundTruth::parse(&noted);
    let mut text = format!("# Planted: {}\n", row.planted);
    // A spoiled run may lack the facts that its commands need.
    for arguments in row.commands().filter_map(|(_, line, _)| facts.arguments(line).ok()) {
        text += &format!("# $ tracer {}\n", quote(&arguments));
    }
    Ok(fs::write(file, text + &noted)?)
}

pub fn quote(arguments: &[String]) -> String {
    let quoted =
        |word: &String| if word.contains(' ') { format!("'{word}'") } else { word.clone() };
    arguments.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

#[test]
fn facts_fill_commands_and_patterns() {
    let facts = GroundTruth::parse("# a=b\ntime=30/Dec/2026:09:15:02 +0000\nholder=123\nempty=\n");
    let arguments = facts.arguments("explain --at <time>").unwrap();
    assert_eq!(arguments, ["explain", "--at", "30/Dec/2026:09:15:02 +0000"]);
    let holder = facts.pattern("postgres <holder>").unwrap();
    assert!(holder.is_match("for postgres 123, which") && !holder.is_match("for postgres 1234"));
    assert!(facts.pattern("<a>").is_err() && facts.pattern("<empty>").is_err());
}
