//! The sentences that say where the time went. They say no more than the lines of the path support.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::commands::Command;
use super::doubt::{Doubt, doubt};
use super::story::Story;
use super::words::{doing, doing_in_general, doings};
use crate::units::{duration, quantity};
use tracer_analysis::explain::{CpuHolder, Line, Role, ThreadState, Unknown, Woken};
use tracer_format::schema::{Nanos, WakeSource};

/// In percent: what a cause needs for a sentence, and what a line needs of its thread to stand for it.
const NOTABLE: f64 = 20.0;
const DOMINANT: f64 = 75.0;
const MAX_CAUSES: usize = 3;
/// A longer chain of waiters loses those that only pass a wait on, and then its middle.
const MAX_LINKS: usize = 3;

/// Lines of which each waits for the next.
struct Cause {
    chain: Vec<usize>,
    /// The lines of the thread or the step that the last waits for, if none of them stands for it.
    mix: Vec<usize>,
    time: Nanos,
}

pub struct Headline<'s, 'a> {
    story: &'s Story<'a>,
    /// By line, those right below it. The last has those without an indent.
    below: Vec<Vec<usize>>,
    has_all_in_scope: bool,
}

impl<'s, 'a> Headline<'s, 'a> {
    pub fn new(story: &'s Story<'a>, has_all_in_scope: bool) -> Self {
        let (mut below, mut above) = (vec![Vec::new(); story.lines.len() + 1], Vec::new());
        for (index, line) in story.lines.iter().enumerate() {
            above.truncate(line.depth);
            below[above.last().copied().unwrap_or(story.lines.len())].push(index);
            above.push(index);
        }
        Self { story, below, has_all_in_scope }
    }

    /// The sentences, and advice on lesser doubts.
    pub fn write(&self) -> (Vec<String>, Vec<String>) {
        let Story { lines, sides, .. } = self.story;
        let mut causes = Vec::new();
        let roots =
            self.below[lines.len()].iter().filter(|&&root| self.share(self.time(root)) >= NOTABLE);
        match &self.story.steps {
            Some(steps) => causes.extend(steps.all().filter_map(|leaves| self.step(leaves))),
            None => roots.for_each(|&root| self.causes(vec![root], &mut causes)),
        }
        causes.sort_by_key(|cause| Reverse(cause.time));

        let mut doubts = BTreeMap::<_, (Nanos, &Line)>::new();
        for (doubt, line) in lines.iter().filter_map(|line| Some((doubt(line)?, line))) {
            let (time, greatest) = doubts.entry(doubt).or_insert((0, line));
            *time = time.saturating_add(line.excess());
            *greatest = std::cmp::max_by_key(line, *greatest, |line| line.excess());
        }
        let mut doubts = Vec::from_iter(doubts);
        doubts.sort_by_key(|(_, (time, _))| Reverse(*time));
        let is_in_doubt =
            doubts.iter().map(|(_, (time, _))| self.share(*time)).sum::<f64>() >= 50.0;
        if is_in_doubt {
            // The little that is known would pass for the answer.
            let is_doubt = |index: &usize| doubt(&lines[*index]).is_some();
            // A hog outside the scope is timed for only some of its turns, and had at least those.
            let is_hog = |&index: &usize| {
                doubts[0].0 == Doubt::Queue
                    && matches!(
                        lines[index].role,
                        Role::Does(ThreadState::Queued(CpuHolder::Task(_)))
                    )
            };
            causes.retain(|cause| {
                cause.chain.iter().chain(&cause.mix).any(|it| is_doubt(it) || is_hog(it))
            });
        }

        let mut sentences = Vec::from_iter(causes.iter().take(MAX_CAUSES).map(|cause| {
            let (time, text) = (duration(cause.time), self.tell(cause));
            match sides {
                None => format!("For {time} ({:.0}%) {text}.", self.share(cause.time)),
                Some(_) => format!("For {time} longer than in a typical call, {text}."),
            }
        }));
        let ends = causes
            .first()
            .filter(|it| it.mix.is_empty() && self.share(it.time) >= 50.0)
            .and_then(|it| it.chain.last());
        if let Some(Line {
            depth: 1..,
            role: Role::Does(ThreadState::Blocked(blocked, Some(Woken::Source(WakeSource::Timer)))),
            ..
        }) = ends.map(|&line| &lines[line])
            && blocked.is_in(&["epoll_"])
        {
            sentences.push("An event loop's timeout may be a delay that it chose, or the end of its patience with a peer.".into());
        }
        let mut doubts = doubts.iter().filter(|(_, (time, _))| self.share(*time) >= 5.0);
        let word = |&(doubt, (time, line)): &_| {
            Doubt::cannot_tell(doubt, self.story, self.has_all_in_scope, time, line)
        };
        if let Some(doubt) = is_in_doubt.then(|| doubts.next()).flatten() {
            sentences.push(format!("The {}.", word(doubt)));
        } else if causes.iter().take(MAX_CAUSES).map(|it| self.share(it.time)).sum::<f64>()
            < DOMINANT
        {
            let what = if sides.is_some() { "extra time" } else { "path" };
            sentences
                .extend(self.totals().map(|totals| format!("In all, the {what} was {totals}.")));
        }
        (sentences, doubts.map(|doubt| format!("the {}", word(doubt))).collect())
    }

