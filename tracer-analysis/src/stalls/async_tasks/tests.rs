//! Plants one stall at a time in a scripted server, among tasks that are idle or always slow.

use std::ops::Range;

use crate::report::by_async;
use crate::script::Readied::{self, Net, Never, Task, Timer};
use crate::script::{By, MS, Script, US, go};
use crate::stack_index::StackIndex;
use crate::stalls::{Kind, Stall, stalls};
use tracer_format::fixtures::gap;
use tracer_format::schema::{AsyncId, AsyncRuntime, AsyncState, AsyncWait, Class, Nanos};

const END: Nanos = 6000 * MS;
const NEXT_REQUEST: &str = "net: runtime.gopark; net.(*conn).Read; http.read; serve";
const QUERY: &str = "net: runtime.gopark; net.(*conn).Read; db.query; item; mux.ServeHTTP; serve";
const MUTEX: &str = "mutex: runtime.gopark; sync.(*Mutex).Lock; item; mux.ServeHTTP; serve";
const AUDIT: &str = "channel: runtime.gopark; audit; item; mux.ServeHTTP; serve";

struct Server {
    script: Script,
    tasks: u64,
}

impl Server {
    /// Task 1 is a connection that is kept alive, and is quiet for two seconds in the end.
    fn new() -> Self {
        let mut this = Self { script: Script::new(&["app", "app"]), tasks: 0 };
        this.script.joins_process(1, 1..3);
        let connection = this.task();
        for at in (0..4000).step_by(20).map(|at| at * MS) {
            this.parks(connection, "serve", at + US..at + 5 * MS, NEXT_REQUEST, Net);
            // The connection spends longer on its database than on waiting for requests.
            this.parks(connection, "serve", at + 5 * MS + US..at + 20 * MS, QUERY, Net);
            this.runs(connection, "serve", at..at + US);
        }
        this.parks(connection, "serve", 0..US, "select: serve", Net);
        this.parks(connection, "serve", 4000 * MS..5900 * MS, NEXT_REQUEST, Net);
        let (ticker, sync) = (this.task(), this.task());
        for at in (0..5).map(|second| 200 * MS + second * 1000 * MS) {
            this.parks(ticker, "janitor", at..at + 999 * MS, "channel: janitor", Timer);
            this.parks(
                sync,
                "sync",
                at..at + 300 * MS,
                "select: http.get; ask; sync",
                Task(ticker),
            );
            this.parks(sync, "sync", at + 301 * MS..at + 999 * MS, "channel: sync", Timer);
        }
        this.has_idle_workers(3);
        this
    }

    fn has_idle_workers(&mut self, count: usize) {
        for _ in 0..count {
            let worker = self.task();
            self.parks(worker, "mailer", MS..END, "channel: take; mailer", Never);
        }
    }

    fn task(&mut self) -> AsyncId {
        self.tasks += 1;
        go(1, self.tasks)
    }

    fn parks(
        &mut self,
        id: AsyncId,
        name: &str,
        time: Range<Nanos>,
        place: &str,
        by: Readied,
    ) -> &mut AsyncWait {
        let wait = self.script.parks(id, time, place, by);
        wait.name = Some(name.into());
        wait
    }

    fn runs(&mut self, id: AsyncId, name: &str, time: Range<Nanos>) {
        self.script.carries(1, id, time).name = Some(name.into());
    }

    /// Adds new connections that all wait in one way until 3 s, the first for a second.
    fn holds_up(mut self, count: Nanos, place: &str, detail: &str) -> Self {
        for late in 0..count {
            let (id, time) = (self.task(), 2000 * MS + late * MS..3000 * MS + late * US);
            self.parks(id, "serve", time, place, Task(go(1, 2))).detail =
                (!detail.is_empty()).then(|| detail.into());
        }
        self
    }

    fn in_tokio(mut self) -> Self {
        let rows = &mut self.script.rows;
        rows.async_runs.iter_mut().for_each(|run| run.runtime = AsyncRuntime::Tokio);
        for wait in &mut rows.async_waits {
            (wait.runtime, wait.stack_id) = (AsyncRuntime::Tokio, None);
        }
        self
    }

    fn found(&self) -> Vec<String> {
        let (_stored, selection) = self.script.open(END);
        let stacks = StackIndex::read(&selection.trace).unwrap();
        let describe = |stall: &Stall| {
            let what = format!("{} for {}", stall.kind.as_str(), stall.subject.dur() / MS);
            let Kind::Task(task) = &stall.kind else { return what };
            assert_eq!(stall.subject.async_id, Some(task.id));
            format!("{} x{} {what}", task.name.as_deref().unwrap(), task.others + 1)
        };
        let stalls = stalls(&selection, &stacks, 0..END).unwrap();
        stalls.found.iter().chain(&stalls.pause).map(describe).collect()
    }
}

