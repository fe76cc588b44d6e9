//! Puts the headline of a path into sentences.

use super::objects;
use super::unknowns::cannot_tell;
use crate::units::{duration, quantity};
use tracer_analysis::explain::{
    Action, Actor, Awaited, Cause, Clause, Code, CollectionTime, Command, Line, PathSummary,
    PathTree, Peer, PoolFinding, Relation, Role, RuntimeCode, StateShare, ThreadState, Unknown,
};

/// Returns the sentences that follow the opening one.
pub fn sentences(path: &PathSummary, has_all_in_scope: bool) -> Vec<String> {
    let PathSummary { tree, headline, concurrent, .. } = path;
    let mut all = Vec::from_iter(headline.causes.iter().map(|it| cause(tree, it)));
    all.extend(headline.disks.iter().map(|it| super::disks::sentence(tree, it)));
    all.extend(headline.collection.map(|it| collection(tree, it)));
    all.extend(headline.memory.as_ref().map(|it| {
        format!(
            "The memory limit of {} cost {} ({:.0}%) in waits and reclaim.",
            it.limit.owner,
            duration(it.time),
            tree.share(it.time)
        )
    }));
    all.extend(headline.full_pools.iter().map(full_pool));
    all.extend(headline.in_socket.map(|time| {
        let extra = if tree.is_contrast { " longer" } else { "" };
        format!(
            "First it spent {}{extra} ({:.0}%) in the socket's queue.",
            duration(time),
            tree.share(time)
        )
    }));
    if let Some(function) = &headline.loop_holder {
        all.push(format!("Its event loop was held by {function}, in one call or in many."));
    }
    if headline.ends_in_loop_timeout {
        all.push("An event loop's timeout may be a delay that it chose, or the end of its patience with a peer.".into());
    }
    if let Some(unknown) = &headline.main_unknown {
        all.push(format!("The {}.", cannot_tell(unknown, tree, has_all_in_scope)));
    }
    if let Some((time, line)) = headline.inferred {
        all.push(format!(
            "The trace cannot tell for sure that {} of that was for this request: {} takes turns at its work, and only the order of its reads and writes suggests it.",
            duration(time),
            tree.thread_label(&tree.lines[line])
        ));
    }
    all.extend(headline.unseen_server.and_then(|line| unseen_server(tree, line)));
    if headline.lacks_sched {
        all.push("The trace cannot tell what the threads did meanwhile, as the class sched was not recorded.".into());
    }
    let whole = if tree.is_contrast { "extra time" } else { "path" };
    all.extend(shares(&headline.totals).map(|it| format!("In all, the {whole} was {it}.")));
    all.extend(shares(&headline.own_states).map(|it| format!("Meanwhile it was {it}.")));
    if let Some(stall) = concurrent {
        let dur = duration(stall.dur);
        let thread = stall.task.label();
        all.push(format!("At the same time, for {dur}, {thread} was {}.", stall.what));
    }
    all
}

fn collection(tree: &PathTree, time: CollectionTime) -> String {
    let parts = [
        (time.waiting, "in pauses and waits for it"),
        (time.working, "in its workers and in assists"),
    ];
    let parts = parts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(time, what)| format!("{} {what}", duration(*time)));
    format!(
        "Garbage collection took {:.0}% of the time: {}.",
        tree.share(time.total()),
        Vec::from_iter(parts).join(", and ")
    )
}

fn unseen_server(tree: &PathTree, line: usize) -> Option<String> {
    let request = tree.lines[line].requests.duty.awaited()?;
    let name = request.label();
    if tree.children(line).is_empty() {
        return Some(format!(
            "The trace lacks the server's end of {name}, which is on another host, outside the scope, or has not read it."
        ));
    }
    // The line names the task that answered, which the trace may know nothing of.
    request.remote.as_ref().map(|remote| format!("{name} was sent to {remote}."))
}

fn full_pool(PoolFinding { pool, is_overloaded }: &PoolFinding) -> String {
    let service = &pool.service;
    let busy = match pool.workers {
        1 => format!("The only worker of {service} was busy"),
        workers => format!("The pool of {service} was full: all {workers} workers were busy"),
    };
    let verdict = match is_overloaded {
        true => " There are too few for the load, or the work has become slower.",
        false => "",
    };
    format!("{busy} with other requests ({}).{verdict}", pool.serving.join(", "))
}

