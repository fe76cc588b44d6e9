//! Compares the answer that merges small culprits with the full answer, which the other tests
//! compare with the truth.

use std::collections::BTreeMap;

use serde_json::json;

use super::groups::BlameGroups;
use super::simulation::{Moves, TICK, simulate_many};
use super::sweep::{BlameTotals, attempt, sweep};
use super::{BlameGroup, Cause, Holder, MAX_CULPRITS, Unit, neighbors};
use crate::{Filter, Moment, Selection, Window};
use tracer_format::fixtures::{Stored, run, task, wait};
use tracer_format::schema::State::Preempted;
use tracer_format::schema::{Nanos, ProcessId, Rows, TaskId, Wait};
use tracer_format::store::Trace;

fn select(stored: &Stored, from: Nanos, filter: Filter) -> Selection {
    let trace = Trace::open(Some(&stored.path())).unwrap();
    let window = Window::new(&trace, Some(Moment::AfterStart(from)), None).unwrap().unwrap();
    Selection::new(trace, window, filter).unwrap()
}

fn durs(totals: &BlameTotals) -> BTreeMap<(u32, Holder), Nanos> {
    totals.blamed.iter().map(|(&pair, blamed)| (pair, blamed.dur)).filter(|it| it.1 > 0).collect()
}

/// Sums the charges with all neighbors counted as one.
fn by_cause(charges: &BTreeMap<(u32, Holder), Nanos>) -> BTreeMap<(u32, Holder), Nanos> {
    let mut sums = BTreeMap::new();
    for (&(victim, holder), dur) in charges {
        let is_neighbor = matches!(holder, Holder::Group(group) if group != victim);
        let holder = if is_neighbor { Holder::Others } else { holder };
        *sums.entry((victim, holder)).or_default() += dur;
    }
    sums
}

#[test]
fn with_merged_culprits_each_cause_is_exact_and_no_neighbor_is_overcharged() {
    let mut unnamed = 0;
    for seed in 0..12 {
        let moves =
            [Moves::Nobody, Moves::Preempted, Moves::Anybody, Moves::Recorded][seed as usize % 4];
        let processes = [3, 12, 40][seed as usize / 4];
        let mut world = simulate_many(seed, moves, 40);
        // Throttled time with no known position is subtracted from each culprit, and so only once
        // from `Others`. Such waits would differ, and are left out.
        world.keep_waits(|wait| wait.migrations <= Some(0) || wait.throttled_dur == Some(0));
        for task in world.rows.tasks.iter_mut().filter(|task| task.kernel_thread != Some(true)) {
            task.process_id = ProcessId(task.process_id.0 % processes);
        }
        let stored = Stored::new(world.rows, world.end, json!({"scope": {"all": true}}));
        let selection = select(&stored, seed as Nanos * 3 * TICK + 7, Filter::default());
        let groups = BlameGroups::new(&selection.tasks, Unit::Process);
        let summed = durs(&attempt(&selection, &groups, true).unwrap());

        let mut walked = BTreeMap::new();
        for pids in Vec::from_iter(1..=40).chunks(4) {
            let filter = Filter { pids: pids.into(), ..Filter::default() };
            let few = select(&stored, seed as Nanos * 3 * TICK + 7, filter);
            let totals = attempt(&few, &groups, false).unwrap();
            assert!(!totals.gave_up);
            durs(&totals).into_iter().for_each(|it| *walked.entry(it.0).or_default() += it.1);
        }
        assert_eq!(by_cause(&summed), by_cause(&walked), "seed {seed}");
        if processes <= MAX_CULPRITS as i64 {
            assert_eq!(summed, walked, "seed {seed}");
        }
        for (pair, dur) in &summed {
            unnamed += usize::from(pair.1 == Holder::Others);
            assert!(pair.1 == Holder::Others || *dur <= walked[pair], "seed {seed}: {pair:?}");
        }
    }
    assert!(unnamed > 40);
}

const ROUNDS: i64 = 4;
const HOG: i64 = 9999;

/// Builds a trace in which processes run for 10 ns each on two CPUs, and every other process
/// changes CPU in each round. `hog` runs for 30 ns after each run on CPU 0. With `quota`, the last
/// 10 ns of each round are throttled.
fn long_queue(count: i64, quota: bool) -> Stored {
    let mut rows = Rows { tasks: vec![task(HOG as i32, HOG as i32, "hog")], ..Rows::default() };
    rows.tasks.extend((1..=count as i32).map(|id| task(id, id, "worker")));
    let throttled = if quota { 10 } else { 0 };
    let round = count / 2 * 40 + throttled;
    for (turn, at) in (0..ROUNDS).flat_map(|turn| (0..count).map(move |at| (turn, at))) {
        let (id, ts) = (at + 1, turn * round + at / 2 * 40);
        let cpu = ((at + turn * (at / 2 % 2)) % 2) as i32;
        rows.runs.push(run(id, cpu, ts, ts + 10, Preempted));
        rows.runs.extend((cpu == 0).then(|| run(HOG, 0, ts + 10, ts + 40, Preempted)));
        rows.waits.extend((turn > 0).then(|| Wait {
            cpu: Some(cpu),
            throttled_dur: Some(throttled),
            prev_task_id: Some(TaskId(HOG)),
            ..wait(id, ts + 10 - round, ts, None, round - 10 - throttled)
        }));
        if quota && at < 2 {
            let ts = (turn + 1) * round - throttled;
            rows.throttles.push(tracer_format::fixtures::throttle("/", cpu, ts, throttled));
        }
    }
    Stored::new(rows, ROUNDS * round, json!({}))
}

#[test]
fn ten_times_the_threads_take_far_less_than_a_hundred_times_the_work() {
    for quota in [false, true] {
        let [few, many] = [40, 400].map(|count| {
            let stored = long_queue(count, quota);
            let selection = select(&stored, 0, Filter::default());
            let groups = BlameGroups::new(&selection.tasks, Unit::Process);
            let totals = attempt(&selection, &groups, true).unwrap();
            (totals.steps, totals.blamed.len())
        });
        // Blocks are tiny in tests, so the factor of log N is noticeable.
        assert!(many.0 <= 20 * few.0 && many.1 <= 12 * few.1, "{few:?} {many:?}");
    }
}

#[test]
fn a_long_queue_still_names_the_hog_and_a_single_victim_gets_every_name() {
    let stored = long_queue(200, false);
    let selection = select(&stored, 0, Filter::default());
    let totals = sweep(&selection, &BlameGroups::new(&selection.tasks, Unit::Process)).unwrap();
    assert!(totals.blamed.len() <= 4 * 200);

    let charges = |selection: &Selection| {
        let found = neighbors(selection, Unit::Process).unwrap();
        let is_first = |group: &BlameGroup| group.process.unwrap().pid == Some(1);
        let own = found.charges.iter().filter(|it| is_first(&found.victims[it.victim].group));
        Vec::from_iter(own.map(|it| (it.cause, it.culprit.map(|it| it.name.to_string()), it.dur)))
    };
    let hog = (Cause::Neighbor, Some("hog".into()), (ROUNDS - 1) * 100 * 30);
    let others = (Cause::Neighbor, None, (ROUNDS - 1) * 99 * 10);
    assert_eq!(charges(&selection), [hog.clone(), others]);

    let alone = charges(&select(&stored, 0, Filter { pids: vec![1], ..Filter::default() }));
    assert_eq!(alone[0], hog);
    // Half of the processes that share the victim's CPU are replaced in the second round.
    assert_eq!(alone.iter().filter(|it| it.1.as_deref() == Some("worker")).count(), 149);
}
