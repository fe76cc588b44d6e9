//! Runs one of tracer's readers, and takes from its output what a user reads first.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use regex_lite::Regex;
use serde_json::Value;

pub enum Answer {
    Lines(String),
    Error(String),
}

impl Answer {
    pub fn text(&self) -> &str {
        let (Self::Lines(text) | Self::Error(text)) = self;
        text
    }
}

/// `read` matches the part to judge, or its first group does, if the usual part is not wanted.
pub fn ask(tracer: &Path, dir: &Path, arguments: &[String], read: Option<&str>) -> Result<Answer> {
    let page = tempfile::tempdir()?;
    let page = page.path().join("page.html");
    let is_page = arguments.last().is_some_and(|last| last == "--html");
    let mut command = Command::new(tracer);
    command.args(arguments).args(is_page.then_some(&page)).current_dir(dir);
    let output = command.output().with_context(|| format!("cannot start {}", tracer.display()))?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());

    let reader = arguments.first().map_or("", String::as_str);
    // A gate answers with its status too.
    let gate = output.status.code().filter(|code| reader == "diff" && matches!(code, 0 | 1 | 3));
    if !(output.status.success() || gate.is_some() && !stdout.is_empty()) {
        return Ok(Answer::Error(format!("{}\n{}", stderr.trim_end(), output.status)));
    }
    let all = if is_page { visible_text(&fs::read_to_string(&page)?)? } else { stdout };
    let lines = match read {
        Some(read) => {
            let found = Regex::new(read)?.captures(&all);
            found.and_then(|it| it.iter().flatten().last()).map(|it| it.as_str().to_owned())
        }
        None => Some(first_lines(reader, arguments.iter().any(|it| it == "--by"), &all)),
    };
    Ok(match (lines.filter(|lines| !lines.trim().is_empty()), gate) {
        (None, _) => Answer::Error(format!("it printed nothing to judge:\n{all:.1000}{stderr}")),
        (Some(lines), None) => Answer::Lines(lines),
        (Some(lines), Some(code)) => Answer::Lines(format!("{lines}\nexit {code}")),
    })
}

/// Returns the percentage of the path that is unknown, in the answer of `explain` to these arguments.
pub fn unknown_share(tracer: &Path, dir: &Path, arguments: &[String]) -> Result<f64> {
    let mut command = Command::new(tracer);
    let output = command.args(arguments).args(["--format", "json"]).current_dir(dir).output()?;
    let answer: Value = serde_json::from_slice(&output.stdout).context("it printed no JSON")?;
    let segments = answer["segments"].as_array().context("its JSON has no segments")?;
    let dur = |it: &Value| it["dur"].as_f64().unwrap_or_default();
    let unknown: f64 = segments.iter().filter(|it| it["state"] == "unknown").map(dur).sum();
    Ok(100.0 * unknown.abs() / dur(&answer).max(1.0))
}

fn first_lines(reader: &str, is_view: bool, output: &str) -> String {
    let paragraph = output.lines().take_while(|line| !line.trim().is_empty());
    let lines: Vec<_> = match reader {
        "neighbors" => paragraph.filter(|line| !line.starts_with("VICTIM")).take(1).collect(),
        // The first two lines of `diff` only describe the traces.
        "diff" => paragraph.skip(2).collect(),
        // A view has its title and first row at the top. The summary has its worst finding below the
        // description of the trace.
        "report" if is_view => paragraph.take(2).collect(),
        "report" => output.split("\n\n").skip(1).take(1).flat_map(str::lines).take(1).collect(),
        _ => paragraph.collect(),
    };
    lines.join("\n")
}

/// Returns a line for each block of the page, without its scripts and drawings.
fn visible_text(html: &str) -> Result<String> {
    let hidden = r"(?s)<head.*?</head>|<script.*?</script>|<style.*?</style>|<svg.*?</svg>";
    let text = Regex::new(hidden)?.replace_all(html, "");
    let text = Regex::new(r"</(p|h\d|tr|li|pre|div)>")?.replace_all(&text, "\n");
    let text = Regex::new(r"</t[dh]>")?.replace_all(&text, "  ");
    let text = Regex::new(r"<[^>]*>")?.replace_all(&text, "");
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    Ok(entities.iter().fold(lines.join("\n"), |text, (from, to)| text.replace(from, to)))
}

#[test]
fn only_the_first_lines_are_read() {
    assert_eq!(
        first_lines("report", false, "t: 5s\n\n* It hung.\n  $ tracer\n\nWHO\n"),
        "* It hung."
    );
    assert_eq!(first_lines("report", true, "LOCK\na\nb\n"), "LOCK\na");
    assert_eq!(
        first_lines("explain", false, "It took 2s.\nIt slept.\n\nTIME\n"),
        "It took 2s.\nIt slept."
    );
    assert_eq!(
        first_lines("neighbors", false, "VICTIM  RAN\nweb  1s\ndb  2s\n\nVICTIM\n"),
        "web  1s"
    );
    assert_eq!(
        first_lines("diff", false, "before  a\nafter  b\nCPU time rose\n\nIN ALL\n"),
        "CPU time rose"
    );
    let page =
        "<head><title>t</title></head><h2>Call</h2><svg><text>x</text></svg><p>a &lt; <b>b</b></p>";
    assert_eq!(visible_text(page).unwrap(), "Call\na < b");
}
