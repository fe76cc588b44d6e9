//! The parents of requests that async tasks make. Thread 20 carries every task.

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syscalls::Sysno;
use tracer_common::async_tasks::{async_event::*, async_runtime, park_reason, ready_source};
use tracer_format::schema::Side;

use super::network::*;
use super::parents::{inbound, outbound, parent, parents};
use crate::model::tests::script::*;
use crate::records::{AsyncEvent, kind};

const WRITER: u64 = 50;
const READER: u64 = 51;

impl Network {
    /// Tasks whose numbers differ only in the last digit have the same function.
    fn event(&mut self, event: u8, task: u64, reason: u8) {
        let (runtime, source, entry) = (async_runtime::GO, ready_source::CALLER, task / 10);
        let blank = AsyncEvent { kind: kind::ASYNC, key: key(20), ..AsyncEvent::zeroed() };
        self.record(AsyncEvent { event, task, reason, runtime, source, entry, ..blank }, "");
    }

    /// Runs a task until it parks. The thread then sleeps, so no rule for threads applies.
    fn run(&mut self, task: u64, work: impl FnOnce(&mut Self)) {
        self.run_until(task, (PARK, park_reason::SELECT), work);
    }

    fn run_until(&mut self, task: u64, (end, reason): (u8, u8), work: impl FnOnce(&mut Self)) {
        self.event(START, task, 0);
        work(self);
        self.event(end, task, reason);
        self.sleep(20, Sysno::futex);
    }

    fn call(&mut self, number: u32) {
        let mut end = outbound(number, 20);
        self.write(&mut end, &get("/db"));
        self.read(&mut end, OK);
    }
}

/// Returns a process in which tasks 1 and 2 have each read a request from the connection of that number.
fn serving() -> (Network, [End; 2]) {
    let mut network = Network::of([task(20)]);
    let mut ends = [1, 2].map(|number| inbound(number, 20));
    for (task, end) in (1..).zip(&mut ends) {
        network.run(task, |it| it.read(end, &get("/a")));
    }
    (network, ends)
}

#[test]
fn each_task_calls_for_its_own_request() {
    let (mut network, [mut first, _]) = serving();
    [2, 1, 3].into_iter().for_each(|task| network.run(task, |it| it.call(task as u32)));
    network.run(1, |it| it.write(&mut first, OK));
    network.run(1, |it| it.call(4));
    assert_eq!(parents(network), [Some(2), Some(1), None, None]);
}

#[test]
fn a_request_belongs_to_the_task_that_reads_its_name() {
    let (mut network, [mut end, _]) = serving();
    network.run(1, |it| it.write(&mut end, OK));
    network.run(9, |it| it.read(&mut end, "G"));
    network.run(1, |it| it.read(&mut end, &get("/a")[1..]));
    network.run(1, |it| it.call(1));
    network.run(1, |it| it.write(&mut end, OK));
    assert_eq!(parents(network), [Some(1)]);
}

#[test]
fn a_task_that_turns_out_to_be_an_event_loop_loses_its_children() {
    let (mut network, [_, mut second]) = serving();
    [1, 2].into_iter().for_each(|task| network.run(task, |it| it.call(task as u32)));
    network.run(1, |it| it.read(&mut inbound(3, 20), &get("/a")));
    network.run(7, |it| it.write(&mut second, OK));
    assert_eq!(parents(network), [None, None]);
}

#[test]
fn what_a_task_flushes_for_another_is_not_its_own() {
    let (mut network, _) = serving();
    let mut shared = outbound(1, 20);
    network.run(1, |it| it.write(&mut shared, &[get("/mine"), get("/theirs")].concat()));
    [1, 2].into_iter().for_each(|task| network.run(task, |it| it.read(&mut shared, OK)));
    assert_eq!(parents(network), [Some(1), None]);
}

#[test]
fn a_connections_tasks_work_for_the_one_at_both_ends() {
    let (select, mutex) = (park_reason::SELECT, park_reason::MUTEX);
    for (reason, receiver, expected) in [(select, 1, Some(1)), (select, 2, None), (mutex, 1, None)]
    {
        let (mut network, _) = serving();
        let mut end = outbound(1, 20);
        network.run_until(WRITER, (PARK, reason), |_| {});
        network.run(1, |it| it.event(READY, WRITER, 0));
        network.run(WRITER, |it| it.write(&mut end, &get("/db")));
        network.run(READER, |it| {
            it.read(&mut end, OK);
            [receiver, 1].into_iter().for_each(|task| it.event(READY, task, 0));
        });
        assert_eq!(parents(network), [expected]);
    }
}

#[test]
fn a_helper_counts_only_if_it_is_awaited_and_ends_without_having_worked_for_others() {
    for (readied, end, expected) in
        [(&[1][..], EXIT, Some(1)), (&[], EXIT, None), (&[2, 1], EXIT, None), (&[1], PARK, None)]
    {
        let (mut network, _) = serving();
        network.run(1, |it| it.event(SPAWN, 8, 0));
        network.run(8, |it| it.event(SPAWN, 9, 0));
        network.run_until(9, (EXIT, 0), |it| {
            it.call(1);
            it.event(READY, 8, 0);
        });
        network.run_until(8, (end, 0), |it| {
            it.call(2);
            readied.iter().for_each(|&task| it.event(READY, task, 0));
        });
        assert_eq!(parents(network), [expected; 2]);
    }
}

#[test]
fn the_last_helper_of_a_group_vouches_for_those_with_its_function() {
    let (mut network, _) = serving();
    network.run(1, |it| [10, 20, 11].into_iter().for_each(|task| it.event(SPAWN, task, 0)));
    network.run_until(10, (EXIT, 0), |it| it.call(1));
    network.run_until(20, (EXIT, 0), |it| it.call(2));
    network.run_until(11, (EXIT, 0), |it| {
        it.call(3);
        it.event(READY, 1, 0);
    });
    assert_eq!(parents(network), [Some(1), None, Some(1)]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(20), ..Config::with_cases(200) })]

    /// Each step moves one handler on. Its connections share its number, and so does its task unless
    /// it is one of those that a single task serves.
    #[test]
    fn no_child_gets_the_wrong_parent(
        steps in prop::collection::vec(0..6usize, 0..200),
        in_one_task in 0..4u32,
    ) {
        let mut network = Network::of([task(20)]);
        let mut all = Vec::from_iter((1..=6).map(|it| (it, inbound(it, 20), outbound(it, 20), 0)));
        for index in steps {
            let (number, inbound, outbound, step) = &mut all[index];
            network.run((*number).max(in_one_task).into(), |it| match *step % 4 {
                0 => it.read(inbound, &get("/a")),
                1 => it.write(outbound, &get("/db")),
                2 => it.read(outbound, OK),
                _ => it.write(inbound, OK),
            });
            *step += 1;
        }
        let rows = network.end();
        for child in of_side(&rows, Side::Client) {
            let own = child.connection / 2 - 1000;
            let found = parent(&rows, child).map(|parent| parent.connection / 2);
            prop_assert!(found == Some(own) || found.is_none() && own <= i64::from(in_one_task));
        }
    }
}
