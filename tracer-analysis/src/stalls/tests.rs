use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::script::By::{self, Nothing, Packet, Thread, Timer};
use crate::script::{MS, Script, US};
use tracer_format::fixtures::{call, gap};
use tracer_format::schema::{Call, Class, Ended};

const END: Nanos = 6000 * MS;
const ACCEPT: &str = "select: next_request; main";
const QUERY: &str = "poll: receive; query; handle; main";
const READ: &str = "epoll_wait: wait_for_events; read_command; main";
const ROW_LOCK: &str = "epoll_wait: wait_for_events; wait_for_row; update; main";
const MUTEX: &str = "futex: pthread_mutex_lock in /lib/libc.so.6; transfer; worker";
const CONDITION: &str = "futex: pthread_cond_wait in /lib/libc.so.6; take; worker";

/// A request comes to `app` 20 ms after its last answer, and `app` asks `db`. `cron` and `pool` are decoys.
struct Shop {
    script: Script,
    /// The time since which `app` and `db` have been idle.
    now: Nanos,
}

impl Shop {
    fn new() -> Self {
        let mut script = Script::new(&["app", "db", "cron", "pool", "other"]);
        script.waits(3, 0..900 * MS, "nanosleep: tick", Timer);
        script.waits(3, 901 * MS..2900 * MS, "nanosleep: tick", Timer);
        script.waits(3, 2901 * MS..END, "nanosleep: tick", Nothing).waits(
            4,
            0..END,
            CONDITION,
            Nothing,
        );
        Self { script, now: 0 }
    }

    /// Adds a request that comes after `pause`. `db` spends `dur` on it, in the way that `during`
    /// scripts.
    fn request(
        &mut self,
        pause: Nanos,
        dur: Nanos,
        during: impl FnOnce(&mut Script, Range<Nanos>),
    ) -> &mut Self {
        let (came, asked) = (self.now + pause, self.now + pause + 50 * US);
        let answered = (asked + dur).min(END);
        self.script.waits(1, self.now..came, ACCEPT, Packet).waits(
            2,
            self.now..asked,
            READ,
            Thread(1),
        );
        let by = if answered < END { Thread(2) } else { Nothing };
        self.script.waits(1, asked + US..answered, QUERY, by);
        during(
            &mut self.script,
            asked + 10 * US..if answered < END { answered - 10 * US } else { END },
        );
        self.now = answered + 50 * US;
        self
    }

    fn serves_until(&mut self, until: Nanos) -> &mut Self {
        while self.now + 30 * MS < until {
            self.request(20 * MS, 2 * MS, |_, _| {});
        }
        self
    }

    fn with(dur: Nanos, during: impl FnOnce(&mut Script, Range<Nanos>)) -> Script {
        Self::new().serves_until(2000 * MS).request(20 * MS, dur, during).serves_until(END).end()
    }

    fn end(&mut self) -> Script {
        if self.now < END {
            self.script.waits(1, self.now..END, ACCEPT, Nothing).waits(
                2,
                self.now..END,
                READ,
                Nothing,
            );
        }
        self.script.clone()
    }
}

fn found_in(script: &Script, time: Range<Nanos>) -> Vec<String> {
    let (_stored, selection) = script.open(END);
    let stalls = stalls(&selection, &StackIndex::read(&selection.trace).unwrap(), time).unwrap();
    let describe = |stall: &Stall| {
        let kind = stall.kind.as_str();
        let unfinished = if stall.unfinished { " unfinished" } else { "" };
        format!("{} {kind}{unfinished}", selection.tasks.all()[stall.subject.task].comm)
    };
    stalls.found.iter().map(describe).chain(stalls.pause.map(|_| "pause".into())).collect()
}

fn found(script: &Script) -> Vec<String> {
    found_in(script, 0..END)
}

fn waits(place: &str, by: By) -> impl FnOnce(&mut Script, Range<Nanos>) {
    move |script, time| {
        script.waits(2, time, place, by);
    }
}

#[test]
fn a_healthy_service_has_no_stall_when_its_load_pauses_or_ends() {
    assert_eq!(found(&Shop::new().serves_until(END).end()), [""; 0]);
    assert_eq!(found(&Shop::new().serves_until(1000 * MS).end()), ["pause"]);
    let paused = Shop::new()
        .serves_until(1000 * MS)
        .request(3000 * MS, MS, |_, _| {})
        .serves_until(END)
        .end();
    assert_eq!(found(&paused), ["pause"]);
}

