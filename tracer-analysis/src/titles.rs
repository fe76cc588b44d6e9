//! What a process was at some time: the title that it gave itself, or else its command line.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Selection, Task};
use tracer_format::schema::{self, Exec, Name, Nanos, ProcessId};

/// A title held if it is known to have for this share of the time.
const HELD: f64 = 0.9;
/// Later titles of a process count only towards what all of them begin with.
const MAX_TITLES: usize = 64;
const MAX_SHOWN_CHARS: usize = 80;

/// It prints with the words that keep it true, as in ``at times `postgres: shop idle` ``.
#[derive(Clone, Debug, PartialEq)]
pub enum Title {
    /// For all but a tenth of the time asked about.
    Held(Name),
    /// For some of that time. Of several, it is the words that they all begin with, and `…`.
    AtTimes(Name),
    /// The same, but none is known of that time.
    Elsewhen(Name),
    /// It was started so, and is not known to have set a title.
    Command(Name),
}

impl Title {
    pub fn text(&self) -> &str {
        let (Self::Held(text) | Self::AtTimes(text) | Self::Elsewhen(text) | Self::Command(text)) =
            self;
        text
    }

    /// The words that go before the text.
    pub fn qualifier(&self) -> &'static str {
        match self {
            Self::Held(_) | Self::Command(_) => "",
            Self::AtTimes(_) => "at times ",
            Self::Elsewhen(_) => "at another time ",
        }
    }

    /// Without the program's directory, and cut to fit a line.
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

/// Some titles of one process.
#[derive(Default)]
struct Seen {
    times: Vec<(Name, Nanos)>,
    /// How many bytes of the first they all begin with, if they differ.
    shared: Option<usize>,
}

impl Seen {
    fn add(&mut self, title: &Name, dur: Nanos) {
        if let Some((_, sum)) = self.times.iter_mut().find(|(known, _)| known == title) {
            return super::add(sum, dur);
        }
        if let Some((first, _)) = self.times.first() {
            let same = first.bytes().zip(title.bytes()).take_while(|(a, b)| a == b).count();
            self.shared = Some(same.min(self.shared.unwrap_or(same)));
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
        let start = self.shared.map(|len| &first[..first.floor_char_boundary(len)]);
        match start.and_then(|start| start.rsplit_once(' ')) {
            Some((words, _)) => Some(format!("{words} …").into()),
            None => Some(self.longest()?.0.clone()),
        }
    }
}

struct Answer {
    /// From the exec of the program that was running to the next exec.
    program: Range<Nanos>,
    command: Option<Name>,
    inside: Seen,
    outside: Seen,
}

/// For each task, what its process was during that time. Ask about all at once: it reads two tables.
pub fn titles(
    selection: &Selection,
    asked: &[(&Task, Range<Nanos>)],
) -> Result<Vec<Option<Title>>> {
    let Selection { trace, tasks, .. } = selection;
    let (mut by_process, mut answers) = (FxHashMap::<ProcessId, Vec<_>>::default(), Vec::new());
    for (index, (task, _)) in asked.iter().enumerate() {
        by_process.entry(task.process_id).or_default().push(index);
        let (program, command) = (Nanos::MIN..Nanos::MAX, task.command.clone());
        answers.push(Answer {
            program,
            command,
            inside: Seen::default(),
            outside: Seen::default(),
        });
    }
    let about = |task_id| {
        let process = tasks.all()[tasks.position(task_id)?].process_id;
        anyhow::Ok(by_process.get(&process).into_iter().flatten().copied())
    };
    for exec in trace.rows::<Exec>(None) {
        let Exec { ts, task_id, argv, .. } = exec?;
        for index in about(task_id)? {
            let Answer { program, command, .. } = &mut answers[index];
            if ts >= asked[index].1.end {
                program.end = program.end.min(ts);
            } else if ts >= program.start {
                (program.start, *command) = (ts, argv.as_ref().map(|argv| argv.join(" ").into()));
            }
        }
    }
    for row in selection.rows::<schema::Title>() {
        let schema::Title { ts, dur, task_id, title: Some(title) } = row? else { continue };
        for index in about(task_id)? {
            let (answer, time) = (&mut answers[index], &asked[index].1);
            let inside = ts.saturating_add(dur).min(time.end).saturating_sub(ts.max(time.start));
            match answer.program.contains(&ts) {
                true if inside > 0 || time.contains(&ts) => {
                    answer.inside.add(&title, inside.max(0))
                }
                true => answer.outside.add(&title, dur.max(0)),
                false => {}
            }
        }
    }
    let judged = answers.into_iter().zip(asked).map(|(answer, (_, time))| {
        let enough = HELD * time.end.saturating_sub(time.start) as f64;
        let held = answer.inside.longest().filter(|&&(_, dur)| dur > 0 && dur as f64 >= enough);
        (held.map(|(title, _)| Title::Held(title.clone())))
            .or_else(|| answer.inside.summary().map(Title::AtTimes))
            .or_else(|| answer.outside.summary().map(Title::Elsewhen))
            .or(answer.command.map(Title::Command))
    });
    Ok(judged.collect())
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
        let title = |(ts, dur, doing): (Nanos, Nanos, &str)| schema::Title {
            ts,
            dur,
            task_id,
            title: Some(format!("db: shop {doing}").into()),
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
