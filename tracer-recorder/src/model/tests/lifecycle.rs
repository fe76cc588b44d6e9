use bytemuck::{Zeroable, cast_slice};

use super::script::*;
use crate::records::*;
use tracer_format::check::check_rows;
use tracer_format::schema::{Class, GapReason};

const DEAD: Status = Status::plain(Status::DEAD);

fn exit(thread: u32, none_alive: bool, status: u32) -> Exit {
    let (key, none_alive) = (key(thread), none_alive.into());
    Exit {
        kind: kind::EXIT,
        key,
        none_alive,
        status,
        process_status: 7 << 8,
        cpu_time: 10,
        max_rss_pages: 2,
        ..Exit::zeroed()
    }
}

fn gone(thread: u32, cpu_time: u64) -> LastSwitch {
    LastSwitch { kind: kind::LAST_SWITCH, key: key(thread), cpu_time, ..LastSwitch::zeroed() }
}

fn map(script: &mut Script, ts: u64, pid: u32, start: u64, path: &str) {
    let mapped =
        Mapped { kind: synthetic_kind::MAPPED, pid, start, size: 0x4000, ..Mapped::zeroed() };
    script.with_tail(ts, 0, mapped, path.as_bytes());
}

/// Adds a sample whose stack keeps frame pointers.
fn sample(script: &mut Script, ts: u64, tid: u32, period: u64, chain: &[u64]) {
    const SP: u64 = 0x7000_0000;
    let callers = (1..).zip(chain.iter().skip(1));
    let stack = Vec::from_iter(callers.flat_map(|(depth, &caller)| [SP + 16 * depth, caller]));
    let [ip, lr] = [0, 1].map(|depth| chain.get(depth).copied().unwrap_or(0));
    let sample =
        StackRecord { tid, period, ..user_stack(kind::SAMPLE, [ip, SP, lr], 8 * stack.len()) };
    script.with_tail(ts, 0, sample, cast_slice(&stack));
}

#[test]
fn two_threads_that_both_find_none_alive_make_one_process_exit() {
    let mut script = Script::starting_with([running(10, 0), thread_of(10, running(11, 1))]);
    script.at(200, 0, exit(10, true, 9));
    script.at(201, 1, exit(11, true, 0));
    for (thread, cpu) in [(10, 0), (11, 1)] {
        script.at(210 + u64::from(cpu), cpu, switch(thread, DEAD, IDLE));
        script.at(210 + u64::from(cpu), cpu, gone(thread, 15));
    }
    let rows = script.end(300);
    let exits = rows.exits.iter().map(|e| {
        (e.process_exit, e.code, e.signal, e.thread_cpu_dur, e.process_cpu_dur, e.max_rss)
    });
    assert_eq!(
        exits.collect::<Vec<_>>(),
        [
            (false, None, Some(9), Some(15), None, None),
            (true, Some(7), None, Some(15), Some(30), Some(8192))
        ]
    );
    assert_eq!(timeline(&rows, 10), ["100-210 run exited"]);
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let mut script = Script::starting_with([running(10, 0), running(11, 1)]);
    script.at(200, 1, switch(11, DEAD, IDLE));
    script.at(200, 1, gone(11, 0));
    let parent = ProcessKey(10);
    script.at(
        300,
        0,
        Task { cause: Task::FORKED, creator: key(10), parent, process: ProcessKey(99), ..task(11) },
    );
    let rows = script.end(400);
    let lives: Vec<_> = rows.tasks.iter().filter(|task| task.pid == Some(11)).collect();
    assert!(lives[0].process_id != lives[1].process_id && lives[0].thread_id != lives[1].thread_id);
    assert_eq!(lives[1].parent_process_id, Some(rows.tasks[0].process_id));
    assert_eq!(timeline(&rows, 11), ["100-200 run exited", "300-400 wait new cut"]);
}

