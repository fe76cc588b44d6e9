//! Compares the charges with the truth of a simulated scheduler, and with staged cases.

use std::collections::BTreeMap;

use serde_json::json;

use super::simulation::{Moves, TICK, World, name, simulate};
use super::{Unit, neighbors, timeline};
use crate::{Filter, Moment, Selection, Window};
use tracer_format::fixtures::{Stored, gap, run, task, throttle, wait};
use tracer_format::schema::State::{Preempted, Running, Sleeping};
use tracer_format::schema::*;
use tracer_format::store::Trace;

const SEEDS: u64 = 12;

type Charges = BTreeMap<(String, String), Nanos>;

fn charges_in(stored: &Stored, from: Option<Nanos>, to: Option<Nanos>, filter: Filter) -> Charges {
    let trace = Trace::open(Some(&stored.path())).unwrap();
    let [from, to] = [from, to].map(|moment| moment.map(Moment::AfterStart));
    let window = Window::new(&trace, from, to).unwrap().unwrap();
    let selection = Selection::new(trace, window, filter).unwrap();
    let found = neighbors(&selection, Unit::Process).unwrap();
    let rows = found.charges.iter().filter(|charge| charge.dur > 0).map(|charge| {
        let other = format!("[{:?}]", charge.cause).to_lowercase();
        let culprit = charge.culprit.map_or(other, |group| group.name.to_string());
        ((found.victims[charge.victim].group.name.to_string(), culprit), charge.dur)
    });
    rows.collect()
}

fn store(rows: &Rows, end: Nanos, all: bool) -> Stored {
    Stored::new(rows.clone(), end, json!({"scope": {"all": all}}))
}

fn charges(world: &World, all: bool) -> Charges {
    charges_in(&store(&world.rows, world.end, all), None, None, Filter::default())
}

fn by_victim(charges: &Charges) -> BTreeMap<String, Nanos> {
    let mut sums = BTreeMap::new();
    charges.iter().for_each(|((victim, _), dur)| *sums.entry(victim.clone()).or_default() += dur);
    sums
}

/// Asserts that the charges add up and that none exceeds the truth, which also rules out `[idle]`.
/// Returns the percentage of the time that has a culprit.
#[track_caller]
fn assert_sound(world: &World, all: bool) -> Nanos {
    let (mut found, truth) = (charges(world, all), world.truth());
    assert_eq!(by_victim(&found), by_victim(&truth));
    found.retain(|(_, culprit), _| culprit != "[unknown]");
    for (pair, dur) in &found {
        assert!(Some(dur) <= truth.get(pair), "{pair:?}: {dur}, not {:?}", truth.get(pair));
    }
    100 * found.values().sum::<Nanos>() / truth.values().sum::<Nanos>()
}

#[test]
fn without_migration_the_charges_are_the_truth_in_any_order_of_rows() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Nobody);
        let truth = world.truth();
        assert!(truth.contains_key(&(name(1), "[throttled]".into())));
        if seed % 2 == 1 {
            world.rows.runs.sort_by_key(|run| run.task_id);
            world.rows.waits.reverse();
            world.rows.throttles.reverse();
        }
        assert_eq!(charges(&world, true), truth, "seed {seed}");
    }
}

#[test]
fn a_thread_that_migrates_while_queued_blames_no_unrelated_task() {
    for seed in 0..SEEDS {
        assert!(assert_sound(&simulate(seed, Moves::Preempted), true) > 50);
        assert!(assert_sound(&simulate(seed, Moves::Anybody), true) > 50);
    }
}

#[test]
fn recorded_migrations_blame_no_unrelated_task_and_a_single_one_is_exact() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Recorded);
        assert!(world.rows.waits.iter().any(|wait| wait.migrations > Some(1)));
        assert!(assert_sound(&world, true) > 30);
        // Sums over many waits could hide a wrong charge behind a missing one.
        for migrations in 2..5 {
            let mut world = simulate(seed, Moves::Recorded);
            world.keep_waits(|wait| wait.migrations == Some(migrations));
            if !world.truths.is_empty() {
                assert_sound(&world, true);
            }
        }
        world.keep_waits(|wait| wait.migrations < Some(2) && wait.throttled_dur == Some(0));
        assert_eq!(charges(&world, true), world.truth(), "seed {seed}");
    }
}

