//! The rules of `--trigger`, and how rows are checked against them.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;
use tracer_format::excerpt::Catalog;
use tracer_format::schema::{
    Call, Event, Name, Nanos, Protocol, Request, RequestEnded, Rows, Side, TaskId, Trigger, Wait,
    WaitReason,
};
use tracer_format::text::{Fit, Function, WantedName};

/// The signals whose default action is to dump core, from the kernel's `SIG_KERNEL_COREDUMP_MASK`.
const CRASHES: [i32; 10] = {
    use libc::*;
    [SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS]
};

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Call(String),
    /// A server's request with a name that this text fits, as a name, a glob or a path.
    Request(String),
    Runq,
    Throttled,
    Blocked(WaitReason),
    Crash,
    Oom,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The rule as the user typed it.
    pub text: String,
    pub condition: Condition,
    pub threshold: Nanos,
}

impl Rule {
    /// Returns whether a wait, call or request that never ends can match the rule.
    pub fn can_hang(&self) -> bool {
        matches!(self.condition, Condition::Call(_) | Condition::Request(_) | Condition::Blocked(_))
    }
}

pub struct Rules {
    rules: Vec<(Rule, Names)>,
    /// The recorder's pid. Its own threads fire no trigger, since they wait for work all the time.
    recorder: i32,
}

/// What a rule names.
enum Names {
    Nothing,
    Functions(FxHashSet<Name>),
    Requests(WantedName),
}

impl Names {
    fn of(rule: &Rule, probed: &[Name]) -> Result<Self> {
        let wanted = match &rule.condition {
            Condition::Call(wanted) => wanted,
            Condition::Request(typed) => {
                return Ok(Self::Requests(WantedName::new(typed)));
            }
            _ => return Ok(Self::Nothing),
        };
        let found = Function::new(wanted).among(probed.iter());
        if found.is_empty() {
            let likeness = |name: &&Name| (strsim::jaro_winkler(wanted, name) * 1e6) as u64;
            let nearest = probed.iter().max_by_key(likeness);
            let hint = nearest.map(|name| format!(" (the nearest name is {name})"));
            bail!(
                "--trigger {} could never fire: {wanted} is not probed{}; add a --probe or --span for it",
                rule.text,
                hint.unwrap_or_default()
            );
        }
        Ok(Self::Functions(found.into_iter().cloned().collect()))
    }

    fn has_call(&self, call: &Call) -> bool {
        matches!(self, Self::Functions(all) if all.contains(&call.function))
    }

    fn has_request(&self, request: &Request) -> bool {
        let (Self::Requests(wanted), Some(name)) = (self, &request.name) else {
            return false;
        };
        // Bytes of an unknown protocol may need no answer, as a stream of logs does not.
        let may_be_one_way = request.protocol == Protocol::Unknown && request.dur.is_none();
        let fits = |fit| match fit {
            Fit::Exact => true,
            // With no list of the names to choose from, `/users/me` would mean `/users/{id}` too.
            Fit::Route(1..) => wanted.text().contains(|it: char| it.is_ascii_digit()),
            _ => !may_be_one_way,
        };
        request.side == Side::Server && !request.open_ended && wanted.fit(name).is_some_and(fits)
    }
}

/// Returns what a trigger says of any row that matches a rule.
fn of_row(task: TaskId, ts: Nanos, dur: Option<Nanos>) -> Trigger {
    let fired_at = ts + dur.unwrap_or(0);
    Trigger { task_id: Some(task.0), ts, dur, fired_at, ..Trigger::default() }
}

fn of_request(request: &Request, dur: Option<Nanos>) -> Trigger {
    Trigger {
        unfinished: request.dur.is_none(),
        request: request.name.as_deref().map(Into::into),
        request_id: Some(request.request_id.0),
        ..of_row(request.task_id, request.ts, dur)
    }
}

