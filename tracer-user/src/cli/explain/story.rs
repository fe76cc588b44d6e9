//! A path as people read it: a sentence or two, and a tree of who waited for whom.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::words::{doing, doing_in_general, time_of_day, who};
use crate::analysis::explain::{
    self, Behind, Comparison, Doing, Line, Outline, Role, Subject, Unknown,
};
use crate::analysis::{Places, Selection};
use crate::cli::output;
use crate::cli::table::{Cell, Table};
use crate::cli::units::{count, duration, quantity};
use crate::schema::{Exec, Nanos, ProcessId};
use crate::text::inert;

const DEFAULT_LINES: usize = 15;
const COMMAND_CHARS: usize = 60;

pub struct Story<'a> {
    pub sentences: Vec<String>,
    pub lines: Vec<Line<'a>>,
    /// How to see what is unknown.
    pub advice: Vec<String>,
    pub time: Range<Nanos>,
    /// How many slow and typical calls are compared, if any are.
    pub sides: Option<[usize; 2]>,
    /// What the lines without an indent add up to.
    total: Nanos,
    commands: FxHashMap<ProcessId, String>,
}

impl<'a> Story<'a> {
    /// `among` are the calls of which it is the slowest.
    pub fn of(
        selection: &'a Selection,
        subject: &Subject,
        among: Option<&Comparison>,
    ) -> Result<Self> {
        let mut outline = Outline::new(Places::read(&selection.trace)?, [1, 0]);
        explain::explain(selection, std::slice::from_ref(subject), |segment| {
            outline.add(segment, 0);
            Ok(())
        })?;
        let task = &selection.tasks.all()[subject.task];
        let (thread, dur) = (who(task, true), duration(subject.dur()));
        let from = time_of_day(selection, subject.time.start)?.map(|time| format!(" from {time}"));
        let offset = duration(subject.time.start.saturating_sub(selection.window.trace.start));
        let when = format!("{} ({offset} into the trace)", from.unwrap_or_default());
        let mut first = match &subject.call {
            Some(call) => format!(
                "{} took {dur} in {thread}{when}, as call {}",
                call.function, call.call_id.0
            ),
            None => format!("{thread}: {dur}{when}"),
        };
        if let Some(calls) = among.filter(|calls| calls.calls > 1) {
            first +=
                &format!("; the median of {} is {}", count(calls.calls), duration(calls.median));
        }
        let mut story = Self::new(selection, &outline, subject.time.clone(), None, first + ".")?;
        if let Some(cause) = story.cause() {
            let (time, share) = (duration(story.lines[0].excess()), story.share(&story.lines[0]));
            story.sentences.push(format!("For {time} ({share:.0}%) {cause}."));
        }
        story
            .sentences
            .extend(story.totals().map(|totals| format!("In all, the path was {totals}.")));
        if subject.call.as_ref().is_some_and(|call| !call.own_thread) {
            story.advice.push(
                "a goroutine, a coroutine or a span with an id can be parked while its thread does other \
                 work; `tracer report --by function` with --from and --to shows what ran meanwhile"
                    .into(),
            );
        }
        Ok(story)
    }

    pub fn of_contrast(selection: &'a Selection, calls: &Comparison) -> Result<Self> {
        ensure!(
            !calls.typical.is_empty(),
            "there is no typical call to compare with, besides those that overlap the slowest; leave out --vs-median"
        );
        let sides = [&calls.slow, &calls.typical];
        let mut all: Vec<_> =
            (0..2).flat_map(|side| sides[side].iter().map(move |it| (it.clone(), side))).collect();
        all.sort_by_key(|(subject, _)| (subject.time.start, subject.time.end));
        let (subjects, side_of): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let mut outline = Outline::new(Places::read(&selection.trace)?, sides.map(Vec::len));
        explain::explain(selection, &subjects, |segment| {
            outline.add(segment, side_of[segment.subject]);
            Ok(())
        })?;

        let [slow, typical] = sides.map(|side| {
            duration(side.iter().map(|subject| subject.dur() / side.len() as Nanos).sum())
        });
        let function =
            calls.slow.first().and_then(|it| it.call.as_ref()).map_or("", |call| &call.function);
        let slowest = match calls.slow.len() {
            1 => format!("the slowest took {slow}"),
            some => format!("{some} of the slowest took {slow} each"),
        };
        let first = format!(
            "Of {} of {function}, {slowest}, and {} {typical} each.",
            quantity(calls.calls, "call", "calls"),
            quantity(calls.typical.len() as u64, "typical one", "typical ones"),
        );
        let time = subjects[0].time.start..subjects[subjects.len() - 1].time.end;
        let mut story = Self::new(selection, &outline, time, Some(sides.map(Vec::len)), first)?;
        if let Some(cause) = story.cause().filter(|_| story.lines[0].excess() > 0) {
            let more = duration(story.lines[0].excess());
            story.sentences.push(format!("For {more} longer than in a typical call, {cause}."));
        }
        story
            .sentences
            .extend(story.totals().map(|totals| format!("In all, the extra time was {totals}.")));
        Ok(story)
    }

