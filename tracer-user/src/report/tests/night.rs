//! Tests the web page for a night of eight hours that has two spikes of two seconds.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;
use tracer_format::store::{Description, Destination, Part, Role, Series, SeriesMember};

const SECOND: Nanos = 1_000_000_000;
const HOUR: Nanos = 3600 * SECOND;
const EVENING: Nanos = 1_772_402_400 * SECOND;
/// The first spike is a CPU hog, and the second is a freeze.
const SPIKES: [Nanos; 2] = [HOUR + 727 * SECOND, 6 * HOUR + 61 * SECOND];

fn time_of_day(ts: Nanos) -> String {
    let time = Timestamp::from_nanosecond((EVENING + ts).into()).unwrap();
    TimeZone::system().to_datetime(time).strftime("%H:%M:%S").to_string()
}

/// `web` serves a request every 10 s.
fn rows(time: &Range<Nanos>) -> Rows {
    let mut rows = Rows {
        tasks: vec![task(1, 1, "web"), task(2, 2, "<backup>")],
        clocks: vec![Clock { ts: time.start, realtime: EVENING + time.start, boottime: 0 }],
        ..Rows::default()
    };
    for ts in time.clone().step_by(10 * SECOND as usize) {
        rows.runs.push(run(1, 0, ts, ts + SECOND / 10, State::Sleeping));
    }
    let [hog, freeze] = SPIKES.map(|ts| Some(ts..ts + 2 * SECOND).filter(|_| time.contains(&ts)));
    rows.runs.extend(hog.map(|time| run(2, 1, time.start, time.end, State::Sleeping)));
    let stopped =
        |time: Range<_>| Wait { state: State::Stopped, ..wait(1, time.start, time.end, None, 0) };
    rows.waits.extend(freeze.map(stopped));
    rows
}

fn page(members: impl IntoIterator<Item = (Range<Nanos>, Option<Incident>)>) -> String {
    let directory = TempDir::new().unwrap();
    let (path, page) = (directory.path().join("night"), directory.path().join("page.html"));
    let destination = Destination::check_for_series(&path, false, fixtures::me()).unwrap();
    let series_store =
        Series::open(destination, 0, Description::default(), |_| false).unwrap().series_store;
    for (time, incident) in members {
        let kind = if incident.is_some() { SeriesMember::Incident } else { SeriesMember::Part };
        let part = Part { series_id: series_store.series_id.clone(), ..Part::default() };
        let role = Role { part: incident.is_none().then_some(part), incident, series: None };
        let (name, description) = (
            kind.name(series_store.next_number(kind)),
            Description { role, ..Description::default() },
        );
        let mut writer = Writer::create(
            series_store.draft(&name).unwrap(),
            fixtures::header(time.start),
            description,
        )
        .unwrap();
        writer.append(&rows(&time)).unwrap();
        writer.finish(time.end, &Cost::default()).unwrap();
        series_store.publish(&name).unwrap();
    }
    html::save(&page, &parse(&path, "").open().unwrap(), &[], None).unwrap();
    std::fs::read_to_string(page).unwrap()
}

fn texts<'a>(page: &'a str, class: &str) -> Vec<&'a str> {
    let start = format!("<text class=\"{class}\" ");
    page.split(&start).skip(1).filter_map(|rest| rest.split(['>', '<']).nth(1)).collect()
}

#[test]
fn both_spikes_of_a_directory_of_parts_are_labelled_with_their_time_and_name() {
    let page = page((0..8).map(|hour| (hour * HOUR..(hour + 1) * HOUR, None)));
    assert_eq!(texts(&page, "spike"), SPIKES.map(time_of_day));
    assert_eq!(texts(&page, "cause"), ["&lt;backup&gt;", "web"]);
    assert!(page.contains("What stood out</h2><p>web 1 was stopped or frozen for 2.00s"));
    let on_the_hour = texts(&page, "tick").iter().filter(|tick| tick.ends_with(":00")).count();
    assert!(on_the_hour >= 9, "{:?}", texts(&page, "tick"));
}

#[test]
fn both_incidents_of_a_flight_directory_are_on_one_axis() {
    let incident = |(number, ts): (u64, Nanos)| {
        let trigger = Trigger {
            rule: "runq>1s".into(),
            ts,
            dur: Some(number as Nanos * SECOND),
            comm: Some("<web>".into()),
            task_id: Some(1),
            ..Trigger::default()
        };
        let incident = Incident { number, triggers: vec![trigger], ..Incident::default() };
        (ts - 25 * SECOND..ts + 3 * SECOND, Some(incident))
    };
    let page = page((1..).zip(SPIKES).map(incident));
    let section = page.split(r#"<section id="incidents">"#).nth(1).unwrap();
    let section = section.split("</section>").next().unwrap();
    let [first, second] = SPIKES.map(time_of_day);
    assert_eq!(texts(section, "spike"), [format!("1: {first}"), format!("2: {second}")]);
    assert!(texts(section, "tick").len() >= 5, "{section}");
    for text in ["&lt;web&gt; 0 waited for 1.00s", "night/incident-1<", "night/incident-2<"] {
        assert!(section.contains(text), "{text} in {section}");
    }
}
