//! Describes a process at some time by the title that it gave itself, or else by its command line.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Selection, Task, add};
use tracer_format::schema::{self, Exec, Name, Nanos, ProcessId};

/// A title counts as held if the process is known to have had it for this share of the time.
const MIN_HELD_SHARE: f64 = 0.9;
/// A process's titles beyond this number count only towards the prefix that all its titles share.
const MAX_TITLES: usize = 64;
const MAX_SHOWN_CHARS: usize = 80;

/// A title displays with a qualifier that says how well it is known, as in ``at times `postgres:
/// shop idle` ``. It serializes as its text alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Title {
    /// The process had this title for at least nine tenths of the time that was asked about.
    Held(Name),
    /// The process had this title for some of that time. Several titles are shown as the words that
    /// they all begin with, followed by `…`.
    AtTimes(Name),
    /// No title is known during that time, and the process had this one at another time.
    AtAnotherTime(Name),
    /// The process was started with this command line, and is not known to have set a title.
    Command(Name),
}

impl Title {
    pub fn text(&self) -> &str {
        let (Self::Held(text)
        | Self::AtTimes(text)
        | Self::AtAnotherTime(text)
        | Self::Command(text)) = self;
        text
    }

    /// Returns the name of the variant in JSON and CSV.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Held(_) => "held",
            Self::AtTimes(_) => "at_times",
            Self::AtAnotherTime(_) => "at_another_time",
            Self::Command(_) => "command",
        }
    }

    /// Returns the words that go before the text.
    pub fn qualifier(&self) -> &'static str {
        match self {
            Self::Held(_) | Self::Command(_) => "",
            Self::AtTimes(_) => "at times ",
            Self::AtAnotherTime(_) => "at another time ",
        }
    }

    /// Returns the text without the program's directory, and cut to fit a line.
    pub fn short_text(&self) -> String {
        let text = self.text();
        let program = text
            .split(' ')
            .next()
            .filter(|it| matches!(self, Self::Command(_)) && !it.starts_with('\''));
        let text = &text[program.and_then(|it| it.rfind('/')).map_or(0, |slash| slash + 1)..];
        match text.char_indices().nth(MAX_SHOWN_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.into(),
        }
    }
}

impl fmt::Display for Title {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}`{}`", self.qualifier(), self.short_text())
    }
}

/// Some titles of one process, each with the time for which the process had it.
#[derive(Default)]
struct TitleTimes {
    times: Vec<(Name, Nanos)>,
    /// The length in bytes of the prefix that all titles share, if there are several.
    common_prefix_len: Option<usize>,
}

impl TitleTimes {
    fn add(&mut self, title: &Name, dur: Nanos) {
        if let Some((_, sum)) = self.times.iter_mut().find(|(known, _)| known == title) {
            return add(sum, dur);
        }
        if let Some((first, _)) = self.times.first() {
            let same = first.bytes().zip(title.bytes()).take_while(|(a, b)| a == b).count();
            self.common_prefix_len = Some(same.min(self.common_prefix_len.unwrap_or(same)));
        }
        if self.times.len() < MAX_TITLES {
            self.times.push((title.clone(), dur));
        }
    }

    fn longest(&self) -> Option<&(Name, Nanos)> {
        self.times.iter().max_by_key(|(_, dur)| dur)
    }

    fn summary(&self) -> Option<Name> {
        let (first, _) = self.times.first()?;
        let start = self.common_prefix_len.map(|len| &first[..first.floor_char_boundary(len)]);
        match start.and_then(|start| start.rsplit_once(' ')) {
            Some((words, _)) => Some(format!("{words} …").into()),
            None => Some(self.longest()?.0.clone()),
        }
    }
}

/// What the trace shows about one process during the time that was asked about.
struct Evidence {
    /// The lifetime of the program that was running, from its exec to the next exec.
    program: Range<Nanos>,
    command: Option<Name>,
    /// The titles during that time, and the titles at other times of the same program.
    inside: TitleTimes,
    outside: TitleTimes,
}