    fn new(
        selection: &Selection,
        outline: &Outline<'a>,
        time: Range<Nanos>,
        sides: Option<[usize; 2]>,
        first: String,
    ) -> Result<Self> {
        let lines = outline.lines();
        let total = lines
            .iter()
            .filter(|line| line.depth == 0)
            .map(Line::excess)
            .fold(0, Nanos::saturating_add);
        let mut commands = FxHashMap::default();
        let wanted: rustc_hash::FxHashSet<_> =
            lines.iter().map(|line| line.task.process_id).collect();
        for exec in selection.trace.rows::<Exec>(None) {
            let Exec { ts, task_id, argv, .. } = exec?;
            let process = selection.tasks.all()[selection.tasks.position(task_id)?].process_id;
            if let Some(argv) =
                argv.filter(|_| ts < time.end && sides.is_none() && wanted.contains(&process))
            {
                commands.insert(process, shortened(&argv));
            }
        }
        let mut story = Self {
            sentences: vec![first],
            lines,
            advice: Vec::new(),
            time,
            sides,
            total,
            commands,
        };
        let unseen = story.lines.iter().filter(|line| {
            matches!(
                line.role,
                Role::Does(Doing::Unknown(Unknown::Scope) | Doing::Queued(Behind::Unknown))
            )
        });
        if unseen.map(|line| story.share(line)).sum::<f64>() >= 5.0 {
            story.advice.push(String::from(if selection.has_all_in_scope() {
                "the trace cannot say who had the CPU for some of that time; `tracer neighbors` says why"
            } else {
                "tasks outside the scope have no runs or waits; record with -a to see them"
            }));
        }
        Ok(story)
    }

    /// In percent.
    fn share(&self, line: &Line) -> f64 {
        100.0 * line.excess() as f64 / self.total.max(1) as f64
    }

    /// As in `60% queued behind hog, 30% running`, if no one line tells most of the story.
    fn totals(&self) -> Option<String> {
        let leaves = self.lines.iter().filter(|line| matches!(line.role, Role::Does(_)));
        if self.total <= 0 || leaves.clone().any(|line| self.share(line) >= 50.0) {
            return None;
        }
        let mut shares = BTreeMap::<String, f64>::new();
        leaves.for_each(|line| {
            *shares.entry(doing_in_general(line)).or_default() += self.share(line)
        });
        let mut shares = Vec::from_iter(shares.into_iter().filter(|(_, share)| *share >= 5.0));
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        let parts = shares.iter().take(4).map(|(what, share)| format!("{share:.0}% {what}"));
        Some(Vec::from_iter(parts).join(", ")).filter(|text| !text.is_empty())
    }

    /// Follows the first line, and the first below each, as in `it was waiting on a futex for db, which was running`.
    fn cause(&self) -> Option<String> {
        let (with_id, mut text) = (self.sides.is_none(), "it".to_owned());
        let chain = self.lines.iter().enumerate().take_while(|(index, line)| line.depth == *index);
        let chain: Vec<_> = chain.map(|(_, line)| line).collect();
        let (first, last) = (chain.first()?, chain.last()?);
        for (index, line) in chain.iter().enumerate() {
            if index > 0 {
                let command =
                    self.command(line, chain[index - 1]).map(|command| format!(" (`{command}`)"));
                text += &format!(
                    " for {}{}, which",
                    who(line.task, with_id),
                    command.unwrap_or_default()
                );
                // The rest was something else, which the table shows.
                if (line.excess() as f64) < 0.9 * chain[index - 1].excess() as f64 {
                    text += &format!(" for {}", duration(line.excess()));
                }
            }
            text += &match line.role {
                Role::Does(Doing::Unknown(Unknown::Gap)) => {
                    " is unknown, since records were lost".into()
                }
                Role::Does(Doing::Unknown(Unknown::Scope)) => {
                    " is unknown, being outside the scope".into()
                }
                Role::Does(Doing::Unknown(Unknown::NoThread)) => {
                    " is unknown, having no thread of its own".into()
                }
                _ => format!(" was {}", doing(line, with_id)),
            };
        }
        if let Some((place, share)) =
            last.place.as_ref().filter(|_| !matches!(first.role, Role::Does(Doing::Unknown(_))))
        {
            let function = place.split(" < ").next().unwrap_or_default();
            match last.role {
                Role::Does(Doing::Running) if *share >= 0.5 => text += &format!(" {function}"),
                Role::Does(Doing::Blocked(..)) if *share >= 0.5 => {
                    text += &format!(", called from {function}")
                }
                _ => {}
            }
        }
        Some(text)
    }

