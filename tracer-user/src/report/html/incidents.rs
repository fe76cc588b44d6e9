//! Every incident of a directory, on one clock axis.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Page, axis};
use crate::incident;
use crate::report::unusual::Unusual;
use crate::table::escape;
use tracer_analysis::{Filter, Selection, WallClock, Window};
use tracer_format::schema::Nanos;
use tracer_format::store::Trace;

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 50.0;
const TICKS: usize = 10;
/// The time of an incident is written above it if the last one written is this far to the left.
const LABEL_WIDTH: f64 = 90.0;

struct Entry {
    number: u64,
    path: String,
    time: Timestamp,
    /// How long its first trigger's call or wait took.
    dur: Nanos,
    summary: String,
    /// What `tracer explain` says of it.
    story: String,
}

impl Entry {
    /// `None` if it is no incident.
    fn of(selection: &Selection) -> Result<Option<Self>> {
        let Selection { trace, window, .. } = selection;
        let Some(incident) = &trace.manifest().role.incident else { return Ok(None) };
        let trigger = incident.cause();
        let ts = trigger.map_or(window.trace.end, |trigger| trigger.ts);
        // The first sentence says what the summary does.
        let story = Unusual::find(selection)?.map(|it| it.story.sentences).unwrap_or_default();
        let story = story.get(usize::from(trigger.is_some_and(|it| it.tid.is_some()))..);
        Ok(WallClock::read(trace)?.time(ts).map(|time| Self {
            number: incident.number,
            path: trace.path().display().to_string(),
            time,
            dur: trigger.and_then(|trigger| trigger.dur).unwrap_or(0),
            summary: incident::summary(incident),
            story: story.unwrap_or_default().join(" "),
        }))
    }

    fn read(trace: Trace) -> Result<Option<Self>> {
        let is_incident = trace.manifest().role.incident.is_some();
        let Some(window) = Window::new(&trace, None, None)?.filter(|_| is_incident) else {
            return Ok(None);
        };
        Self::of(&Selection::new(trace, window, Filter::default())?)
    }
}

impl Page<'_> {
    pub(super) fn incidents(&mut self) -> Result<()> {
        let Selection { trace, window, .. } = self.selection;
        if trace.other_incidents()?.is_empty() {
            return Ok(());
        }
        let (mut entries, mut notes) = (Vec::from_iter(Entry::of(self.selection)?), Vec::new());
        if let Some(own) = entries.first() {
            notes.push(format!("The rest of this page is of incident {}, the newest.", own.number));
        }
        for other in trace.others()? {
            match other.and_then(Entry::read) {
                Ok(entry) => entries.extend(entry),
                Err(error) => notes.push(format!("One cannot be read: {error:#}")),
            }
        }
        let clock = WallClock::read(trace)?;
        let shown = clock.time(window.start()).zip(clock.time(window.end()));
        if let Some((start, end)) = shown.filter(|_| !window.is_whole_trace()) {
            entries.retain(|entry| (start..=end).contains(&entry.time));
        }
        entries.sort_by_key(|entry| entry.time);
        let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(()) };
        let (start, end) = shown.unwrap_or((first.time, last.time));

        let zone = TimeZone::system();
        writeln!(self.out, "<section id=incidents><h2>Incidents</h2>")?;
        self.timeline(&entries, start.min(first.time), end.max(last.time), &zone)?;
        write!(self.out, "<table>")?;
        for Entry { number, path, time, summary, story, .. } in &entries {
            let time = zone.to_datetime(*time).strftime("%b %-d %H:%M:%S");
            let [path, summary, story] = [path, summary, story].map(|text| escape(text));
            writeln!(
                self.out,
                "<tr><td>{number}<td>{time}<td class=name>{summary}. {story}\n\
                 <code>tracer explain {path}</code>"
            )?;
        }
        writeln!(self.out, "</table>")?;
        notes.iter().try_for_each(|note| self.note(note))?;
        Ok(writeln!(self.out, "</section>")?)
    }

    fn timeline(
        &mut self,
        entries: &[Entry],
        start: Timestamp,
        end: Timestamp,
        zone: &TimeZone,
    ) -> Result<()> {
        let margin = (end.duration_since(start) / 16).max(SignedDuration::from_millis(100));
        let (start, end) = (start.saturating_sub(margin)?, end.saturating_add(margin)?);
        let x = |time: Timestamp| {
            WIDTH * time.duration_since(start).div_duration_f64(end.duration_since(start))
        };
        let (out, height) = (&mut *self.out, HEIGHT + 40.0);
        writeln!(out, r#"<svg viewBox="0 -20 {WIDTH} {height}" role=img aria-label=Incidents>"#)?;
        write!(out, r#"<path class=rule d="M0 {HEIGHT}h{WIDTH}"/>"#)?;
        for (time, label) in axis::ticks(start..end, TICKS, zone) {
            let (x, y) = (x(time), HEIGHT + 15.0);
            write!(out, r#"<path class=rule d="M{x:.1} 0V{}"/>"#, HEIGHT + 4.0)?;
            let x = x.clamp(3.2 * label.len() as f64, WIDTH - 3.2 * label.len() as f64);
            writeln!(
                out,
                r#"<text class=tick x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#
            )?;
        }
        let longest = entries.iter().map(|entry| entry.dur).max().unwrap_or(0).max(1);
        let mut labelled = f64::MIN;
        for Entry { number, time, dur, summary, .. } in entries {
            let (x, height) = (x(*time), HEIGHT * (*dur as f64 / longest as f64).max(0.2));
            let (left, y, tip) = (x - 2.0, HEIGHT - height, escape(summary));
            write!(
                out,
                r#"<rect class=incident x="{left:.1}" y="{y:.1}" width="4" height="{height:.1}">"#
            )?;
            writeln!(out, "<title>{number}: {tip}</title></rect>")?;
            if x - labelled >= LABEL_WIDTH {
                labelled = x;
                let (y, time) = (y - 5.0, axis::time_of_day(*time, zone));
                writeln!(
                    out,
                    r#"<text class=spike x="{x:.1}" y="{y:.1}" text-anchor="middle">{number}: {time}</text>"#
                )?;
            }
        }
        Ok(writeln!(out, "</svg>")?)
    }
}
