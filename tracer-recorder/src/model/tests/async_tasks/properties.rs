//! Compares the rows of a simulated runtime with its truth.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracer_format::excerpt::Slice;
use tracer_format::schema::{AsyncWait, Classes, Nanos, ParkReason};

use super::simulation::{Runtime, Step, Stretch};
use super::*;
use crate::model::tests::excerpts::record;

type Steps = Vec<(Step, u32, usize, u64)>;

fn steps(is_lossy: bool) -> impl Strategy<Value = Steps> {
    let step = prop_oneof![
        8 => Just(Step::Spawn),
        40 => prop::sample::select(&[PARK, PARK, PARK, YIELD, EXIT][..]).prop_map(Step::Switch),
        16 => any::<bool>().prop_map(|by_timer| Step::Wake { by_timer }),
        2 => Just(Step::Pause),
        6 => prop::bool::weighted(0.2).prop_map(move |is_full| Step::Pressure(is_full && is_lossy)),
        1 => Just(if is_lossy { Step::Toggle } else { Step::Flush }),
        1 => Just(Step::Redescribe),
        1 => Just(Step::Flush),
        2 => Just(Step::Cut),
    ];
    prop::collection::vec(
        (step, 0..CPUS, 0..64usize, prop_oneof![1..50u64, 1..2_000_000u64]),
        0..300,
    )
}

fn run(steps: Steps) -> (Runtime, u64) {
    let mut runtime = Runtime::new();
    steps.into_iter().for_each(|(step, cpu, pick, delay)| runtime.step(step, cpu, pick, delay));
    let end = runtime.finish();
    (runtime, end)
}

/// Returns the true stretch that holds the whole of a row.
#[track_caller]
fn true_stretch(life: &[Stretch], ts: Nanos, dur: Nanos, thread: Option<u32>) -> Stretch {
    let holds = |it: &&Stretch| it.from <= ts as u64 && (ts + dur) as u64 <= it.to;
    let found = life.iter().filter(holds).find(|it| it.thread == thread);
    *found.unwrap_or_else(|| panic!("{ts}+{dur} on {thread:?} is not in {life:?}"))
}

/// Asserts that whatever a row says is true.
fn assert_true(rows: &Rows, truth: &Runtime, is_whole: bool) {
    let tid = |task| task_row(rows, task).tid.unwrap() as u32;
    let life = |id: tracer_format::schema::AsyncId| &truth.truth[&(id.number() as u64)];
    for run in &rows.async_runs {
        true_stretch(life(run.async_id), run.ts, run.dur, Some(tid(run.task_id)));
    }
    for wait @ &AsyncWait { ts, dur, .. } in &rows.async_waits {
        let Stretch { ready, waker, .. } = true_stretch(life(wait.async_id), ts, dur, None);
        let queued_from = wait.runq_dur.map(|queued| (ts + dur - queued) as u64);
        if wait.reason == Some(ParkReason::Gc) {
            let covers = |&(from, to): &(u64, u64)| {
                // A part can begin after the pause, and then holds only the queueing.
                from <= ts as u64 && queued_from.unwrap() <= to.max(ts as u64)
            };
            assert!(ready <= Some(ts as u64) && truth.pauses.iter().any(covers), "{wait:?}");
        } else if wait.runq_dur > Some(0) || is_whole && queued_from.is_some() {
            assert_eq!(queued_from, ready.map(|ready| ready.max(ts as u64)), "{wait:?}");
        }
        if let Some(task) = wait.waker_task_id {
            let (thread, carried) = waker.unwrap();
            let named = wait.waker_async_id.map(|id| id.number() as u64);
            assert!(tid(task) == thread && (named == carried || named.is_none() && !is_whole));
        }
    }
}

fn time_in(rows: &Rows) -> (Nanos, Nanos) {
    (rows.async_runs.iter().map(|it| it.dur).sum(), rows.async_waits.iter().map(|it| it.dur).sum())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..Config::default() })]

    #[test]
    fn without_losses_the_rows_are_the_whole_truth(steps in steps(false)) {
        let (mut truth, end) = run(steps);
        let rows = std::mem::replace(&mut truth.script, script()).replay(512, |_| {});
        prop_assert_eq!(check_rows(&rows, true), [""; 0]);
        assert_true(&rows, &truth, true);
        let total = |is_run: bool| {
            let all = truth.truth.values().flatten().filter(|it| it.thread.is_some() == is_run);
            all.map(|it| (it.to.min(end) - it.from) as Nanos).sum()
        };
        prop_assert_eq!((time_in(&rows), rows.gaps.len()), ((total(true), total(false)), 0));
    }

    #[test]
    fn with_losses_rows_tile_and_none_is_wrong(steps in steps(true)) {
        let (mut truth, _) = run(steps);
        let rows = std::mem::replace(&mut truth.script, script()).replay(512, |_| {});
        prop_assert_eq!(check_rows(&rows, true), [""; 0]);
        assert_true(&rows, &truth, false);
        prop_assert_eq!(rows.gaps.iter().filter_map(|gap| gap.lost).sum::<i64>(), truth.lost as i64);
    }

    #[test]
    fn each_part_is_valid_and_together_they_hold_all_the_time(steps in steps(false)) {
        let (mut truth, _) = run(steps);
        let (mut slice, mut parts) = (Slice::new(100, Classes::ALL), vec![Rows::default()]);
        let (whole, _) = record(std::mem::replace(&mut truth.script, script()), |cut, now, catalog| {
            let part = parts.last_mut().unwrap();
            if now.is_none() {
                return part.append(slice.take(&cut.buffered, catalog).rows);
            }
            let [last, first] = slice.cut(cut, catalog);
            part.append(last.rows);
            parts.push(first.rows);
        });
        let mut total = (0, 0);
        for part in &parts {
            prop_assert_eq!(check_rows(part, true), [""; 0]);
            assert_true(part, &truth, false);
            total = (total.0 + time_in(part).0, total.1 + time_in(part).1);
        }
        prop_assert_eq!(total, time_in(&whole));
    }
}