    /// Where the path has come to another process.
    fn command(&self, line: &Line, above: &Line) -> Option<&String> {
        self.commands
            .get(&line.task.process_id)
            .filter(|_| line.task.process_id != above.task.process_id)
    }

    /// With `limit` lines; 0 is all, and by default they are the notable ones.
    pub fn table(&self, limit: Option<usize>) -> Table<'_> {
        // No line outranks the one that waits for it, so the tree stays whole.
        let (mut weights, mut above) = (Vec::new(), Vec::<Nanos>::new());
        for line in &self.lines {
            above.truncate(line.depth);
            above.push(
                line.excess().saturating_abs().min(above.last().copied().unwrap_or(Nanos::MAX)),
            );
            weights.push(above[line.depth]);
        }
        let mut order: Vec<_> = (0..weights.len()).collect();
        order.sort_by_key(|&line| std::cmp::Reverse(weights[line]));
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &line)| ranks[line] = rank);
        let notable = weights.iter().filter(|&&weight| weight >= self.total / 100).count();

        let (table, with_id) = (Table::of(&self.lines), self.sides.is_none());
        let table = match self.sides {
            None => (table.show("TIME", |line| Cell::Dur(line.time[0])))
                .show("SHARE", |line| Cell::Share(line.time[0], self.total)),
            Some(_) => (table.both("extra", "EXTRA", |line| Cell::Dur(line.excess())))
                .both("slow", "SLOW", |line| Cell::Dur(line.time[0]))
                .both("typical", "TYPICAL", |line| Cell::Dur(line.time[1])),
        };
        let place = |(place, share): &(_, f64)| match *share {
            0.9.. => Cell::text(place),
            share => Cell::Text(format!("({:.0}%) {place}", 100.0 * share)),
        };
        let mut table = super::machine::line_columns(table)
            .show("THREAD", move |line| {
                Cell::Text("  ".repeat(line.depth) + &who(line.task, with_id))
            })
            .show("WAS", move |line| Cell::Text(doing(line, with_id)))
            .show("WHERE", move |line| line.place.as_ref().filter(|it| it.1 >= 0.01).map(place))
            .sparse()
            .show("COMMAND", |line| {
                let root = self.lines.first()?;
                self.command(line, root).map(Cell::text)
            })
            .sparse()
            .done()
            .ranked(ranks);
        table.limit(
            limit.map_or(notable.clamp(1, DEFAULT_LINES), |n| if n == 0 { usize::MAX } else { n }),
        );
        table
    }

    pub fn write(&self, out: &mut dyn Write, limit: Option<usize>) -> Result<()> {
        self.sentences.iter().try_for_each(|sentence| writeln!(out, "{}", inert(sentence)))?;
        let table = self.table(limit);
        if table.rows() > 0 {
            writeln!(out)?;
            table.write_text(out, 0, output::terminal_width().unwrap_or(usize::MAX))?;
        }
        let hidden = (table.rows() - table.shown().count()) as u64;
        if hidden > 0 {
            writeln!(
                out,
                "({}; -n 0 shows all)",
                quantity(hidden, "smaller line", "smaller lines")
            )?;
        }
        Ok(())
    }
}

/// Without the program's directory.
fn shortened(argv: &[String]) -> String {
    let text = argv.join(" ");
    let directory =
        argv.first().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
    let mut short: String = text[directory..].chars().take(COMMAND_CHARS).collect();
    short.extend((short.len() < text.len() - directory).then_some('…'));
    short
}