#[test]
fn a_task_outside_the_scope_is_charged_with_its_last_run_and_no_more() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Recorded);
        let outside = Vec::from_iter(world.rows.runs.extract_if(.., |run| run.task_id.0 > 4));
        world.keep_waits(|wait| wait.task_id.0 <= 4);
        let without = assert_sound(&world, false);
        for wait in &mut world.rows.waits {
            let end = (wait.cpu, wait.ts + wait.dur);
            let last = outside.iter().find(|run| (Some(run.cpu), run.ts + run.dur) == end);
            wait.prev_dur = last.map(|run| run.dur);
        }
        assert!(assert_sound(&world, false) > without, "seed {seed}");
    }
}

#[test]
fn a_quota_that_the_kernel_does_not_show_blames_no_neighbor() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Recorded);
        world.rows.throttles.clear();
        for wait in &mut world.rows.waits {
            wait.runq_dur = Some(wait.runq_dur.unwrap() + wait.throttled_dur.take().unwrap());
            wait.maybe_throttled = Some(wait.task_id.0 == 1);
        }
        assert!(assert_sound(&world, true) > 20);
        let limited = charges(&world, true).into_keys().filter(|pair| pair.0 == name(1));
        assert_eq!(Vec::from_iter(limited), [(name(1), "[unknown]".into())]);
    }
}

#[test]
fn without_the_times_of_throttles_no_neighbor_is_blamed_for_them() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Preempted);
        world.rows.throttles.retain(|throttle| throttle.ts / TICK % 3 == 0);
        assert!(assert_sound(&world, true) > 50);
    }
}

#[test]
fn time_that_the_scope_hides_is_never_idle() {
    for seed in 0..SEEDS {
        let mut world = simulate(seed, Moves::Preempted);
        world.rows.runs.retain(|run| run.task_id.0 <= 4);
        world.keep_waits(|wait| wait.task_id.0 <= 4);
        assert!((10..100).contains(&assert_sound(&world, false)));
        // The same must hold with `-a` in a PID namespace, which has no kernel threads.
        world.rows.tasks.retain(|task| task.kernel_thread != Some(true));
        assert_sound(&world, true);
    }
}

#[test]
fn time_that_a_gap_hides_is_never_idle() {
    let named = (0..SEEDS).map(|seed| {
        let mut world = simulate(seed, Moves::Nobody);
        for start in (5..150).step_by(10).map(|tick| tick * TICK) {
            world
                .rows
                .runs
                .retain(|run| run.cpu != 1 || !(start..start + 3 * TICK).contains(&run.ts));
            world.rows.gaps.push(gap(Class::Sched, start, start + 3 * TICK, None));
        }
        assert_sound(&world, true)
    });
    assert!((50..100).contains(&(named.sum::<Nanos>() / SEEDS as Nanos)));
}

#[test]
fn the_charges_add_up_to_the_runnable_time_in_any_window_whoever_is_chosen() {
    for seed in 0..SEEDS {
        let world = simulate(seed, Moves::Anybody);
        let stored = store(&world.rows, world.end, true);
        let (from, to) = (seed as Nanos * 3_141_593, world.end - seed as Nanos * 2_718_281);
        let mut runnable = BTreeMap::new();
        for wait in &world.rows.waits {
            let end = wait.ts + wait.dur;
            let start = end - wait.runq_dur.unwrap() - wait.throttled_dur.unwrap();
            *runnable.entry(name(wait.task_id.0)).or_default() +=
                (end.min(to) - start.max(from)).max(0);
        }
        runnable.retain(|_, dur| *dur > 0);
        let mut all = charges_in(&stored, Some(from), Some(to), Filter::default());
        assert_eq!(by_victim(&all), runnable);

        all.retain(|(victim, _), _| victim == "t2");
        let filter = Filter { pids: vec![2], ..Filter::default() };
        assert_eq!(charges_in(&stored, Some(from), Some(to), filter), all);
    }
}

const MS: Nanos = 1_000_000;

/// Returns the charges of `victim` (task 1) in milliseconds, in a trace of a whole machine that
/// also has `hog` (2) and `other` (3).
fn staged(runs: &[(i64, i32, Nanos, Nanos, State)], wait: Wait) -> serde_json::Value {
    let kernel = Task { kernel_thread: Some(true), ..task(3, 3, "other") };
    let runs = runs.iter().map(|&(id, cpu, ts, end, state)| run(id, cpu, ts * MS, end * MS, state));
    let rows = Rows {
        tasks: vec![task(1, 1, "victim"), task(2, 2, "hog"), kernel],
        runs: runs.collect(),
        waits: vec![wait],
        ..Rows::default()
    };
    let found = charges_in(&store(&rows, 10_000 * MS, true), None, None, Filter::default());
    found.into_iter().map(|((_, culprit), dur)| (culprit, dur / MS)).collect()
}

