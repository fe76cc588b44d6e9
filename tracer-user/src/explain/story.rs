//! A path as people read it: a sentence or two, and a tree of who waited for whom.

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::commands::{Command, commands};
use super::headline::Headline;
use super::steps::Steps;
use super::words::{doing, doings, since, who};
use crate::output;
use crate::table::{Cell, Table};
use crate::units::{count, duration, quantity};
use tracer_analysis::explain::{
    self, Comparison, Line, Outline, Role, Segment, Subject, ThreadState, Woken,
};
use tracer_analysis::{Places, Selection};
use tracer_format::schema::{Name, Nanos, WaitReason, WakeSource};
use tracer_format::text::escape_controls;

const DEFAULT_LINES: usize = 15;

pub struct Story<'a> {
    pub sentences: Vec<String>,
    pub lines: Vec<Line<'a>>,
    /// How to see what is unknown, where the sentences do not say.
    pub advice: Vec<String>,
    pub time: Range<Nanos>,
    /// How many slow and typical calls are compared, if any are.
    pub sides: Option<[usize; 2]>,
    /// By line: the title or command line of its process.
    pub(super) commands: Vec<Option<Command>>,
    /// What the lines without an indent add up to.
    pub(super) total: Nanos,
    /// Only for a launched command.
    pub(super) steps: Option<Steps>,
}

impl<'a> Story<'a> {
    /// `among` are the calls of which it is the slowest.
    pub fn of(
        selection: &'a Selection,
        subject: &Subject,
        among: Option<&Comparison>,
    ) -> Result<Self> {
        let mut story = Self::of_part(selection, subject, |_| true)?.told(selection);
        let mut first = story.opening(selection, subject)?;
        if let Some(Comparison { calls: calls @ 2.., median: Some(median), .. }) = among {
            first += &format!("; the median of {} is {}", count(*calls), duration(*median));
        }
        story.sentences.insert(0, first + ".");
        Ok(story)
    }

    pub fn of_command(selection: &'a Selection, subject: &Subject) -> Result<Self> {
        let story = Self::of_part(selection, subject, |_| true)?;
        let mut story = Self { steps: Steps::of(&story), ..story }.told(selection);
        story.sentences.insert(0, story.opening(selection, subject)? + ".");
        Ok(story)
    }

    /// With the sentences that follow the first.
    pub(super) fn told(mut self, selection: &Selection) -> Self {
        if self.total > 0 {
            (self.sentences, self.advice) =
                Headline::new(&self, selection.has_all_in_scope()).write();
        }
        self
    }

    /// With one sentence instead, of what the thread itself did.
    pub(super) fn summed_up(mut self) -> Self {
        let own = self.lines.iter().filter(|line| line.depth == 0);
        let what = |line: &Line| match line.role {
            Role::Does(ThreadState::Queued(_)) => "queued for a CPU".into(),
            _ => doing(line, false),
        };
        let all = doings(own.map(|line| (what(line), line.excess())));
        let notable =
            all.iter().map(|(what, time)| (what, self.share(*time))).filter(|it| it.1 >= 5.0);
        let parts = Vec::from_iter(notable.map(|(what, share)| format!("{share:.0}% {what}")));
        self.sentences
            .extend((!parts.is_empty()).then(|| format!("Meanwhile it was {}.", parts.join(", "))));
        self
    }

    /// Whether most of the path ends in waits that timed out or never ended.
    pub(super) fn ends_without_an_answer(&self) -> bool {
        let is_unanswered = |line: &&Line| match &line.role {
            Role::Does(ThreadState::Blocked(
                blocked,
                Some(Woken::NotYet | Woken::Source(WakeSource::Timer)),
            )) => blocked.is_for_a_thread(),
            _ => false,
        };
        self.lines.iter().filter(is_unanswered).map(|line| self.share(line.excess())).sum::<f64>()
            >= 50.0
    }

    /// Whether the thread did little but wait for others, or for time to pass.
    pub(super) fn is_mostly_idle(&self) -> bool {
        let needs_escaping = |line: &&Line| match &line.role {
            Role::Waits(_) => false,
            Role::Does(ThreadState::Blocked(blocked, _)) => {
                matches!(blocked.reason, Some(WaitReason::Disk | WaitReason::PageFault))
            }
            Role::Does(_) => true,
        };
        let own = self.lines.iter().filter(|line| line.depth == 0).filter(needs_escaping);
        own.map(|line| self.share(line.excess())).sum::<f64>() < 25.0
    }