#[test]
fn the_thread_that_waited_for_the_cause_comes_first() {
    let second = 1000 * MS;
    assert_eq!(
        found(&Shop::with(second, waits(ROW_LOCK, Thread(5))))[..2],
        ["app wait", "db wait"]
    );
    assert_eq!(
        found(&Shop::with(second, waits("stopped", Thread(5))))[..2],
        ["app wait", "db stopped"]
    );
    assert_eq!(
        found(&Shop::with(second, waits("fsync: commit", Packet)))[..2],
        ["app wait", "db wait"]
    );
    assert_eq!(
        found(&Shop::with(second, waits("nanosleep: nap; update; run; main", Timer)))[..2],
        ["app wait", "db wait"]
    );
    assert_eq!(found(&Shop::with(second, |_, _| {}))[..2], ["app wait", "db busy"]);
}

#[test]
fn a_wait_that_never_ends_is_a_stall_unless_it_is_for_work() {
    let stuck = Shop::with(END, waits(ROW_LOCK, Nothing));
    assert_eq!(found(&stuck), ["app wait unfinished", "db wait unfinished"]);
}

#[test]
fn only_what_touches_the_time_in_question_is_found() {
    let script = Shop::with(1000 * MS, waits("stopped", Thread(5)));
    assert_eq!(found_in(&script, 2900 * MS..3900 * MS)[0], "app wait");
    assert_eq!(found_in(&script, 4000 * MS..5000 * MS), [""; 0]);
}

#[test]
fn what_a_thread_always_does_does_not_stand_out() {
    let mut shop = Shop::new();
    while shop.now < 5000 * MS {
        shop.request(300 * MS, 150 * MS, |_, _| {});
    }
    assert_eq!(found(&shop.end()), [""; 0]);
}

#[test]
fn a_lock_is_a_stall_from_before_the_trace_unless_a_pool_queues_on_it_for_work() {
    let mut deadlock = Script::new(&["server", "server"]);
    deadlock.waits(1, 0..END, MUTEX, Nothing).waits(2, 0..END, CONDITION, Nothing);
    assert_eq!(found(&deadlock), ["server wait unfinished"]);
    let mut pool = Script::new(&["server", "server"]);
    pool.waits(1, 0..END, &MUTEX.replace("transfer", "take"), Nothing).waits(
        2,
        0..END,
        CONDITION,
        Nothing,
    );
    assert_eq!(found(&pool), [""; 0]);
}

#[test]
fn a_runtime_that_parks_its_threads_in_several_ways_is_idle_in_all() {
    let park = |from| format!("futex: pthread_cond_wait in /lib/libc.so.6; park; {from}; run");
    let mut script = Script::new(&["runtime", "runtime"]);
    for n in 0..100 {
        let (ts, is_long) = (n * 20 * MS + if n > 50 { 2000 * MS } else { 0 }, n == 50);
        let (dur, from) = if is_long { (2000 * MS, "after_a_call") } else { (5 * MS, "find_work") };
        script.waits(1, ts + US..ts + dur, &park(from), Thread(2));
        script.waits(1, ts + dur + US..ts + dur + 14 * MS, "epoll_wait: poll; run", Packet);
    }
    script.waits(1, 4000 * MS..END, &park("find_work"), Nothing);
    assert_eq!(found(&script), [""; 0]);
}

#[test]
fn a_file_lock_and_a_reader_that_has_fallen_behind_need_no_history() {
    for place in ["flock: lock_file; main", "write: log; main"] {
        let mut script = Script::new(&["brief", "holder"]);
        script.waits(1, 1000 * MS..3000 * MS, place, Thread(2));
        assert_eq!(found(&script), ["brief wait"], "{place}");
        let mut script = Script::new(&["stuck"]);
        assert_eq!(
            found(script.waits(1, 0..END, place, Nothing)),
            ["stuck wait unfinished"],
            "{place}"
        );
    }
}

#[test]
fn a_loop_that_backs_off_is_one_stall_though_no_sleep_is_long() {
    let backs_off = |script: &mut Script, time: Range<Nanos>| {
        for ts in (time.start..time.end - 50 * MS).step_by(50 * MS as usize) {
            script.waits(
                2,
                ts..ts + 49 * MS,
                "nanosleep: back_off; lock_table; update; main",
                Timer,
            );
        }
    };
    assert_eq!(found(&Shop::with(1000 * MS, backs_off))[..2], ["app wait", "db wait"]);
}

#[test]
fn a_gap_is_no_run() {
    let mut script = Shop::with(1000 * MS, |_, _| {});
    script.rows.gaps.push(gap(Class::Sched, 2000 * MS, 3000 * MS, Some(9)));
    assert!(!found(&script).contains(&"db busy".into()));
}

#[test]
fn what_lasts_throughout_comes_after_what_happened_in_the_trace() {
    let mut script = Shop::with(200 * MS, waits(ROW_LOCK, Thread(3)));
    script.waits(5, 0..END, "stopped", Nothing);
    assert_eq!(found(&script)[..3], ["app wait", "db wait", "other stopped unfinished"]);
}

