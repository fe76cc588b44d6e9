use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::script::{self, CPUS, Script, task_row};
use super::simulation::{Kernel, Step};
use crate::records::Status;
use tracer_format::check::check_rows;
use tracer_format::schema::{Class, GapReason, Rows, State};

pub type Steps = Vec<(Step, u32, usize, u64)>;

/// `pressure` is how full a ring can get: 1 drops switches, and 2 drops everything.
fn steps(pressure: u8) -> impl Strategy<Value = Steps> {
    steps_with(pressure, Step::Tick)
}

pub fn steps_with(pressure: u8, extra: Step) -> impl Strategy<Value = Steps> {
    let step = prop_oneof![
        12 => any::<bool>().prop_map(|blocks| Step::Switch { blocks }),
        6 => Just(Step::Wake),
        2 => any::<bool>().prop_map(|thread| Step::Fork { thread }),
        1 => Just(Step::Rename),
        1 => Just(Step::Exit),
        2 => Just(Step::Move),
        4 => (0..=pressure).prop_map(Step::Pressure),
        1 => Just(Step::Tick),
        1 => Just(extra),
    ];
    prop::collection::vec((step, 0..CPUS, 0..64usize, 1..50u64), 0..250)
}

pub fn run(steps: Steps) -> Kernel {
    let mut kernel = Kernel::new();
    steps.into_iter().for_each(|(step, cpu, pick, delay)| kernel.step(step, cpu, pick, delay));
    kernel.finish();
    kernel
}

/// Replays the steps, checks the invariants at every flush, and checks the rows against the truth.
fn replay(steps: Steps, batch_size: usize) -> Rows {
    let kernel = run(steps);
    let rows =
        kernel.script.replay(batch_size, |rows| assert_eq!(check_rows(rows, false), [""; 0]));
    assert_eq!(check_rows(&rows, true), [""; 0]);

    let lost: i64 =
        rows.gaps.iter().filter(|gap| gap.class == Class::Sched).filter_map(|gap| gap.lost).sum();
    assert_eq!(kernel.recorded + lost as u64, kernel.switches);
    let switches =
        rows.runs.iter().filter(|run| !matches!(run.end_state, State::Running | State::Unknown));
    assert_eq!(switches.count() as u64, kernel.recorded_leaving);

    let runs = rows.runs.iter().map(|run| (run.task_id, run.ts, run.dur, Some(run.cpu as u32)));
    let waits = rows.waits.iter().map(|wait| (wait.task_id, wait.ts, wait.dur, None));
    for (task, ts, dur, cpu) in runs.chain(waits) {
        let thread = task_row(&rows, task).tid.unwrap() as u32;
        let (start, end) = (ts as u64, (ts + dur) as u64);
        let happened = kernel.truth[&thread]
            .iter()
            .any(|&(from, to, on)| from <= start && end <= to && on == cpu);
        assert!(
            happened,
            "thread {thread} was not on {cpu:?} for {start}-{end}: {:?}",
            kernel.truth[&thread]
        );
    }
    rows
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn without_loss_there_is_no_gap_and_the_batch_size_does_not_matter(steps in steps(0)) {
        let rows = replay(steps.clone(), 512);
        prop_assert!(rows.gaps.is_empty());
        let whole = replay(steps, 1 << 20);
        prop_assert_eq!((rows.runs, rows.waits, rows.tasks), (whole.runs, whole.waits, whole.tasks));
    }

    #[test]
    fn lost_switches_are_counted_and_nothing_is_guessed(steps in steps(1)) {
        let rows = replay(steps, 1024);
        prop_assert!(rows.gaps.iter().all(|gap| gap.class == Class::Sched && gap.lost.is_some()));
    }

    #[test]
    fn nothing_is_guessed_when_lifecycle_records_are_lost_too(steps in steps(2)) {
        replay(steps, 1024);
    }

    #[test]
    fn nothing_is_guessed_while_sched_is_off(steps in steps_with(1, Step::Toggle)) {
        let rows = replay(steps, 1024);
        let toggles = rows.marks.iter().filter(|mark| mark.text.contains("disabled")).count();
        let gaps = Vec::from_iter(rows.gaps.iter().filter(|gap| gap.reason == GapReason::Disabled));
        prop_assert!(gaps.len() >= toggles);
        // A thread is described again an instant before the gap ends.
        let is_inside = |ts, dur| gaps.iter().any(|gap| ts + dur > gap.ts && ts < gap.ts + gap.dur - 1);
        prop_assert!(!rows.runs.iter().any(|run| is_inside(run.ts, run.dur)));
        prop_assert!(!rows.waits.iter().any(|wait| is_inside(wait.ts, wait.dur)));
    }

    /// Not even records that are out of order and contradict each other break the invariants.
    #[test]
    fn any_switches_in_any_order_keep_the_invariants(
        switches in prop::collection::vec((0..40u64, 0..CPUS, 8..16u32, 0..7u8, 8..16u32), 0..200),
    ) {
        let mut script = Script::starting_with((10..15).map(script::task));
        for (n, (jitter, cpu, prev, state, next)) in (0..).zip(switches) {
            // A thread that switches after its death has no life to tile.
            let status = Status::plain(if state == Status::DEAD { Status::STOPPED } else { state });
            script.at(101 + n * 5 + jitter, cpu, script::switch(prev, status, next));
            if n % 50 == 49 {
                script.tick(101 + n * 5);
            }
        }
        prop_assert_eq!(check_rows(&script.end(2000), true), [""; 0]);
    }
}
