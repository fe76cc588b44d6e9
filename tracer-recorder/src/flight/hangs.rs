//! Decides when a wait, call or request that has not ended fires its rule.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::excerpt::Catalog;
use tracer_format::schema::{Nanos, Rows, TaskId, Trigger};

use super::rule::{Condition, Rules};

/// Says which of the open rows the caller is to return.
pub enum OpenQuery {
    /// The waits, calls and requests that were seen to begin in this time range.
    Begun(Range<Nanos>),
    /// The waits that were found already under way in this time range.
    Found(Range<Nanos>),
}

/// Remembers which open rows have fired, so that each fires a rule only once.
pub struct Hangs {
    window: Nanos,
    polled_at: Nanos,
    /// Whether any trigger has fired, other than for threads that were found waiting.
    pub has_fired: bool,
    /// The rules and threads that fired when the thread was found waiting, and has not run since.
    /// They must not fire again when it is found again, as after a pause of `sched` or a thaw.
    found: FxHashSet<(usize, TaskId)>,
    /// The rules that each open call has fired, by its task and its start.
    calls: FxHashMap<(TaskId, Nanos), Vec<String>>,
    /// The same for each open request, by its task and its id.
    requests: FxHashMap<(TaskId, i64), Vec<String>>,
}

impl Hangs {
    pub fn new(start: Nanos, window: Nanos) -> Self {
        let (found, calls, requests) = Default::default();
        Self { window, polled_at: start, has_fired: false, found, calls, requests }
    }

    /// Returns whether the trigger is for a call that never returned or a request that was never
    /// answered, and that already fired this rule while it hung.
    pub fn is_repeat(&self, trigger: &Trigger) -> bool {
        let rules = trigger.task().and_then(|task| match trigger.request_id {
            Some(id) => self.requests.get(&(task, id)),
            None => self.calls.get(&(task, trigger.ts)),
        });
        trigger.unfinished && rules.is_some_and(|rules| rules.contains(&trigger.rule))
    }