#[test]
fn many_short_waits_for_a_cpu_add_up_for_the_victim_and_not_for_the_hog() {
    let mut shop = Shop::new();
    while shop.now < 5900 * MS {
        shop.request(5 * MS, 12 * MS, |script, time| {
            script.queues(2, time.start..time.start + 8 * MS, 5).queues(
                5,
                time.start + 8 * MS..time.end + 4 * MS,
                2,
            );
        });
    }
    assert_eq!(found(&shop.end()), ["db cpu"]);
}

#[test]
fn a_worker_that_does_not_get_back_to_its_queue_is_occupied_though_no_wait_is_long() {
    let mut shop = Shop::new();
    shop.serves_until(2000 * MS).request(20 * MS, 2 * MS, |_, _| {});
    for _ in 0..500 {
        let (asked, answered) = (shop.now + MS, shop.now + 3 * MS);
        shop.script.waits(2, shop.now..asked, READ, Thread(1)).waits(
            1,
            asked + US..answered,
            QUERY,
            Thread(2),
        );
        shop.now = answered + 50 * US;
    }
    assert_eq!(found(&shop.serves_until(END).end())[0], "app occupied");
}

#[test]
fn a_call_is_measured_against_its_function_and_counts_before_it_ends() {
    let mut script = Script::new(&["server", "reports"]);
    let calls = &mut script.rows.calls;
    calls.extend((0..50).map(|n| call(n, 1, "query", n * 10 * MS, Some(MS))));
    calls.extend((1..5).map(|n| call(50 + n, 2, "query", n * 1000 * MS, Some(300 * MS))));
    assert_eq!(found(&script), [""; 0]);
    let stuck = Call {
        ended: Ended::Cut,
        seen_dur: Some(1000 * MS),
        ..call(99, 1, "query", 5000 * MS, None)
    };
    script.rows.calls.push(stuck);
    assert_eq!(found(&script), ["server call unfinished"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::with_cases(24) })]

    #[test]
    fn however_work_arrives_only_an_injected_stall_is_found(
        pauses in prop::collection::vec(prop_oneof![9 => 2..40i64, 1 => 100..400i64], 40),
        injected in prop::option::of(20..39usize),
    ) {
        let mut shop = Shop::new();
        for (index, pause) in pauses.into_iter().enumerate() {
            match injected == Some(index) {
                true => shop.request(pause * MS, 300 * MS, waits(ROW_LOCK, Thread(5))),
                false => shop.request(pause * MS, pause * 50 * US % (2 * MS) + 100 * US, |_, _| {}),
            };
        }
        let mut found = found(&shop.end());
        found.retain(|it| it != "pause");
        prop_assert_eq!(found, if injected.is_some() { vec!["app wait", "db wait"] } else { vec![] });
    }

    #[test]
    fn nonsense_is_no_reason_to_panic(
        nonsense in prop::collection::vec((1..=2i64, any::<i64>(), any::<i64>(), any::<i64>(), any::<bool>()), 0..30),
    ) {
        let mut script = Shop::with(200 * MS, |_, _| {});
        for (thread, ts, dur, runq, small) in nonsense {
            let [ts, dur, runq] = [ts, dur, runq].map(|it| if small { it % END } else { it });
            let usual = script.rows.waits[5 + thread as usize].clone();
            script.rows.waits.push(Wait { ts, dur, runq_dur: Some(runq), ..usual });
        }
        let (_stored, selection) = script.open(END);
        let found = stalls(&selection, &StackIndex::read(&selection.trace).unwrap(), 0..END).unwrap().found;
        prop_assert!(found.iter().all(|stall| stall.subject.dur() > 0));
    }
}

#[test]
fn waits_without_a_stack_count_at_the_place_that_has_their_waker() {
    const COMMAND: &str = "read: main";
    const LOOK_UP: &str = "read: look_up; main";
    let mut script = Script::new(&["app", "cache", "shell"]);
    script.waits(1, 0..600 * MS, COMMAND, Thread(3));
    script.waits(1, 601 * MS..603 * MS, COMMAND, Thread(3));
    let mut now = 604 * MS;
    for round in 0..100 {
        let answered = now + 5100 * US + if round == 50 { 1500 * MS } else { 10 * US };
        script.waits(1, now..now + 5 * MS, "nanosleep: usleep; pace; main", Timer);
        script.waits(1, now + 5100 * US..answered, LOOK_UP, Thread(2));
        now = answered + 100 * US;
    }
    script.waits(1, now..END, COMMAND, Nothing);
    assert_eq!(found(&script), ["app wait"]);
}
