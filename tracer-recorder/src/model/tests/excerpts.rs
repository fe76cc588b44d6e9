//! Compares the parts and incidents that are cut out of a simulated recording with the whole of it.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::properties::{Steps, run, steps_with};
use super::script::Script;
use super::simulation::Step;
use crate::flight::{IncidentContents, Pool, Schedule};
use crate::model::{Model, Publish};
use tracer_format::check::{check, check_rows};
use tracer_format::excerpt::{Catalog, Cut, Slice, Sliced};
use tracer_format::fixtures::{header, me};
use tracer_format::schema::{Classes, Nanos, Rows, Sink, Table, Wait, clip_all};
use tracer_format::store::{
    Cost, Description, Destination, Part, Role, Series, SeriesMember, Trace, Writer,
};

const START: Nanos = 100;

/// Passes the rows to `take` after each record, or at the end of a cut. The catalog forgets as much
/// as it is allowed to.
pub fn record(
    script: Script,
    mut take: impl FnMut(&Cut, Option<Nanos>, &Catalog),
) -> (Rows, Nanos) {
    let (mut catalog, mut whole, mut cutting, mut end) =
        (Catalog::default(), Rows::default(), None, 0);
    script.drive(1024, |model: &mut Model, publish| {
        let ends = publish == Some(Publish::CutEnds);
        let (open, live_tasks) =
            if ends { (model.open_rows(), model.live_tasks()) } else { Default::default() };
        end = model.now();
        let Some(buffered) = model.rows().filter(|_| ends || cutting.is_none()).map(std::mem::take)
        else {
            return;
        };
        catalog.add(&buffered);
        let cut =
            Cut { ts: cutting.take().unwrap_or(end), clock: None, buffered, open, live_tasks };
        take(&cut, ends.then_some(end), &catalog);
        whole.append(cut.buffered);
        catalog.keep_tasks(&model.referenced());
        if let Some(Publish::CutBegins(ts)) = publish {
            cutting = Some(ts);
        }
    });
    (whole, end)
}

fn record_parts(path: &Path, steps: Steps) -> Rows {
    let destination = Destination::check_for_series(path, false, me()).unwrap();
    let mut series = Series::open(destination, START, Description::default(), |_| false).unwrap();
    let series_store = series.series_store.clone();
    let begin = |start| {
        let name = SeriesMember::Part.name(series_store.next_number(SeriesMember::Part));
        let role = Role { part: Some(Part::default()), ..Role::default() };
        let description = Description { role, ..Description::default() };
        let writer =
            Writer::create_compact(series_store.draft(&name).unwrap(), header(start), description);
        series_store.publish(&name).map(|()| writer.unwrap()).unwrap()
    };
    let add = |writer: &mut Writer, sliced: Sliced| {
        writer.accept(&sliced.whole).and_then(|()| writer.append(&sliced.rows)).unwrap();
    };
    let (mut slice, mut writer) = (Slice::new(START, Classes::ALL), begin(START));
    let (whole, end) = record(run(steps).script, |cut, now, catalog| {
        if now.is_none() {
            return add(&mut writer, slice.take(&cut.buffered, catalog));
        }
        let [last, first] = slice.cut(cut, catalog);
        add(&mut writer, last);
        std::mem::replace(&mut writer, begin(cut.ts)).finish(cut.ts, &Cost::default()).unwrap();
        add(&mut writer, first);
    });
    writer
        .finish(end, &Cost::default())
        .and_then(|()| series.finish(end, &Cost::default(), 0))
        .unwrap();
    whole
}

fn checked(path: &Path) -> Trace {
    let trace = Trace::open(Some(path)).unwrap();
    let broken = check(&trace).unwrap().broken;
    assert!(broken.is_empty(), "{}: {broken:?}", path.display());
    trace
}

fn read<T: Table>(trace: &Trace) -> Vec<T> {
    trace.rows(None).map(Result::unwrap).collect()
}

fn sorted(mut waits: Vec<Wait>) -> Vec<Wait> {
    waits.sort_by_key(|wait| (wait.task_id, wait.ts, wait.dur));
    waits
}

/// Each case writes and syncs several traces, so only `TRACER_TEST_FULL=1` runs many.
fn cases_on_disk() -> u32 {
    if std::env::var_os("TRACER_TEST_FULL").is_some_and(|it| it == "1") { 80 } else { 6 }
}

proptest! {
    #![proptest_config(Config { cases: cases_on_disk(), rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_part_is_whole_and_together_they_are_the_recording(
        steps in prop_oneof![steps_with(0, Step::Cut), steps_with(1, Step::Cut)],
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("t");
        let whole = record_parts(&path, steps);
        let joined = checked(&path);
        prop_assert_eq!(sorted(read(&joined)), sorted(whole.waits.clone()));
        let lost = |gaps: &[tracer_format::schema::Gap]| gaps.iter().filter_map(|gap| gap.lost).sum::<i64>();
        prop_assert_eq!(lost(&read(&joined)), lost(&whole.gaps));
        prop_assert_eq!(read::<tracer_format::schema::Exit>(&joined), whole.exits);

        let mut waited = 0;
        for part in (1..).map(|it| path.join(SeriesMember::Part.name(it))).take_while(|part| part.exists()) {
            let trace = checked(&part);
            let time = trace.header().ts..=trace.manifest().complete_until;
            for wait in read::<Wait>(&trace) {
                prop_assert!(time.contains(&wait.ts) && time.contains(&(wait.ts + wait.dur)));
                waited += wait.dur;
            }
            // The directory must also be valid without the parts before this one.
            checked(&path);
            std::fs::rename(&part, part.with_extension("gone")).unwrap();
        }
        prop_assert!(!whole.gaps.is_empty() || waited == whole.waits.iter().map(|wait| wait.dur).sum::<Nanos>());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_incident_is_valid_and_equals_that_interval_of_the_recording(
        steps in steps_with(1, Step::Cut), window in 1..3000i64, cap in 600..20_000usize,
    ) {
        let (mut pool, mut incidents) = (Pool::new(START, window, cap), Vec::new());
        let (whole, _) = record(run(steps).script, |cut, now, catalog| {
            pool.add(&cut.buffered, now.unwrap_or(cut.ts), catalog).unwrap();
            let Some(now) = now else { return };
            let mut schedule = Schedule::new(window);
            schedule.snapshot(cut.ts);
            let contents = IncidentContents::gather(&mut pool, schedule.end(cut.ts).unwrap(), cut, now, catalog).unwrap();
            let (time, shortened, mut rows) = (contents.time.clone(), contents.summary.shortened, Rows::default());
            assert_eq!(shortened, time.start > START.max(cut.ts - window), "{time:?}");
            contents.write(|more| {
                rows.append(more.clone());
                Ok(())
            }).unwrap();
            incidents.push((time, rows));
        });
        for (time, rows) in incidents {
            prop_assert_eq!(check_rows(&rows, true), [""; 0]);
            if whole.gaps.is_empty() {
                let (mut runs, mut waits) = (whole.runs.clone(), whole.waits.clone());
                clip_all(&mut runs, &time);
                clip_all(&mut waits, &time);
                let times = |waits| Vec::from_iter(sorted(waits).iter().map(|it| (it.task_id, it.ts, it.dur)));
                prop_assert_eq!((rows.runs, times(rows.waits)), (runs, times(waits)));
            }
        }
    }
}