    /// Returns the triggers of the open rows that hang. A hang fires when it is about to
    /// outlast the window, or at the `last` poll, since it may never end.
    ///
    /// Many blocked threads are merely idle, and their incident must not follow one that matters
    /// and so pass for the newest. So a wait that was found under way fires as soon as it reaches
    /// its threshold, and a wait fires at the last poll only if nothing else has fired.
    pub fn poll(
        &mut self,
        (now, last): (Nanos, bool),
        rules: &Rules,
        catalog: &Catalog,
        mut open: impl FnMut(OpenQuery) -> Rows,
    ) -> Vec<Trigger> {
        let then = std::mem::replace(&mut self.polled_at, now);
        let mut fired = Vec::new();
        let had_fired = self.has_fired;
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.can_hang()) {
            let limit = rule.threshold.max(self.window);
            let is_due = last && (!had_fired || !matches!(rule.condition, Condition::Blocked(_)));
            let begun = then - limit..now - if is_due { rule.threshold } else { limit };
            fired.extend(rules.check_stuck(index, &open(OpenQuery::Begun(begun)), now, catalog));

            let found = open(OpenQuery::Found(then - rule.threshold..now - rule.threshold));
            let found = rules.check_stuck(index, &found, now, catalog).into_iter();
            let new = found.filter(|it| it.task().is_some_and(|id| self.found.insert((index, id))));
            fired.extend(new.map(|trigger| Trigger { preexisting: true, ..trigger }));
        }
        self.has_fired |= fired.iter().any(|trigger| !trigger.preexisting);
        self.found.retain(|&(_, task)| catalog.task(task).is_some());
        self.calls.retain(|&(task, _), _| catalog.task(task).is_some());
        self.requests.retain(|&(task, _), _| catalog.task(task).is_some());
        for trigger in &fired {
            let rules = match (trigger.task(), trigger.request_id, &trigger.function) {
                (Some(task), Some(id), _) => self.requests.entry((task, id)),
                (Some(task), _, Some(_)) => self.calls.entry((task, trigger.ts)),
                _ => continue,
            };
            rules.or_default().push(trigger.rule.clone());
        }
        fired
    }

    /// Forgets the hangs that these rows have ended.
    pub fn note(&mut self, rows: &Rows, rules: &Rules) {
        if !self.calls.is_empty() {
            rows.calls.iter().for_each(|call| _ = self.calls.remove(&(call.task_id, call.ts)));
        }
        if !self.requests.is_empty() {
            for request in &rows.requests {
                self.requests.remove(&(request.task_id, request.request_id.0));
            }
        }
        if self.found.is_empty() {
            return;
        }
        for wait in rows.waits.iter().filter(|wait| wait.cut && wait.cpu.is_some()) {
            for index in 0..rules.iter().count() {
                self.found.remove(&(index, wait.task_id));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flight::rule::Rule;
    use tracer_format::fixtures::{request, task};
    use tracer_format::schema::{
        Call, CallId, Ended, ProcessId, Protocol, Request, RequestEnded, Side, Task, ThreadId,
    };

    #[test]
    fn only_a_servers_slow_request_fires_and_one_that_hangs_fires_once() {
        let condition = Condition::Request("*".into());
        let rule = Rule { text: "request:*>20ns".into(), condition, threshold: 20 };
        let rules = Rules::new(&[rule], &[], 9).unwrap();
        let mut catalog = Catalog::default();
        catalog.add(&Rows { tasks: vec![task(1, 1, "web")], ..Rows::default() });
        let served = |id, ts, end| request(id, 1, Side::Server, "GET /a", ts, end);
        let unanswered = |ended, it: Request| Request { dur: None, seen_dur: it.dur, ended, ..it };
        let turn = |it| Request { protocol: Protocol::Unknown, name: Some(":443".into()), ..it };
        let hung = [
            served(1, 10, 205),
            Request { open_ended: true, ..served(2, 10, 205) },
            Request { side: Side::Client, ..served(3, 10, 205) },
            turn(served(4, 10, 205)),
        ];

        let mut hangs = Hangs::new(0, 100);
        let fired = hangs.poll((205, false), &rules, &catalog, |open| {
            let cut = hung.clone().map(|it| unanswered(RequestEnded::Cut, it));
            let mut requests = [&cut[..], &[turn(served(5, 10, 15))]].concat();
            requests.retain(|it| matches!(&open, OpenQuery::Begun(time) if time.contains(&it.ts)));
            Rows { requests, ..Rows::default() }
        });
        let facts = |it: &Trigger| (it.request_id.unwrap(), it.dur.unwrap(), it.unfinished);
        assert_eq!(Vec::from_iter(fired.iter().map(facts)), [(1, 195, true)]);
        assert_eq!(fired[0].request.as_deref(), Some("GET /a"));

        let mut requests = Vec::from(hung.map(|it| unanswered(RequestEnded::Closed, it)));
        requests.extend([served(6, 10, 30), served(7, 10, 31), turn(served(8, 10, 50))]);
        requests.push(unanswered(RequestEnded::Closed, served(9, 10, 60)));
        let (rows, mut fired) = (Rows { requests, ..Rows::default() }, Vec::new());
        rules
            .check(&rows, &catalog, |it| fired.extend((!hangs.is_repeat(&it)).then(|| facts(&it))));
        assert_eq!(fired, [(7, 21, false), (8, 40, false), (9, 50, true)]);
        hangs.note(&rows, &rules);
        assert!(hangs.requests.is_empty());
    }

    #[test]
    fn a_rule_names_a_request_as_explain_does() {
        let mut catalog = Catalog::default();
        catalog.add(&Rows { tasks: vec![task(1, 1, "web")], ..Rows::default() });
        let requests = vec![request(1, 1, Side::Server, "GET /users/{id}", 10, 50)];
        let rows = Rows { requests, ..Rows::default() };
        let fires = |typed: &str| {
            let condition = Condition::Request(typed.into());
            let rules =
                Rules::new(&[Rule { text: typed.into(), condition, threshold: 20 }], &[], 9);
            let mut fired = false;
            rules.unwrap().check(&rows, &catalog, |_| fired = true);
            fired
        };
        assert_eq!(["/users/{id}", "get /users/*", "/users/42?x=y"].map(fires), [true; 3]);
        assert_eq!(["POST /users/{id}", "/users/me", "/users"].map(fires), [false; 3]);
    }

    #[test]
    fn a_call_that_is_killed_past_its_threshold_fires_once() {
        let condition = Condition::Call("handle".into());
        let rule = Rule { text: "call:handle>20ns".into(), condition, threshold: 20 };
        let rules = Rules::new(&[rule], &["handle".into()], 1).unwrap();
        let mut catalog = Catalog::default();
        let task = Task::bare(TaskId(1), ThreadId(1), ProcessId(1), 0, "worker".into());
        catalog.add(&Rows { tasks: vec![task], ..Rows::default() });
        let killed = |(ts, seen_dur)| Call {
            call_id: CallId(ts),
            ts,
            dur: None,
            task_id: TaskId(1),
            end_task_id: None,
            goroutine: None,
            function: "handle".into(),
            module: "/bin/app".into(),
            depth: None,
            ended: Ended::Unwound,
            cpu_dur: None,
            args: None,
            text_args: None,
            retval: None,
            own_thread: true,
            seen_dur: Some(seen_dur),
            async_id: None,
        };
        let calls = [(10, 200), (180, 30), (200, 10)].map(killed);

        let mut hangs = Hangs::new(0, 100);
        let hung = hangs.poll((205, false), &rules, &catalog, |open| {
            let is_asked =
                |call: &&Call| matches!(&open, OpenQuery::Begun(it) if it.contains(&call.ts));
            Rows { calls: calls.iter().filter(is_asked).cloned().collect(), ..Rows::default() }
        });
        assert_eq!(Vec::from_iter(hung.iter().map(|it| it.ts)), [10]);

        let (rows, mut fired) = (Rows { calls: calls.into(), ..Rows::default() }, Vec::new());
        rules.check(&rows, &catalog, |it| {
            fired.extend((!hangs.is_repeat(&it)).then_some((it.ts, it.dur, it.unfinished)));
        });
        assert_eq!(fired, [(180, Some(30), true)]);
        hangs.note(&rows, &rules);
        assert!(hangs.calls.is_empty());
    }
}
