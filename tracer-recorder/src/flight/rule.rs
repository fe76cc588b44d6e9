//! The rules of `--trigger`, and how rows are checked against them.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;
use tracer_format::excerpt::Catalog;
use tracer_format::schema::{Name, Nanos, Rows, TaskId, Trigger, Wait, WaitReason};
use tracer_format::text::Function;

/// The signals whose default action is to dump core, from the kernel's `SIG_KERNEL_COREDUMP_MASK`.
const CRASHES: [i32; 10] = {
    use libc::*;
    [SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS]
};

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Call(String),
    Runq,
    Throttled,
    Blocked(WaitReason),
    Crash,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The rule as the user typed it.
    pub text: String,
    pub condition: Condition,
    pub threshold: Nanos,
}

impl Rule {
    /// Returns whether a wait or a call that never ends can match the rule.
    pub fn can_hang(&self) -> bool {
        matches!(self.condition, Condition::Call(_) | Condition::Blocked(_))
    }
}

pub struct Rules {
    /// The rules, each with the probed functions that it names.
    rules: Vec<(Rule, FxHashSet<Name>)>,
    /// The recorder's pid. Its own threads fire no trigger, since they wait for work all the time.
    recorder: i32,
}

/// A row that matches a rule.
struct RuleMatch {
    task: TaskId,
    ts: Nanos,
    dur: Option<Nanos>,
    unfinished: bool,
    /// The function's name and the call's id, if the row is a call.
    call: Option<(Name, i64)>,
    signal: Option<i32>,
}

impl Rules {
    pub fn new(rules: &[Rule], probed: &[Name], recorder: u32) -> Result<Self> {
        let with_functions = |rule: &Rule| {
            let Condition::Call(wanted) = &rule.condition else {
                return Ok((rule.clone(), FxHashSet::default()));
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
            Ok((rule.clone(), found.into_iter().cloned().collect()))
        };
        let rules = rules.iter().map(with_functions).collect::<Result<_>>()?;
        Ok(Self { rules, recorder: recorder as i32 })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|(rule, _)| rule)
    }

    /// Fires a trigger for each ended row that matches a rule. A call without a return counts for
    /// as long as it was seen to last.
    pub fn check(&self, rows: &Rows, catalog: &Catalog, mut fire: impl FnMut(Trigger)) {
        for (rule, functions) in &self.rules {
            let mut report = |matched: RuleMatch| {
                let fired_at = matched.ts + matched.dur.unwrap_or(0);
                if let Some(trigger) = self.describe(rule, matched, fired_at, catalog) {
                    fire(trigger);
                }
            };
            let plain = |task, ts, dur| RuleMatch {
                task,
                ts,
                dur,
                unfinished: false,
                call: None,
                signal: None,
            };
            match &rule.condition {
                Condition::Call(_) => {
                    let slow = rows.calls.iter().filter(|call| {
                        call.min_known_dur().is_some_and(|dur| dur > rule.threshold)
                    });
                    for call in slow.filter(|call| functions.contains(&call.function)) {
                        let named = Some((call.function.clone(), call.call_id.0));
                        report(RuleMatch {
                            call: named,
                            unfinished: call.dur.is_none(),
                            ..plain(call.task_id, call.ts, call.min_known_dur())
                        });
                    }
                }
                Condition::Crash => {
                    let ends = rows.exits.iter().filter(|exit| exit.process_exit);
                    for exit in ends.filter(|it| it.signal.is_some_and(|it| CRASHES.contains(&it)))
                    {
                        report(RuleMatch {
                            signal: exit.signal,
                            ..plain(exit.task_id, exit.ts, None)
                        });
                    }
                }
                // A wait without a CPU was cut by the recorder, and has not really ended.
                condition => {
                    let long = |wait: &&Wait| wait.dur > rule.threshold && wait.cpu.is_some();
                    for wait in rows.waits.iter().filter(long) {
                        if let Some((ts, dur)) =
                            part_of(wait, condition).filter(|it| it.1 > rule.threshold)
                        {
                            report(plain(wait.task_id, ts, Some(dur)));
                        }
                    }
                }
            }
        }
    }

    /// Returns the triggers of the rule at `index`, for waits and calls that are `stuck` as of
    /// `now`.
    pub fn check_stuck(
        &self,
        index: usize,
        stuck: &Rows,
        now: Nanos,
        catalog: &Catalog,
    ) -> Vec<Trigger> {
        let (rule, functions) = &self.rules[index];
        let calls = stuck.calls.iter().filter(|call| functions.contains(&call.function));
        let is_it =
            |wait: &&Wait| wait.reason.map(Condition::Blocked).as_ref() == Some(&rule.condition);
        let waits = stuck.waits.iter().filter(is_it).map(|wait| (wait.task_id, wait.ts, None));
        let all =
            calls.map(|call| (call.task_id, call.ts, Some(call.function.to_string()))).chain(waits);
        let triggers = all.filter_map(|(task, ts, function)| {
            let matched = RuleMatch {
                task,
                ts,
                dur: Some(now - ts),
                unfinished: true,
                call: None,
                signal: None,
            };
            Some(Trigger { function, ..self.describe(rule, matched, now, catalog)? })
        });
        triggers.collect()
    }

    fn describe(
        &self,
        rule: &Rule,
        matched: RuleMatch,
        fired_at: Nanos,
        catalog: &Catalog,
    ) -> Option<Trigger> {
        let task = catalog.task(matched.task).filter(|task| task.pid != Some(self.recorder))?;
        let (function, call_id) = matched.call.map(|(name, id)| (name.to_string(), id)).unzip();
        Some(Trigger {
            rule: rule.text.clone(),
            fired_at,
            ts: matched.ts,
            dur: matched.dur,
            unfinished: matched.unfinished,
            preexisting: false,
            task_id: Some(task.task_id.0),
            pid: task.pid,
            tid: task.tid,
            comm: Some(task.comm.to_string()),
            container: task.container.as_deref().map(Into::into),
            function,
            call_id,
            signal: matched.signal,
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