#[test]
fn idle_connections_tickers_pools_and_what_is_always_slow_are_no_stalls() {
    assert_eq!(Server::new().found(), [""; 0]);
    assert_eq!(Server::new().in_tokio().found(), [""; 0]);
    // Nor is a goroutine that only watches for the end of a long request.
    let mut server = Server::new();
    for (at, dur) in (0..50).map(|at| (at * 20 * MS, MS)).chain([(2000 * MS, 900 * MS)]) {
        let id = server.task();
        server.parks(id, "watch", at..at + dur, "select: runtime.selectgo; watch", Task(go(1, 1)));
    }
    assert_eq!(server.found(), [""; 0]);
}

#[test]
fn the_tasks_that_one_cause_holds_up_do_not_make_it_usual() {
    for (place, detail) in [(MUTEX, ""), (QUERY, ""), (AUDIT, "chan send"), ("gc", "")] {
        let found = Server::new().holds_up(300, place, detail).found();
        assert_eq!(found, ["serve x300 parked for 1000"], "{place}");
    }
    assert_eq!(
        Server::new().holds_up(300, "sleep: item; mux.ServeHTTP; serve", "").found(),
        [""; 0]
    );
    let in_tokio = Server::new().holds_up(2, MUTEX, "").in_tokio();
    assert_eq!(in_tokio.found(), ["serve x2 parked for 1000"]);
}

#[test]
fn a_long_wait_in_the_runtimes_queue_is_a_stall_unless_it_is_a_batchs_or_a_chores() {
    let queued = |state, by| {
        let mut server = Server::new();
        let id = server.task();
        server.parks(id, "serve", 1000 * MS..1001 * MS, QUERY, by).state = state;
        server.script.is_ready_until(1401 * MS);
        server.found()
    };
    assert_eq!(queued(AsyncState::Parked, Net), ["serve x1 runtime_queue for 400"]);
    assert_eq!(queued(AsyncState::Parked, Timer), [""; 0]);
    assert_eq!(queued(AsyncState::Yielded, Net), [""; 0]);
}

#[test]
fn a_long_run_is_whole_across_flushes_and_blocks_only_an_executor() {
    let with_long_run = |thread, name: &str| {
        let mut server = Server::new();
        let id = server.task();
        for (at, end_state) in [(4500, AsyncState::Running), (4590, AsyncState::Exited)] {
            let run = server.script.carries(thread, id, at * MS..(at + 90) * MS);
            (run.name, run.end_state) = (Some(name.into()), end_state);
        }
        server
    };
    assert_eq!(with_long_run(1, "serve").found(), ["serve x1 kept_thread for 180"]);
    assert_eq!(with_long_run(1, "readStdin").found(), [""; 0]);
    assert_eq!(with_long_run(1, "load").in_tokio().found(), ["load x1 blocked_executor for 180"]);
    // The second thread is one of the pool for blocking work.
    assert_eq!(with_long_run(2, "load").in_tokio().found(), [""; 0]);
}

#[test]
fn a_runtimes_thread_may_wait_for_tasks_but_not_for_a_disk() {
    let with_wait = |place: &str, has_gap: bool| {
        let mut server = Server::new();
        server.script.waits(2, 1000 * MS..2000 * MS, place, By::Thread(1));
        server.script.rows.gaps.extend(has_gap.then(|| gap(Class::Async, 0, 3000 * MS, None)));
        server.found()
    };
    let lock = "futex: runtime.lock2; runtime.schedule";
    assert_eq!(with_wait(lock, false), [""; 0]);
    assert_eq!(with_wait(lock, true), ["wait for 1000"]);
    assert_eq!(with_wait("fsync: save", false), ["wait for 1000"]);
}

#[test]
fn a_crowd_of_parked_tasks_is_one_row_of_a_report_and_does_not_lead_it() {
    let mut server = Server::new().holds_up(5, MUTEX, "");
    server.has_idle_workers(crate::script::quick_or_wide(70_000, 300_000));
    assert_eq!(server.found(), ["serve x5 parked for 1000"]);
    let (_stored, selection) = server.script.open(END);
    let rows = Vec::from_iter(by_async(&selection, None).unwrap().rows());
    let shown = rows.iter().map(|row| (&*row.label, row.reason.unwrap(), row.idle));
    let expected = [
        ("serve", "mutex", false),
        ("serve", "net", false),
        ("sync", "select", false),
        ("mailer", "channel", true),
        ("janitor", "channel", true),
        ("sync", "channel", true),
        ("serve", "net", true),
        ("serve", "select", true),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
    assert_eq!((rows[0].delay_dur, rows[1].delay_dur), (rows[0].parked_dur, 0));
}
