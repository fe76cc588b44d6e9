//! Lists the incidents of a flight recorder's directory in order of time.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{Filter, Selection, WallClock, Window};
use tracer_format::schema::{Incident, Nanos};
use tracer_format::store::Trace;

/// The incidents of a directory. `T` is the caller's description of one.
#[derive(Serialize)]
pub struct IncidentList<T> {
    /// The incidents, oldest first. There is at least one.
    pub entries: Vec<IncidentEntry<T>>,
    /// The earlier of the window's start and the first incident.
    #[serde(serialize_with = "rfc_3339")]
    pub start: Timestamp,
    /// The later of the window's end and the last incident.
    #[serde(serialize_with = "rfc_3339")]
    pub end: Timestamp,
    /// The number of the incident that the selection reads, if it reads one and not parts.
    pub selected: Option<u64>,
    /// The error of each incident that could not be read.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct IncidentEntry<T> {
    pub number: u64,
    pub path: String,
    /// When the trigger fired.
    #[serde(serialize_with = "rfc_3339")]
    pub time: Timestamp,
    /// How long the call or wait took that fired the trigger.
    pub dur: Nanos,
    pub description: T,
}

impl<T> IncidentList<T> {
    /// Opens each incident in turn and calls `describe` on it. A window that is narrower than the
    /// trace leaves out the incidents outside it.
    ///
    /// Returns `None` if the directory has no incident besides the selected trace, or if none is
    /// left.
    pub fn read(
        selection: &Selection,
        describe: impl Fn(&Selection, &Incident) -> Result<T>,
    ) -> Result<Option<Self>> {
        let Selection { trace, window, .. } = selection;
        if trace.other_incidents()?.is_empty() {
            return Ok(None);
        }
        let mut entries = Vec::from_iter(entry(selection, &describe)?);
        let selected = entries.first().map(|entry| entry.number);
        let mut errors = Vec::new();
        for other in trace.others()? {
            let read = |other| select_incident(other)?.map_or(Ok(None), |it| entry(&it, &describe));
            match other.and_then(read) {
                Ok(entry) => entries.extend(entry),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        let clock = WallClock::read(trace)?;
        let shown = clock.time(window.start()).zip(clock.time(window.end()));
        if let Some((start, end)) = shown
            && !window.is_whole_trace()
        {
            entries.retain(|entry| (start..=end).contains(&entry.time));
        }
        entries.sort_by_key(|entry| entry.time);
        let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(None) };
        let (start, end) = shown.unwrap_or((first.time, last.time));
        let (start, end) = (start.min(first.time), end.max(last.time));
        Ok(Some(Self { entries, start, end, selected, errors }))
    }
}

/// Selects all of a trace. Returns `None` if the trace is not an incident.
fn select_incident(trace: Trace) -> Result<Option<Selection>> {
    let is_incident = trace.manifest().role.incident.is_some();
    let window = Window::new(&trace, None, None)?.filter(|_| is_incident);
    window.map(|window| Selection::new(trace, window, Filter::default())).transpose()
}

/// Returns `None` if the selected trace is not an incident, or has no clock readings.
fn entry<T>(
    selection: &Selection,
    describe: impl Fn(&Selection, &Incident) -> Result<T>,
) -> Result<Option<IncidentEntry<T>>> {
    let Selection { trace, window, .. } = selection;
    let Some(incident) = &trace.manifest().role.incident else { return Ok(None) };
    let trigger = incident.cause();
    let ts = trigger.map_or(window.trace.end, |trigger| trigger.ts);
    let description = describe(selection, incident)?;
    Ok(WallClock::read(trace)?.time(ts).map(|time| IncidentEntry {
        number: incident.number,
        path: trace.path().display().to_string(),
        time,
        dur: trigger.and_then(|trigger| trigger.dur).unwrap_or(0),
        description,
    }))
}

fn rfc_3339<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}