    fn time(&self, line: usize) -> Nanos {
        self.story.lines[line].excess()
    }

    fn share(&self, time: Nanos) -> f64 {
        self.story.share(time)
    }

    /// Goes on to each thread that the chain waited for long enough, for as far as one line stands for that thread.
    fn causes(&self, chain: Vec<usize>, found: &mut Vec<Cause>) {
        let last = chain[chain.len() - 1];
        let mut threads = IndexMap::<_, (Nanos, Vec<usize>)>::new();
        for &line in &self.below[last] {
            let (time, own) = threads.entry(self.story.who(&self.story.lines[line])).or_default();
            *time = time.saturating_add(self.time(line));
            own.push(line);
        }
        threads.retain(|_, (time, _)| self.share(*time) >= NOTABLE);
        if threads.is_empty() {
            return found.push(Cause { time: self.time(last), chain, mix: Vec::new() });
        }
        for (time, own) in threads.into_values() {
            let greatest = self.time(own[0]);
            if 100.0 * greatest as f64 >= DOMINANT * time as f64 || self.share(greatest) >= 50.0 {
                self.causes([&chain[..], &own[..1]].concat(), found);
            } else {
                found.push(Cause { chain: chain.clone(), mix: own, time });
            }
        }
    }

    /// A step of a build is told as a whole, whichever of its threads and parents the path went through.
    fn step(&self, leaves: &[usize]) -> Option<Cause> {
        let time = leaves.iter().map(|&line| self.time(line)).fold(0, Nanos::saturating_add);
        (self.share(time) >= NOTABLE).then(|| Cause { chain: Vec::new(), mix: leaves.into(), time })
    }

    /// The places in the chain that are worth a name.
    fn named(&self, chain: &[usize]) -> Vec<usize> {
        let line = |at: usize| &self.story.lines[chain[at]];
        let passes_on = |at: usize| {
            let (above, own) = (line(at - 1), line(at));
            let place = |line: &Line| line.place.as_ref().map(|it| it.0.clone());
            above.task.process_id == own.task.process_id
                || (above.task.comm == own.task.comm
                    && place(above).is_some()
                    && place(above) == place(own))
        };
        let is_kept = |&at: &usize| {
            chain.len() <= MAX_LINKS || at == 0 || at + 1 == chain.len() || !passes_on(at)
        };
        let mut named = Vec::from_iter((0..chain.len()).filter(is_kept));
        if named.len() > 2 * MAX_LINKS {
            named.drain(MAX_LINKS..named.len() - MAX_LINKS);
        }
        named
    }

    /// As in `it was waiting on a futex for db, which was running`.
    fn tell(&self, cause: &Cause) -> String {
        let (lines, mut text) = (&self.story.lines, "it".to_owned());
        let mut before = None;
        for at in self.named(&cause.chain) {
            if let Some(before) = before.replace(at) {
                if at > before + 1 {
                    let skipped = quantity((at - before - 1) as u64, "more thread", "more threads");
                    text += &format!(", by way of {skipped},");
                }
                text += &format!("{}, which", self.for_whom(cause.chain[before], cause.chain[at]));
                if self.has_dropped(cause.chain[at - 1], cause.chain[at]) {
                    return text + " did not give one, and went back to waiting for requests";
                }
            }
            text += &self
                .was(&lines[cause.chain[at]], at + 1 == cause.chain.len() && cause.mix.is_empty());
        }
        let Some(&first) = cause.mix.first() else {
            return text + &cause.chain.last().map(|&last| self.for_many(last)).unwrap_or_default();
        };
        text += &match cause.chain.last() {
            Some(&last) => format!("{}, which", self.for_whom(last, first)),
            None if lines[first].task.process_id == lines[0].task.process_id => String::new(),
            None => {
                let command = self.story.commands[first].as_ref().map(Command::to_string);
                format!(
                    " was waiting for {}, which",
                    command.unwrap_or_else(|| self.story.who(&lines[first]))
                )
            }
        };
        let share = |time: Nanos| 100.0 * time as f64 / cause.time.max(1) as f64;
        if share(self.time(first)) >= DOMINANT {
            return text + &self.was(&lines[first], true);
        }
        let parts = doings(cause.mix.iter().map(|&line| {
            let next =
                self.below[line].first().filter(|&&next| self.time(next) >= self.time(line) / 2);
            let whom = next.map_or_else(|| self.for_many(line), |&next| self.for_whom(line, next));
            (doing(&lines[line], self.story.sides.is_none()) + &whom, self.time(line))
        }));
        let parts = parts
            .iter()
            .enumerate()
            .filter(|(at, (_, time))| *at == 0 || share(*time) >= NOTABLE / 2.0);
        let parts = parts
            .take(MAX_CAUSES)
            .map(|(_, (what, time))| format!("{what} ({:.0}%)", share(*time)));
        format!("{text} was {}", Vec::from_iter(parts).join(", "))
    }

