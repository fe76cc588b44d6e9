use std::ops::Range;

use crate::critical_path::{Segment, ThreadState, Woken, critical_path};
use crate::retries::Sites;
use crate::script::{By, MS, Readied, Script, go};
use crate::subject::Subject;
use crate::{Selection, Task};
use tracer_format::fixtures::{call, gap};
use tracer_format::schema::{
    AsyncId, AsyncRuntime, AsyncState, Call, Class, Nanos, RequestEnded, RequestId, TaskId,
};

const END: Nanos = 1000;
const LOCK: &str = "mutex: sync.(*Mutex).Lock; main.item; net/http.(*conn).serve";

/// Threads 1 to 3 are one process, and threads 4 and 5 are one each.
fn script() -> Script {
    let mut script = Script::new(&["app", "app", "app", "backend", "other"]);
    script.joins_process(1, 1..4);
    script
}

/// Returns each segment's time, and a text such as `g1 mutex > g2 on 3 running`.
pub fn segments(selection: &Selection, subject: &Subject) -> Vec<(Range<Nanos>, String)> {
    let who = |task: &Task, id: Option<AsyncId>| match id {
        Some(id) => format!("g{}", id.number()),
        None => format!("t{}", task.task_id.0),
    };
    let describe = |segment: &Segment| {
        let via = String::from_iter(segment.via.iter().map(|it| {
            let why = it.duty.awaited().map(|_| "answer").or(it.duty.queue().map(|it| it.as_str()));
            let why = why.or(it.blocked.reason_name()).unwrap_or("?");
            format!("{} {why} > ", who(it.task, it.async_task.as_ref().map(|it| it.id)))
        }));
        let id = segment.async_task.as_ref().map(|it| it.id);
        let state = match &segment.state {
            ThreadState::Running if id.is_some() => {
                format!("running on {}", segment.task.task_id.0)
            }
            ThreadState::Running => "running".into(),
            ThreadState::Queued(_) => "runq".into(),
            ThreadState::Throttled(_) => "throttled".into(),
            ThreadState::Blocked(..) if segment.duty.awaited().is_some() => "answer".into(),
            ThreadState::Blocked(blocked, woken) => {
                let until = match woken {
                    Some(Woken::NotYet) => " forever".into(),
                    Some(Woken::Source(source)) => format!(" [{}]", source.as_str()),
                    _ => String::new(),
                };
                format!("{}{until}", blocked.reason_name().unwrap_or("?"))
            }
            ThreadState::Taken(taker) => taker.label(),
            ThreadState::Unknown(why) => format!("{why:?}"),
        };
        format!("{via}{} {state}", who(segment.task, id))
    };
    let (mut found, mut now) = (Vec::<(Range<Nanos>, String)>::new(), subject.time.start);
    let sites = Sites::read(&selection.trace).unwrap();
    critical_path(selection, &sites, std::slice::from_ref(subject), |segment| {
        assert!(segment.time.start == now && segment.time.end > now, "no tiling: {found:?}");
        now = segment.time.end;
        match (found.last_mut(), describe(segment)) {
            (Some((time, last)), text) if *last == text => time.end = now,
            (_, text) => found.push((segment.time.clone(), text)),
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(now, subject.time.end, "no tiling: {found:?}");
    found
}

fn path_of(script: &Script, end: Nanos, subject: impl Fn(&Selection) -> Subject) -> Vec<String> {
    let (_stored, selection) = script.open(end);
    let unit = end / END;
    let tell =
        |(time, text): (Range<_>, _)| format!("{}..{} {text}", time.start / unit, time.end / unit);
    segments(&selection, &subject(&selection)).into_iter().map(tell).collect()
}

/// Returns the path of goroutine 1.
fn path(script: &Script, time: Range<Nanos>) -> Vec<String> {
    path_of(script, END, |_| Subject {
        async_id: Some(go(1, 1)),
        ..Subject::of_task(0, time.clone())
    })
}

fn path_of_request(script: &Script) -> Vec<String> {
    path_of(script, END, |it| Subject::request(it, RequestId(1)).unwrap())
}

#[test]
fn a_task_that_changes_threads_and_blocks_in_the_kernel_has_one_account() {
    let mut script = script();
    script.carries(1, go(1, 1), 0..100);
    script.parks(go(1, 1), 100..100, "", Readied::Never).state = AsyncState::Yielded;
    script.is_ready_until(200);
    script.carries(2, go(1, 2), 0..200);
    script.carries(2, go(1, 1), 200..900);
    script.queues(2, 300..400, 5).waits(2, 500..800, "read", By::Thread(4));
    assert_eq!(
        path(&script, 0..900),
        [
            "0..100 g1 running on 1",
            "100..200 g1 runtime > g2 running on 2",
            "200..300 g1 running on 2",
            "300..400 g1 runq",
            "400..500 g1 running on 2",
            "500..800 g1 io > t4 running",
            "800..900 g1 running on 2"
        ]
    );
}

/// The main goroutine lives from 200 to 800, while the main thread idles.
fn go_command() -> Script {
    let mut script = script();
    script.forks(4, 1, 100);
    script.carries(1, go(1, 1), 200..300);
    script.parks(go(1, 1), 300..700, "sleep", Readied::Timer);
    script.carries(2, go(1, 1), 700..800);
    script.waits(1, 300..850, "epoll_wait", By::Timer).exits(1, 900);
    script
}

#[test]
fn a_wait_for_a_go_child_leads_to_its_main_goroutine_and_not_to_its_idle_thread() {
    let mut script = go_command();
    script.waits(4, 150..900, "wait4", By::Thread(1));
    assert_eq!(
        path_of(&script, END, |_| Subject::of_task(3, 150..900)),
        [
            "150..200 t4 child > t1 running",
            "200..300 t4 child > g1 running on 1",
            "300..700 t4 child > g1 sleep [timer]",
            "700..800 t4 child > g1 running on 2",
            "800..850 t4 child > t1 poll [timer]",
            "850..900 t4 child > t1 running"
        ]
    );
}

#[test]
fn a_go_command_is_its_thread_before_and_after_its_main_goroutine() {
    let command = |_: &Selection| Subject {
        async_id: Some(go(1, 1)),
        is_process: true,
        ..Subject::of_task(0, 150..900)
    };
    assert_eq!(
        path_of(&go_command(), END, command),
        [
            "150..200 t1 running",
            "200..300 g1 running on 1",
            "300..700 g1 sleep [timer]",
            "700..800 g1 running on 2",
            "800..850 t1 poll [timer]",
            "850..900 t1 running"
        ]
    );
}

#[test]
fn a_mutex_leads_to_its_holder_and_on_to_a_throttled_backend() {
    let mut script = script();
    script.parks(go(1, 1), 100..900, LOCK, Readied::Task(go(1, 2)));
    script.parks(go(1, 2), 50..850, "net", Readied::Thread(4));
    script.carries(2, go(1, 2), 850..950);
    script.parks(go(4, 7), 0..200, "sleep", Readied::Timer);
    script.carries(4, go(4, 7), 200..860);
    script.queues(4, 300..800, 5);
    let wait = script.rows.waits.last_mut().unwrap();
    (wait.throttled_dur, wait.runq_dur) = (Some(500), Some(0));
    let expected = [
        "100..200 g1 mutex > g2 net > g7 sleep [timer]",
        "200..300 g1 mutex > g2 net > g7 running on 4",
        "300..800 g1 mutex > g2 net > g7 throttled",
        "800..850 g1 mutex > g2 net > g7 running on 4",
        "850..900 g1 mutex > g2 running on 2",
    ];
    assert_eq!(path(&script, 100..900), expected);
    assert_eq!(path(&script, 100..300), expected[..2]);
}

#[test]
fn a_thread_that_a_task_woke_goes_on_with_that_task_and_not_its_carrier() {
    let mut script = script();
    script.waits(5, 100..900, "read", By::Thread(1));
    script.carries(1, go(1, 2), 0..800);
    script.parks(go(1, 1), 0..800, "sleep", Readied::Timer);
    script.carries(1, go(1, 1), 800..900);
    script.carries(1, go(1, 2), 900..END);
    let path = |end| path_of(&script, END, |_| Subject::of_task(4, 100..end));
    assert_eq!(
        path(900),
        ["100..800 t5 io > g1 sleep [timer]", "800..900 t5 io > g1 running on 1"]
    );
    assert_eq!(path(500), ["100..500 t5 io > g1 sleep [timer]"]);
}

#[test]
fn a_fan_out_goes_through_the_last_to_finish_back_to_its_creation() {
    let mut script = script();
    script.carries(1, go(1, 1), 0..30);
    for (child, created, thread, end) in [(2, 10, 2, 900), (3, 20, 3, 400)] {
        script.spawns(go(1, child), created..created, Readied::Task(go(1, 1)));
        script.carries(thread, go(1, child), created..end).end_state = AsyncState::Exited;
    }
    script.parks(go(1, 1), 30..400, "channel", Readied::Task(go(1, 3)));
    script.carries(1, go(1, 1), 400..410);
    script.parks(go(1, 1), 410..900, "channel", Readied::Task(go(1, 2)));
    assert_eq!(
        path(&script, 0..900),
        ["0..10 g1 running on 1", "10..900 g1 channel > g2 running on 2"]
    );
}

#[test]
fn a_helper_that_is_waited_for_after_the_work_is_not_the_long_step() {
    let mut script = script();
    script.carries(1, go(1, 1), 0..880);
    script.spawns(go(1, 2), 10..10, Readied::Task(go(1, 1)));
    script.parks(go(1, 2), 10..880, "net", Readied::Net);
    script.carries(2, go(1, 2), 880..900).end_state = AsyncState::Exited;
    script.parks(go(1, 1), 880..900, "other", Readied::Task(go(1, 2)));
    assert_eq!(
        path(&script, 0..900),
        ["0..880 g1 running on 1", "880..900 g1 other > g2 running on 2"]
    );
}

#[test]
fn a_convoy_of_any_length_is_one_wait_for_the_task_that_kept_the_mutex() {
    let (mut script, last) = (script(), 3000);
    let turn = |number: u64| 10_000 - number as Nanos;
    for number in 1..last {
        script.parks(
            go(1, number),
            turn(number) - 6000..turn(number),
            LOCK,
            Readied::Task(go(1, number + 1)),
        );
        script.carries(1, go(1, number), turn(number)..turn(number) + 1);
    }
    script.carries(2, go(1, last), 0..turn(last) + 1);
    let (_stored, selection) = script.open(20_000);
    let found =
        segments(&selection, &Subject::async_task(&selection, AsyncId(1), 0..20_000).unwrap());
    assert_eq!(found[0], (3999..7001, "g1 mutex > g3000 running on 2".into()));
    assert_eq!((found.len(), &*found[1].1), (3000, "g1 mutex > g2999 running on 1"));
}

#[test]
fn a_task_that_took_the_mutex_past_its_queue_did_not_hold_it_while_it_idled() {
    let mut script = script();
    script.carries(2, go(1, 2), 0..700);
    script.parks(go(1, 3), 50..700, LOCK, Readied::Task(go(1, 2)));
    script.carries(2, go(1, 3), 700..800);
    script.parks(go(1, 1), 100..900, LOCK, Readied::Task(go(1, 4)));
    script.carries(3, go(1, 4), 700..900);
    let expected = ["100..700 g1 mutex > g2 running on 2", "700..900 g1 mutex > g4 running on 3"];

    let mut idled = script.clone();
    idled.parks(go(1, 4), 0..700, "net: net.(*conn).Read; net/http.(*conn).serve", Readied::Net);
    assert_eq!(path(&idled, 100..900), expected);
    script.spawns(go(1, 4), 700..700, Readied::Thread(1));
    assert_eq!(path(&script, 100..900), expected);
}

#[test]
fn a_ready_task_waits_for_the_one_that_blocks_its_thread() {
    let mut script = script();
    script.parks(go(1, 1), 0..100, "sleep", Readied::Timer);
    script.is_ready_until(900);
    script.carries(1, go(1, 2), 50..900);
    script.waits(1, 60..890, "nanosleep", By::Timer);
    script.carries(1, go(1, 1), 900..950);
    script.carries(2, go(1, 3), 0..END);
    assert_eq!(path(&script, 100..890), ["100..890 g1 runtime > g3 running on 2"]);

    // Unlike Go, tokio does not replace a thread that blocks.
    script.rows.async_runs.iter_mut().for_each(|run| run.runtime = AsyncRuntime::Tokio);
    script.rows.async_waits.iter_mut().for_each(|wait| wait.runtime = AsyncRuntime::Tokio);
    assert_eq!(path(&script, 100..890), ["100..890 g1 runtime > g2 sleep [timer]"]);
}

#[test]
fn a_task_of_tokio_waits_for_a_poll_only_while_no_thread_is_seen_to_poll() {
    let mut script = script();
    script.parks(go(1, 1), 0..900 * MS, "net", Readied::Net);
    script.carries(1, go(1, 1), 900 * MS..950 * MS);
    script.carries(1, go(1, 2), 100 * MS..900 * MS);
    script.waits(1, 0..100 * MS, "epoll_wait", By::Packet);
    script.waits(1, 100 * MS..900 * MS, "nanosleep", By::Timer);
    let path = |mut script: Script| {
        script.rows.async_runs.iter_mut().for_each(|run| run.runtime = AsyncRuntime::Tokio);
        script.rows.async_waits.iter_mut().for_each(|wait| wait.runtime = AsyncRuntime::Tokio);
        path_of(&script, END * MS, |it| Subject::async_task(it, go(1, 1), 0..900 * MS).unwrap())
    };
    assert_eq!(
        path(script.clone()),
        ["0..100 g1 net [net]", "100..900 g1 unpolled > g2 sleep [timer]"]
    );

    let mut polled = script.clone();
    polled.parks(go(1, 3), 0..800 * MS, "sleep", Readied::Timer);
    assert_eq!(path(polled), ["0..800 g1 net [net]", "800..900 g1 unpolled > g2 sleep [timer]"]);

    script.carries(2, go(1, 3), 0..MS);
    script.waits(2, MS..900 * MS, "epoll_wait", By::Packet);
    assert_eq!(path(script), ["0..900 g1 net [net]"]);
}

#[test]
fn a_ready_task_follows_a_thread_that_the_kernel_holds_back_and_blames_no_idle_one() {
    let mut script = script();
    script.parks(go(1, 1), 0..100, "sleep", Readied::Timer);
    script.is_ready_until(900);
    script.carries(1, go(1, 1), 900..950);
    script.waits(1, 0..300, "futex", By::Timer).queues(1, 300..900, 5);
    script.carries(2, go(1, 3), 0..END);
    script.waits(2, 0..END, "read", By::Nothing);
    assert_eq!(path(&script, 100..900), ["100..300 g1 runtime", "300..900 g1 runtime > t1 runq"]);
}

#[test]
fn open_waits_gaps_and_the_edges_of_parts_are_what_they_are() {
    let mut script = script();
    script.parks(go(1, 1), 0..100, "channel", Readied::Never);
    script.parks(go(1, 1), 100..200, "channel", Readied::Task(go(1, 2))).cut = true;
    script.carries(2, go(1, 2), 0..200);
    script.rows.gaps.push(gap(Class::Async, 250, 300, None));
    script.parks(go(1, 1), 400..END, LOCK, Readied::Never);
    assert_eq!(
        path(&script, 0..END),
        ["0..200 g1 channel > g2 running on 2", "200..400 g1 Gap", "400..1000 g1 mutex forever"]
    );
}

/// Goroutine 1 serves request 1, which comes at 0 and is read at `read`.
fn serving(read: Nanos) -> Script {
    let mut script = script();
    let request = script.serves(1, "GET /item", 0..900);
    (request.async_id, request.end_async_id) = (Some(go(1, 1)), Some(go(1, 1)));
    request.queue_dur = Some(read);
    script
}

#[test]
fn a_timeout_still_leads_into_the_request_that_was_being_served() {
    let mut script = serving(0);
    script.carries(1, go(1, 1), 0..100);
    script.asks(2, "GET /price", 110..850, [1, 3]).ended = RequestEnded::Closed;
    script.serves(4, "GET /price", 110..990);
    script.spawns(go(1, 9), 790..790, Readied::Timer);
    script.carries(2, go(1, 9), 790..810);
    script.parks(go(1, 1), 100..800, "select", Readied::Task(go(1, 9)));
    script.carries(1, go(1, 1), 800..900);
    assert_eq!(
        path_of_request(&script)[1..4],
        [
            "100..110 g1 select [timer]",
            "110..790 g1 answer > t4 running",
            "790..800 g1 select > g9 running on 2"
        ]
    );
}

#[test]
fn a_request_that_the_runtime_did_not_poll_for_waits_for_its_threads() {
    let mut script = serving(810);
    script.parks(go(1, 1), 0..800, "net", Readied::Net);
    script.carries(1, go(1, 2), 0..800);
    script.carries(1, go(1, 1), 800..900);
    assert_eq!(path_of_request(&script)[0], "0..800 g1 socket > g1 runtime > g2 running on 1");
}

#[test]
fn a_request_goes_from_its_reader_to_its_handler_and_on_to_a_writer_of_many() {
    let mut script = serving(0);
    script.rows.requests[0].end_async_id = Some(go(1, 3));
    script.carries(1, go(1, 1), 0..50);
    script.spawns(go(1, 2), 40..40, Readied::Task(go(1, 1)));
    script.carries(2, go(1, 2), 40..850);
    script.carries(3, go(1, 3), 0..700);
    script.parks(go(1, 3), 700..850, "select", Readied::Task(go(1, 2)));
    script.carries(3, go(1, 3), 850..900);
    assert_eq!(
        path_of_request(&script),
        ["0..40 g1 running on 1", "40..850 g2 running on 2", "850..900 g3 running on 3"]
    );
}

#[test]
fn without_its_runs_a_goroutine_is_followed_as_far_as_it_was_seen() {
    let (mut script, id) = (script(), go(1, 1));
    script.samples_task(1, id, 5 * MS..100 * MS, "main.hash");
    script.waits(1, 100 * MS..300 * MS, "fsync", By::Timer);
    script.rows.waits[0].async_id = Some(id);
    // It parks, and its thread runs another, idles, and runs what is never sampled.
    script.samples_task(1, go(1, 2), 305 * MS..310 * MS, "main.other");
    script.samples_task(1, id, 315 * MS..320 * MS, "main.hash");
    script.waits(1, 316 * MS..320 * MS, "futex", By::Timer);
    script.samples_task(1, id, 325 * MS..330 * MS, "main.hash");
    script.samples_task(1, id, 395 * MS..400 * MS, "main.hash");
    let asked = script.asks(2, "GET", 500 * MS..800 * MS, [0, 2]);
    (asked.async_id, asked.end_async_id) = (Some(id), Some(id));
    script.serves(4, "GET", 500 * MS..800 * MS);
    let own = Call {
        own_thread: false,
        goroutine: Some(1),
        async_id: Some(id),
        end_task_id: Some(TaskId(2)),
        ..call(1, 1, "main.handle", 0, Some(900 * MS))
    };
    assert_eq!(
        path_of(&script, END * MS, |it| Subject::of_call(it, own.clone()).unwrap()),
        [
            "0..100 g1 running on 1",
            "100..300 g1 disk [timer]",
            "300..500 g1 NoThread",
            "500..800 g1 answer > t4 running",
            "800..900 g1 NoThread"
        ]
    );
}