#[test]
fn threads_are_traced_for_just_the_time_that_their_process_is_inside() {
    let mut script = Script::starting_with([]);
    let moved = |flags| Task { cause: Task::GROUP_MOVED, flags, ..task(10) };
    script.with_tail(200, 0, moved(Task::IN_SCOPE), b"in\0");
    // The other thread is described late, and gets no record for the next two moves.
    script.with_tail(250, 1, thread_of(10, running(11, 1)), b"in\0");
    script.with_tail(300, 0, moved(0), b"b\0a\0");
    script.with_tail(400, 0, moved(Task::IN_SCOPE), b"in\0");
    let rows = script.end(500);
    assert_eq!(timeline(&rows, 11), ["200-300 run running", "400-500 run running"]);
    let places = rows
        .tasks
        .iter()
        .filter(|task| task.tid == Some(11))
        .map(|task| (task.since, task.cgroup.as_deref().unwrap()));
    assert_eq!(places.collect::<Vec<_>>(), [(200, "/in"), (300, "/a/b"), (400, "/in")]);
    assert_eq!(check_rows(&rows, true), [""; 0]);
}

#[test]
fn threads_change_container_with_their_leader() {
    let mut script = Script::starting_with([task(10), thread_of(10, task(11))]);
    let moved = Task { cause: Task::GROUP_MOVED, ..task(10) };
    script.with_tail(200, 0, moved, b"web\0containers\0");
    script.with_tail(300, 0, moved, b"host\0");
    let rows = script.end(400);
    let tasks = rows.tasks.iter().filter(|task| task.tid == Some(11));
    let places: Vec<_> = tasks.map(|task| (task.since, task.container.as_deref())).collect();
    assert_eq!(places, [(100, None), (200, Some("web")), (300, None)]);
}

#[test]
fn addresses_are_named_by_what_was_mapped_then() {
    let mut script = Script::starting_with([running(10, 0)]);
    script.at(200, 0, NewImage { kind: synthetic_kind::NEW_IMAGE, pid: 10, ..NewImage::zeroed() });
    map(&mut script, 201, 10, 0x10000, "/bin/work");
    map(&mut script, 202, 10, 0x20000, "/lib/old");
    script.at(203, 0, Task { cause: Task::EXECED, ..running(10, 0) });
    script.at(210, 0, Task { cause: Task::FORKED, creator: key(10), ..task(11) });
    sample(&mut script, 220, 10, 1, &[0x21000, 0x11000, 0x999999, 0x10010]);
    map(&mut script, 230, 10, 0x21000, "/lib/new");
    sample(&mut script, 240, 10, 1, &[0x21000, 0x20010]);
    sample(&mut script, 250, 11, 1, &[0x21000]);
    let rows = script.end(300);
    let stacks: Vec<_> = rows.stacks.iter().map(|stack| stack.functions.join(" < ")).collect();
    assert_eq!(stacks, ["/lib/old#1 < /bin/work#0", "/lib/new#0 < /lib/old#0", "/lib/old#1"]);
    let programs: Vec<_> = rows.tasks.iter().map(|task| task.exe.as_deref()).collect();
    assert_eq!(programs, [None, Some("/bin/work"), Some("/bin/work")]);
}

#[test]
fn cycles_become_time_at_the_measured_speed() {
    let mut script = Script::starting_with([running(10, 0)]);
    // The CPU runs four cycles a nanosecond, where the first guess was two.
    (1..=100).for_each(|n| sample(&mut script, 1000 * n, 10, 4000, &[]));
    let rows = script.end(200_000);
    assert_eq!((rows.samples[0].cpu_dur, rows.samples[99].cpu_dur), (Some(2000), Some(1000)));
}

#[test]
fn threads_past_the_limit_are_a_counted_gap() {
    let mut script = Script::starting_with([running(10, 0)]);
    script.max_threads = 3;
    (11..16)
        .for_each(|n| script.at(200, 0, Task { cause: Task::FORKED, creator: key(10), ..task(n) }));
    script.at(300, 1, switch(IDLE, DEAD, 15));
    let rows = script.end(400);
    let gap = &rows.gaps[0];
    assert_eq!(
        (rows.forks.len(), gap.class, gap.reason, gap.lost),
        (2, Class::Lifecycle, GapReason::RateLimited, Some(3))
    );
    assert_eq!(check_rows(&rows, true), [""; 0]);
}