/// Returns `60% queued behind hog, 30% running`, or `None` for an empty list.
fn shares(states: &[(String, f64)]) -> Option<String> {
    let parts = Vec::from_iter(states.iter().map(|(label, share)| format!("{share:.0}% {label}")));
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Returns a sentence such as `For 80.0ms (96%) it was waiting on a futex for db, which was running.`
fn cause(tree: &PathTree, cause: &Cause) -> String {
    let clause = |clause: &Clause| {
        let is_plural = matches!(&clause.actor, Actor::Peer { peer, .. } if peer.is_plural);
        let was = if is_plural { "were" } else { "was" };
        actor(tree, &clause.actor) + &action(tree, was, &clause.action)
    };
    let time = duration(cause.time);
    let text = String::from_iter(cause.clauses.iter().map(clause));
    let objects = objects::sentence(&cause.objects);
    if tree.is_contrast {
        let kind = if tree.is_request { "request" } else { "call" };
        format!("For {time} longer than in a typical {kind}, it{text}.{objects}")
    } else {
        format!("For {time} ({:.0}%) it{text}.{objects}", tree.share(cause.time))
    }
}

fn actor(tree: &PathTree, actor: &Actor) -> String {
    match *actor {
        Actor::Subject => String::new(),
        Actor::Peer { ref peer, skipped: 0 } => format!("{}, which", for_peer(peer)),
        Actor::Peer { ref peer, skipped } => {
            let skipped = quantity(skipped as u64, "more thread", "more threads");
            format!(", by way of {skipped},{}, which", for_peer(peer))
        }
        Actor::Request(ref peer) => format!("{}, where it", for_peer(peer)),
        Actor::Taker(ref thread) => {
            format!(", while {}", thread.as_deref().unwrap_or("that thread"))
        }
        Actor::Step(line) => {
            let command = tree.commands[line].as_ref().map(Command::to_string);
            let step = command.unwrap_or_else(|| tree.thread_label(&tree.lines[line]));
            format!(" was waiting for {step}, which")
        }
    }
}

fn action(tree: &PathTree, was: &str, action: &Action) -> String {
    match action {
        Action::Was { line, code, awaited } => {
            let code = code.as_ref().map(in_code).unwrap_or_default();
            format!(" {was} {}{code}{}", state(tree, &tree.lines[*line]), for_awaited(awaited))
        }
        Action::Mixed(states) => {
            let part = |StateShare { label, code, awaited, percent }: &StateShare| {
                let code = code.as_ref().map(in_code).unwrap_or_default();
                format!("{label}{code}{} ({percent:.0}%)", for_awaited(awaited))
            };
            format!(" {was} {}", Vec::from_iter(states.iter().map(part)).join(", "))
        }
        Action::DroppedRequest => " did not give one, and went back to waiting for requests".into(),
    }
}

fn state(tree: &PathTree, line: &Line) -> String {
    match line.role {
        Role::Does(ThreadState::Unknown(Unknown::Gap)) => "in a gap".into(),
        Role::Does(ThreadState::Unknown(Unknown::Scope)) => "outside the scope".into(),
        Role::Does(ThreadState::Unknown(Unknown::NoThread)) if line.tasks.is_some() => {
            "not seen on any thread".into()
        }
        Role::Does(ThreadState::Unknown(Unknown::NoThread)) => "without a thread of its own".into(),
        _ => tree.state_label(line),
    }
}

fn in_code(code: &Code) -> String {
    const UNNAMED: &str = " code that has no names";
    match code {
        Code::Function(function) => format!(" {function}"),
        Code::InRuntime(code) => format!(" {}", with_caller(code)),
        Code::PausedIn(code) => format!(", in {}", with_caller(code)),
        Code::Place(place) => format!(", in {place}"),
        Code::ParkedIn(function) => format!(" in {function}"),
        Code::Unnamed { is_cause: false, .. } => UNNAMED.into(),
        Code::Unnamed { file: Some(file), .. } => {
            format!("{UNNAMED} (`tracer symbolize` adds them from the debug symbols of {file})")
        }
        Code::Unnamed { file: None, .. } => {
            format!("{UNNAMED} (its runtime can give them in a perf map, /tmp/perf-PID.map)")
        }
    }
}

fn with_caller(RuntimeCode { function, caller }: &RuntimeCode) -> String {
    let caller = caller.as_ref().map(|caller| format!(", called from {caller}"));
    format!("{function}{}", caller.unwrap_or_default())
}

fn for_awaited(awaited: &Awaited) -> String {
    match awaited {
        Awaited::Nobody => String::new(),
        Awaited::One(peer) => for_peer(peer),
        Awaited::Several(count, noun, relation) => {
            format!(" {} {count} {noun}s in turn", preposition(*relation))
        }
    }
}

fn preposition(relation: Relation) -> &'static str {
    match relation {
        Relation::Waker => "for",
        Relation::Unanswered => "for an answer from",
        Relation::Server => "from",
        Relation::Holder => "behind",
    }
}

fn for_peer(Peer { thread, command, relation, .. }: &Peer) -> String {
    let preposition = preposition(*relation);
    let command = command.as_ref().map(|command| format!(" ({command})"));
    format!(" {preposition} {thread}{}", command.unwrap_or_default())
}