/// Returns the title of each task's process during the given time. Each call reads two tables, so
/// callers should ask about all their tasks at once.
pub fn titles(
    selection: &Selection,
    asked: &[(&Task, Range<Nanos>)],
) -> Result<Vec<Option<Title>>> {
    let Selection { trace, tasks, .. } = selection;
    let (mut by_process, mut evidence) = (FxHashMap::<ProcessId, Vec<_>>::default(), Vec::new());
    for (index, (task, _)) in asked.iter().enumerate() {
        by_process.entry(task.process_id).or_default().push(index);
        let program = Nanos::MIN..Nanos::MAX;
        let command = task.command.clone();
        evidence.push(Evidence {
            program,
            command,
            inside: TitleTimes::default(),
            outside: TitleTimes::default(),
        });
    }
    let questions_about = |task_id| {
        let process = tasks.all()[tasks.position(task_id)?].process_id;
        anyhow::Ok(by_process.get(&process).into_iter().flatten().copied())
    };
    for exec in trace.rows::<Exec>(None) {
        let Exec { ts, task_id, argv, .. } = exec?;
        for index in questions_about(task_id)? {
            let Evidence { program, command, .. } = &mut evidence[index];
            if ts >= asked[index].1.end {
                program.end = program.end.min(ts);
            } else if ts >= program.start {
                (program.start, *command) = (ts, argv.as_ref().map(|argv| argv.join(" ").into()));
            }
        }
    }
    for row in selection.rows::<schema::Title>() {
        let schema::Title { ts, dur, task_id, title: Some(title) } = row? else { continue };
        for index in questions_about(task_id)? {
            let found = &mut evidence[index];
            let time = &asked[index].1;
            let inside = ts.saturating_add(dur).min(time.end).saturating_sub(ts.max(time.start));
            match found.program.contains(&ts) {
                true if inside > 0 || time.contains(&ts) => found.inside.add(&title, inside.max(0)),
                true => found.outside.add(&title, dur.max(0)),
                false => {}
            }
        }
    }
    let chosen = evidence.into_iter().zip(asked).map(|(found, (_, time))| {
        let enough = MIN_HELD_SHARE * time.end.saturating_sub(time.start) as f64;
        let held = found.inside.longest().filter(|&&(_, dur)| dur > 0 && dur as f64 >= enough);
        (held.map(|(title, _)| Title::Held(title.clone())))
            .or_else(|| found.inside.summary().map(Title::AtTimes))
            .or_else(|| found.outside.summary().map(Title::AtAnotherTime))
            .or(found.command.map(Title::Command))
    });
    Ok(chosen.collect())
}

/// Returns the titles of these tasks' processes over the whole window.
pub fn process_titles<'a>(
    selection: &Selection,
    tasks: impl Iterator<Item = &'a Task>,
) -> Result<FxHashMap<ProcessId, Title>> {
    let time = selection.window.start()..selection.window.end();
    let processes = FxHashMap::from_iter(tasks.map(|task| (task.process_id, task)));
    let asked = Vec::from_iter(processes.into_values().map(|task| (task, time.clone())));
    let found = titles(selection, &asked)?.into_iter().zip(asked);
    Ok(found.filter_map(|(title, (task, _))| Some((task.process_id, title?))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Filter, Window};
    use tracer_format::fixtures::{Stored, task};
    use tracer_format::schema::{Rows, TaskId};
    use tracer_format::store::Trace;

    #[test]
    fn a_title_is_said_to_hold_only_when_it_did() {
        let task_id = TaskId(1);
        let title = |(ts, dur, activity): (Nanos, Nanos, &str)| schema::Title {
            ts,
            dur,
            task_id,
            title: Some(format!("db: shop {activity}").into()),
        };
        let argv = Some(vec!["/bin/gzip".into(), "log".into()]);
        let rows = Rows {
            tasks: vec![
                task(1, 1, "db"),
                schema::Task {
                    command: Some("/usr/bin/python3 hog.py".into()),
                    ..task(2, 2, "py")
                },
                task(3, 3, "nothing"),
            ],
            titles: [(0, 100, "idle"), (110, 50, "in transaction"), (160, 50, "in transaction")]
                .map(title)
                .into(),
            execs: vec![Exec { ts: 500, task_id, filename: None, argv, truncated: false }],
            ..Rows::default()
        };
        let stored = Stored::new(rows, 1000, serde_json::json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        let selection = Selection::new(trace, window, Filter::default()).unwrap();
        let cases = [
            (0, 105..210, "`db: shop in transaction`"),
            (0, 50..105, "`db: shop idle`"),
            (0, 150..400, "at times `db: shop in transaction`"),
            (0, 50..200, "at times `db: shop …`"),
            (0, 100..110, "at another time `db: shop …`"),
            (0, 600..700, "`gzip log`"),
            (1, 0..1000, "`python3 hog.py`"),
            (2, 0..1000, ""),
        ];
        let asked = cases.clone().map(|(task, time, _)| (&selection.tasks.all()[task], time));
        let found = titles(&selection, &asked).unwrap();
        let found = found.iter().map(|it| it.as_ref().map(Title::to_string).unwrap_or_default());
        assert_eq!(Vec::from_iter(found), cases.map(|case| case.2));
    }
}
