//! Staged cases, and a simulated disk that serves its requests in turn.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::neighbors::{Unit, disk_neighbors};
use crate::script::{By, MS, Script, US};
use tracer_format::fixtures::gap;
use tracer_format::schema::{Class, DiskIo, DiskOp, DiskOrigin, Nanos, TaskId};

const VICTIM: i64 = 1;
const HOG: i64 = 2;
const DECOY: i64 = 3;
const MIB: i64 = 1 << 20;

fn write(task: i64, time: Range<Nanos>, bytes: i64) -> DiskIo {
    DiskIo {
        ts: time.start,
        dur: time.end - time.start,
        queue_dur: Some(0),
        task_id: Some(TaskId(task)),
        cgroup: None,
        device: "vda".into(),
        op: if bytes == 0 { DiskOp::Flush } else { DiskOp::Write },
        bytes,
        origin: Some(DiskOrigin::Task),
        throttled: false,
        limit_cgroup: None,
        limit_bps: None,
        limit_iops: None,
    }
}

/// The victim first makes ten writes of 1 ms with nothing in their way.
fn script() -> Script {
    let mut script = Script::new(&["victim", "hog", "decoy"]);
    script
        .rows
        .disk_io
        .extend((0..10).map(|at| write(VICTIM, 2 * at * MS..(2 * at + 1) * MS, 4096)));
    script
}

/// Returns each culprit's percentage of the victim's waiting, unless that is 0.
fn shares(mut script: Script) -> BTreeMap<String, i64> {
    script.rows.disk_io.sort_by_key(|row| row.ts + row.dur);
    let (_stored, selection) = script.open(200_000 * MS);
    let found = disk_neighbors(&selection, Unit::Process).unwrap();
    let [victim] = &found.victims[..] else { panic!("{} victims", found.victims.len()) };
    let blocked: Nanos = script.rows.waits.iter().map(|wait| wait.dur).sum();
    assert_eq!(victim.waited, blocked, "each nanosecond is charged once");
    let share = |dur| (100.0 * dur as f64 / blocked as f64).round() as i64;
    let all = found.charges.iter().map(|it| (found.row(it).culprit.to_owned(), share(it.dur)));
    all.filter(|it| it.1 > 0).collect()
}

/// The victim waits from 100 to 200 ms, among these requests.
fn shares_among(requests: impl IntoIterator<Item = DiskIo>) -> String {
    let mut script = script();
    script.waits(VICTIM, 100 * MS..200 * MS, "fsync", By::Timer);
    script.rows.disk_io.extend(requests);
    format!("{:?}", shares(script)).replace('"', "")
}

fn own() -> DiskIo {
    write(VICTIM, 100 * MS..200 * MS, 4096)
}

fn flood() -> impl Iterator<Item = DiskIo> {
    (1..10).map(|at| write(HOG, 90 * MS..(100 + 10 * at) * MS, 8 * MIB))
}

#[test]
fn the_traffic_that_was_served_first_is_blamed_and_that_of_another_disk_is_not() {
    let elsewhere = DiskIo { device: "vdb".into(), ..write(DECOY, 100 * MS..199 * MS, 900 * MIB) };
    assert_eq!(shares_among(flood().chain([own(), elsewhere])), "{hog: 99, victim: 1}");
}

#[test]
fn a_little_traffic_is_not_blamed_for_a_disk_that_hangs() {
    assert_eq!(shares_among([own()]), "{victim: 100}");
    assert_eq!(
        shares_among([own(), write(DECOY, 99 * MS..199 * MS, 4096)]),
        "{decoy: 4, victim: 96}"
    );
}

#[test]
fn traffic_is_not_blamed_for_a_wait_that_is_no_longer_than_usual() {
    let mut script = script();
    script.waits(VICTIM, 100 * MS..101 * MS, "fsync", By::Timer);
    script.rows.disk_io.push(write(VICTIM, 100 * MS..101 * MS, 4096));
    script.rows.disk_io.extend((1..50).map(|at| write(HOG, 99 * MS..100 * MS + 20 * at * US, MIB)));
    assert_eq!(shares(script), [("victim".into(), 100)].into());
}

#[test]
fn a_flush_is_charged_to_the_writes_since_the_previous_one() {
    let earlier = [write(DECOY, 30 * MS..31 * MS, 500 * MIB), write(DECOY, 40 * MS..50 * MS, 0)];
    let since = [write(HOG, 60 * MS..70 * MS, 100 * MIB), write(VICTIM, 100 * MS..200 * MS, 0)];
    assert_eq!(shares_among(earlier.into_iter().chain(since)), "{hog: 100}");
}

#[test]
fn a_wait_for_the_journal_is_charged_to_the_writer_that_held_it_up() {
    let commit = DiskIo { task_id: None, origin: Some(DiskOrigin::Journal), ..own() };
    assert_eq!(shares_among(flood().chain([commit])), "{hog: 99, victim: 1}");
}

#[test]
fn a_wait_that_no_request_ended_is_not_charged_to_a_busy_disk() {
    assert_eq!(shares_among(flood()), "{[unknown]: 100}");
}

#[test]
fn time_before_a_held_request_belongs_to_its_limit() {
    let held = DiskIo { throttled: true, ..write(VICTIM, 199 * MS..200 * MS, 4096) };
    assert_eq!(shares_among(flood().chain([held])), "{[throttled]: 99, victim: 1}");
}

#[test]
fn a_gap_clears_nobody() {
    let mut script = script();
    script.waits(VICTIM, 100 * MS..200 * MS, "fsync", By::Timer);
    script.rows.disk_io.push(own());
    script.rows.gaps.push(gap(Class::Disk, 120 * MS, 180 * MS, Some(9)));
    assert!(shares(script)["[unknown]"] > 90);
}

/// The trace has more requests than the log keeps, and the truth is each one's service time.
#[test]
fn the_shares_of_a_disk_that_serves_in_turn_are_near_the_truth() {
    for seed in 1..=4 {
        let (mut script, mut truth) = (script(), BTreeMap::<_, Nanos>::new());
        let mut random =
            std::iter::successors(Some(seed), |it: &i64| Some(it * 48_271 % 0x7fff_ffff));
        let mut below = |bound: i64| random.next().unwrap() % bound;
        let mut now = 100 * MS;
        for _ in 0..300 {
            let began = now;
            let ahead = Vec::from_iter((0..below(30)).map(|_| match below(5) < seed {
                true => (HOG, "hog", (1 + below(8)) * MIB / 4),
                false => (DECOY, "decoy", (1 + below(8)) * MIB / 16),
            }));
            for (task, name, bytes) in ahead.into_iter().chain([(VICTIM, "victim", 4096)]) {
                let (queue_dur, service) = (Some(now - began), MS + 20 * (bytes - 4096));
                now += service;
                *truth.entry(name).or_default() += service;
                script.rows.disk_io.push(DiskIo { queue_dur, ..write(task, began..now, bytes) });
            }
            script.waits(VICTIM, began..now, "fsync", By::Timer);
            now += MS;
        }
        let (found, all) = (shares(script), truth.values().sum::<Nanos>());
        for (name, dur) in truth {
            let error = found.get(name).unwrap_or(&0) - 100 * dur / all;
            assert!(error.abs() <= 3, "seed {seed}: {name} is off by {error} in {found:?}");
        }
    }
}