    /// Of the segments that are wanted, and with no sentences yet.
    pub(super) fn of_part(
        selection: &'a Selection,
        subject: &Subject,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Self> {
        let mut outline = Outline::new(Places::read(&selection.trace)?, [1, 0]);
        explain::explain(selection, std::slice::from_ref(subject), |segment| {
            if is_wanted(segment) {
                outline.add(segment, 0);
            }
            Ok(())
        })?;
        Self::new(selection, &outline, subject.time.clone(), None)
    }

    /// Says what is explained, with no full stop.
    pub(super) fn opening(&self, selection: &Selection, subject: &Subject) -> Result<String> {
        let (thread, dur) = (self.subject(selection, subject), duration(subject.dur()));
        let when = since(selection, subject.time.start)?;
        let Some(call) = &subject.call else { return Ok(format!("{thread}: {dur}{when}")) };
        let (function, id) = (&call.function, call.call_id.0);
        let (at_least, end) = match subject.is_lower_bound() {
            false => ("", ""),
            true if call.end_task_id.is_some() => ("at least ", ", whose beginning was not seen"),
            true => ("at least ", ", which was not seen to end"),
        };
        Ok(format!("{function} took {at_least}{dur} in {thread}{when}, as call {id}{end}"))
    }

    /// Its thread, with the title that its process gave itself.
    pub(super) fn subject(&self, selection: &Selection, subject: &Subject) -> String {
        let task = &selection.tasks.all()[subject.task];
        let title = self.commands.first().and_then(Option::as_ref).filter(|title| title.is_title);
        who(task, true) + &title.map(|title| format!(" ({title})")).unwrap_or_default()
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
            let at_least = if side.iter().any(Subject::is_lower_bound) { "at least " } else { "" };
            let mean = side.iter().map(|subject| subject.dur() / side.len() as Nanos).sum();
            format!("{at_least}{}", duration(mean))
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
        let mut story =
            Self::new(selection, &outline, time, Some(sides.map(Vec::len)))?.told(selection);
        story.sentences.insert(0, first);
        Ok(story)
    }

    fn new(
        selection: &Selection,
        outline: &Outline<'a>,
        time: Range<Nanos>,
        sides: Option<[usize; 2]>,
    ) -> Result<Self> {
        let lines = outline.lines();
        let roots = lines.iter().filter(|line| line.depth == 0);
        let total = roots.map(Line::excess).fold(0, Nanos::saturating_add);
        let commands = match sides {
            None => commands(selection, &lines)?,
            Some(_) => vec![None; lines.len()],
        };
        let (sentences, advice) = Default::default();
        Ok(Self { sentences, lines, advice, time, sides, commands, total, steps: None })
    }

    /// In percent.
    pub(super) fn share(&self, time: Nanos) -> f64 {
        100.0 * time as f64 / self.total.max(1) as f64
    }

    pub(super) fn who(&self, line: &Line) -> String {
        who(line.task, self.sides.is_none())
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
        let place = |(place, share): &(Name, f64)| match *share {
            0.9.. => Cell::text(place),
            share => Cell::Text(format!("({:.0}%) {place}", 100.0 * share)),
        };
        let mut table = super::machine::line_columns(table)
            .show("THREAD", move |line| {
                Cell::Text("  ".repeat(line.depth) + &who(line.task, with_id))
            })
            .show("WAS", move |line| Cell::Text(doing(line, with_id)))
            .show("COMMAND", |line| {
                let command = self.commands[self.lines.element_offset(line)?].as_ref()?;
                let is_new = line.task.process_id != self.lines[0].task.process_id
                    || std::ptr::eq(line, &self.lines[0]);
                is_new.then(|| Cell::Text(command.unquoted()))
            })
            .sparse()
            .show("WHERE", move |line| match &line.nameless {
                Some((file, share @ 0.5..))
                    if matches!(line.role, Role::Does(ThreadState::Running)) =>
                {
                    let name = format!(
                        "[no names{}]",
                        file.as_ref().map(|it| format!(" in {it}")).unwrap_or_default()
                    );
                    Some(place(&(name.into(), *share)))
                }
                _ => line.place.as_ref().filter(|it| it.1 >= 0.01).map(place),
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
        self.sentences
            .iter()
            .try_for_each(|sentence| writeln!(out, "{}", escape_controls(sentence)))?;
        let width = output::terminal_width().unwrap_or(usize::MAX);
        if let Some(steps) = &self.steps {
            writeln!(out)?;
            steps.table().write_text(out, 0, width)?;
        }
        let table = self.table(limit);
        if table.rows() > 0 {
            writeln!(out)?;
            table.write_text(out, 0, width)?;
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