    /// Whether the peer that gave no answer was next woken by the same waiter.
    fn has_dropped(&self, waiter: usize, line: usize) -> bool {
        let (waiter, line) = (&self.story.lines[waiter], &self.story.lines[line]);
        let Role::Does(ThreadState::Blocked(_, Some(Woken::Task(waker)))) = line.role else {
            return false;
        };
        waiter.unanswered && waker.thread_id == waiter.task.thread_id
    }

    fn for_whom(&self, waiter: usize, line: usize) -> String {
        // A title may say what a thread in the middle was doing, and a command line would only lengthen the sentence.
        let onwards = std::iter::successors(Some(line), |&line| self.below[line].first().copied());
        let mut processes = onwards.map(|line| self.story.lines[line].task.process_id);
        let is_last = processes.all(|process| process == self.story.lines[line].task.process_id);
        let command = self.story.commands[line].as_ref().filter(|it| it.is_title || is_last);
        let (waiter, line) = (&self.story.lines[waiter], &self.story.lines[line]);
        let answer = if waiter.unanswered { "an answer from " } else { "" };
        let command = command.filter(|_| line.task.process_id != waiter.task.process_id);
        let command = command.map(|command| format!(" ({command})"));
        format!(" for {answer}{}{}", self.story.who(line), command.unwrap_or_default())
    }

    fn for_many(&self, line: usize) -> String {
        let threads = self.below[line].iter().map(|&line| self.story.who(&self.story.lines[line]));
        match threads.collect::<rustc_hash::FxHashSet<_>>().len() {
            0 => String::new(),
            1 => format!(" for {}", self.story.who(&self.story.lines[self.below[line][0]])),
            many => format!(" for {many} threads in turn"),
        }
    }

    /// It begins with ` was `.
    fn was(&self, line: &Line, with_place: bool) -> String {
        let most = |(_, share): &&(_, f64)| *share >= 0.5;
        let place = match &line.role {
            Role::Does(ThreadState::Unknown(Unknown::Gap)) => return " was in a gap".into(),
            Role::Does(ThreadState::Unknown(Unknown::Scope)) => {
                return " was outside the scope".into();
            }
            Role::Does(ThreadState::Unknown(Unknown::NoThread)) => {
                return " was without a thread of its own".into();
            }
            Role::Does(ThreadState::Running)
                if let Some((file, _)) = line.nameless.as_ref().filter(|it| it.1 >= 0.5) =>
            {
                let remedy = match file {
                    Some(file) => {
                        format!(" (`tracer symbolize` adds them from the debug symbols of {file})")
                    }
                    None => {
                        " (a perf map gives them: `node --perf-basic-prof`, `jcmd PID Compiler.perfmap`)"
                            .into()
                    }
                };
                Some(format!(" code that has no names{}", if with_place { &remedy } else { "" }))
            }
            Role::Does(ThreadState::Running) => {
                line.function.as_ref().filter(most).map(|it| format!(" {}", it.0))
            }
            Role::Does(ThreadState::Blocked(blocked, _))
                if with_place && !blocked.stopped && line.function.is_some() =>
            {
                line.place.as_ref().filter(most).map(|(place, _)| format!(", in {place}"))
            }
            _ => None,
        };
        format!(" was {}{}", doing(line, self.story.sides.is_none()), place.unwrap_or_default())
    }

    /// As in `60% queued behind hog, 30% running`.
    fn totals(&self) -> Option<String> {
        let leaves = self.story.lines.iter().filter(|line| matches!(line.role, Role::Does(_)));
        let all = doings(leaves.map(|line| (doing_in_general(line), line.excess())));
        let shares =
            all.iter().map(|(what, time)| (what, self.share(*time))).filter(|it| it.1 >= 5.0);
        let parts = shares.take(4).map(|(what, share)| format!("{share:.0}% {what}"));
        Some(Vec::from_iter(parts).join(", ")).filter(|text| !text.is_empty())
    }
}