#[test]
fn throttles_place_the_time_of_a_wait_that_is_cut_or_does_not_say() {
    let charged = |throttled: Option<Nanos>, from: Nanos| {
        let runq = 100 * MS - throttled.unwrap_or(0);
        let rows = Rows {
            tasks: vec![task(1, 1, "victim"), task(2, 2, "hog")],
            runs: vec![run(1, 0, 0, 10 * MS, Preempted), run(2, 0, 10 * MS, 110 * MS, Preempted)],
            waits: vec![Wait {
                throttled_dur: throttled,
                ..wait(1, 10 * MS, 110 * MS, None, runq)
            }],
            throttles: vec![throttle("/", 0, 10 * MS, 90 * MS)],
            ..Rows::default()
        };
        let found =
            charges_in(&store(&rows, 200 * MS, true), Some(from * MS), None, Filter::default());
        serde_json::Value::from_iter(
            found.into_iter().map(|((_, culprit), dur)| (culprit, dur / MS)),
        )
    };
    assert_eq!(charged(Some(90 * MS), 100), json!({"hog": 10}));
    assert_eq!(charged(Some(90 * MS), 95), json!({"hog": 10, "[throttled]": 5}));
    assert_eq!(charged(None, 0), json!({"hog": 10, "[unknown]": 90}));
}

#[test]
fn idleness_shows_when_a_thread_had_not_yet_moved() {
    let moved = Wait { cpu: Some(1), ..wait(1, 10 * MS, 50 * MS, None, 40 * MS) };
    let before = [(1, 0, 0, 10, Preempted), (2, 0, 10, 90, Running)];
    assert_eq!(staged(&before, moved.clone()), json!({"hog": 40}));
    let runs = [&before[..], &[(3, 1, 0, 20, Sleeping), (3, 1, 35, 50, Sleeping)]].concat();
    let behind = Wait { prev_task_id: Some(TaskId(3)), ..moved };
    assert_eq!(staged(&runs, behind), json!({"hog": 25, "[unknown]": 15}));
}

#[test]
fn a_woken_thread_was_not_queued_on_a_cpu_that_went_idle() {
    let woken =
        |runq| Wait { cpu: Some(1), ..wait(1, 10 * MS, 50 * MS, Some(WaitReason::Io), runq) };
    let slept = (1, 0, 0, 10, Sleeping);
    assert_eq!(staged(&[slept], woken(MS)), json!({"[idle]": 1}));
    assert_eq!(staged(&[slept], woken(30 * MS)), json!({"[unknown]": 30}));
    let runs = [slept, (3, 1, 0, 49, Sleeping)];
    assert_eq!(staged(&runs, woken(30 * MS)), json!({"[unknown]": 29, "[idle]": 1}));
    // Its CPU cannot have been idle if a task handed it over.
    let handed = Wait { prev_task_id: Some(TaskId(2)), ..woken(MS) };
    assert_eq!(staged(&[slept], handed), json!({"[unknown]": 1}));
}

#[test]
fn a_thread_that_starves_until_the_end_blames_its_own_cpu() {
    let starved = Wait { cpu: None, cut: true, ..wait(1, 10 * MS, 90 * MS, None, 80 * MS) };
    let runs = [(1, 0, 0, 10, Preempted), (2, 0, 10, 90, Running), (3, 1, 0, 90, Running)];
    let found = Wait { migrations: Some(0), first_cpu: Some(0), ..starved.clone() };
    assert_eq!(staged(&runs, found), json!({"hog": 80}));
    assert_eq!(staged(&runs, starved), json!({"[unknown]": 80}));
}

#[test]
fn a_wait_that_outlasts_the_memory_for_runs_still_adds_up() {
    let end = 3 * timeline::MAX_SLICES as Nanos;
    let turns = (1..end).map(|ts| (2 + ts % 2, 0, ts, ts + 1, Preempted));
    let runs = Vec::from_iter(turns.chain([(1, 0, 0, 1, Preempted)]));
    let found = staged(&runs, wait(1, MS, end * MS, None, (end - 1) * MS));
    let [hog, other, unknown] = ["hog", "other", "[unknown]"].map(|it| found[it].as_i64().unwrap());
    assert_eq!(hog + other + unknown, end - 1);
    assert!((end / 4..=end / 3).contains(&(hog + other)), "{found}");
}