impl Rules {
    pub fn new(rules: &[Rule], probed: &[Name], recorder: u32) -> Result<Self> {
        let rules = rules.iter().map(|rule| Ok((rule.clone(), Names::of(rule, probed)?)));
        Ok(Self { rules: rules.collect::<Result<_>>()?, recorder: recorder as i32 })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|(rule, _)| rule)
    }

    /// Fires a trigger for each ended row that matches a rule. A call without a return, or a
    /// request without an answer, counts for as long as it was seen to last.
    pub fn check(&self, rows: &Rows, catalog: &Catalog, mut fire: impl FnMut(Trigger)) {
        for (rule, names) in &self.rules {
            let mut report = |matched: Trigger| {
                if let Some(trigger) = self.describe(rule, matched, catalog) {
                    fire(trigger);
                }
            };
            let is_slow = |dur: Option<Nanos>| dur.is_some_and(|dur| dur > rule.threshold);
            match &rule.condition {
                Condition::Call(_) => {
                    let slow = rows.calls.iter().filter(|call| is_slow(call.min_known_dur()));
                    for call in slow.filter(|call| names.has_call(call)) {
                        report(Trigger {
                            function: Some(call.function.to_string()),
                            call_id: Some(call.call_id.0),
                            unfinished: call.dur.is_none(),
                            ..of_row(call.task_id, call.ts, call.min_known_dur())
                        });
                    }
                }
                Condition::Request(_) => {
                    let slow = rows.requests.iter().filter(|it| is_slow(it.min_known_dur()));
                    for request in slow.filter(|request| names.has_request(request)) {
                        report(of_request(request, request.min_known_dur()));
                    }
                }
                Condition::Crash => {
                    let ends = rows.exits.iter().filter(|exit| exit.process_exit);
                    for exit in ends.filter(|it| it.signal.is_some_and(|it| CRASHES.contains(&it)))
                    {
                        report(Trigger {
                            signal: exit.signal,
                            ..of_row(exit.task_id, exit.ts, None)
                        });
                    }
                }
                Condition::Oom => {
                    let kills = rows.events.iter().filter(|it| &*it.name == Event::OOM_KILL);
                    for (task, ts) in kills.filter_map(|it| Some((it.task_id?, it.ts))) {
                        report(Trigger { signal: Some(libc::SIGKILL), ..of_row(task, ts, None) });
                    }
                }
                // A wait without a CPU was cut by the recorder, and has not really ended.
                condition => {
                    let long = |wait: &&Wait| wait.dur > rule.threshold && wait.cpu.is_some();
                    for wait in rows.waits.iter().filter(long) {
                        if let Some((ts, dur)) =
                            part_of(wait, condition).filter(|it| it.1 > rule.threshold)
                        {
                            report(of_row(wait.task_id, ts, Some(dur)));
                        }
                    }
                }
            }
        }
    }

    /// Returns the triggers of the rule at `index`, for the rows that are `stuck` as of `now`.
    pub fn check_stuck(
        &self,
        index: usize,
        stuck: &Rows,
        now: Nanos,
        catalog: &Catalog,
    ) -> Vec<Trigger> {
        let (rule, names) = &self.rules[index];
        let so_far = |task, ts| Trigger { unfinished: true, ..of_row(task, ts, Some(now - ts)) };
        let calls = stuck.calls.iter().filter(|call| names.has_call(call)).map(|call| Trigger {
            function: Some(call.function.to_string()),
            ..so_far(call.task_id, call.ts)
        });
        let requests = (stuck.requests.iter())
            .filter(|request| request.ended == RequestEnded::Cut && names.has_request(request))
            .map(|request| of_request(request, Some(now - request.ts)));
        let is_it =
            |wait: &&Wait| wait.reason.map(Condition::Blocked).as_ref() == Some(&rule.condition);
        let waits = stuck.waits.iter().filter(is_it).map(|wait| so_far(wait.task_id, wait.ts));
        let all = calls.chain(requests).chain(waits);
        all.filter_map(|matched| self.describe(rule, matched, catalog)).collect()
    }

    /// Adds the rule and the thread's description to a trigger.
    fn describe(&self, rule: &Rule, matched: Trigger, catalog: &Catalog) -> Option<Trigger> {
        let task = catalog.task(matched.task()?).filter(|task| task.pid != Some(self.recorder))?;
        Some(Trigger {
            rule: rule.text.clone(),
            pid: task.pid,
            tid: task.tid,
            comm: Some(task.comm.to_string()),
            container: task.container.as_deref().map(Into::into),
            ..matched
        })
    }
}

/// Returns the start and the length of the part of a wait that a condition is about.
fn part_of(wait: &Wait, condition: &Condition) -> Option<(Nanos, Nanos)> {
    let runnable = wait.runq_dur.unwrap_or(0) + wait.throttled_dur.unwrap_or(0);
    let woken = wait.ts + wait.dur - runnable;
    match *condition {
        Condition::Runq => Some((woken + runnable - wait.runq_dur?, wait.runq_dur?)),
        Condition::Throttled => Some((woken, wait.throttled_dur?)),
        Condition::Blocked(reason) if wait.reason == Some(reason) => {
            Some((wait.ts, woken - wait.ts))
        }
        _ => None,
    }
}
