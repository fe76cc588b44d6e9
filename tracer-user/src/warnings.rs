//! What a reader must say about a trace before its answer can be trusted.

use indexmap::IndexSet;

use super::{incident, output, units};
use tracer_analysis::{Loss, Window};
use tracer_format::schema::{Class, GapReason};
use tracer_format::store::{Trace, TraceState};

/// How many damaged files are named. A power failure can leave thousands.
const MAX_NAMED: usize = 5;

pub fn warn(trace: &Trace, losses: &[Loss]) {
    warnings(trace, losses).iter().for_each(|warning| output::warn(warning));
}

pub fn warnings(trace: &Trace, losses: &[Loss]) -> Vec<String> {
    [damage(trace), besides_damage(trace, losses)].concat()
}

pub fn besides_damage(trace: &Trace, losses: &[Loss]) -> Vec<String> {
    let mut all = trace.left_out().to_vec();
    if let Some(incident) = &trace.manifest().role.incident {
        let start = trace.header().ts;
        let shortened =
            Some(incident).filter(|incident| incident.shortened).map(incident::shortened);
        all.extend(
            shortened.map(|why| format!("the window is shortened: {why}; record with more of it")),
        );
        if let Some(trigger) = incident.triggers.first().filter(|trigger| trigger.ts < start) {
            let early = units::duration(start.saturating_sub(trigger.ts));
            all.push(format!("what fired {} began {early} before the incident does", trigger.rule));
        }
    }
    if let Some(why) = why_unfinished(trace) {
        let dur = trace.manifest().complete_until.saturating_sub(trace.header().ts).max(0);
        let dur = units::duration(dur);
        all.push(match trace.manifest().state {
            TraceState::Unknown => format!("{why}; its rows cover {dur}"),
            _ if trace.manifest().open_rows => {
                format!("{why}; it covers {dur}, and the waits and calls still open then are cut")
            }
            _ => format!("{why}; it covers {dur}, less the waits and calls still open then"),
        });
    }
    for loss in losses.iter().filter(|loss| !loss.was_asked_for()) {
        let remedy = remedy(loss).map(|remedy| format!("; {remedy}")).unwrap_or_default();
        let text = format!("{}: {}{remedy}", describe(loss), effect(loss));
        // The time between two recorders is a gap of every class.
        if !all.contains(&text) {
            all.push(text);
        }
    }
    all
}

pub fn warn_of_damage(trace: &Trace) {
    damage(trace).iter().for_each(|damage| output::warn(damage));
}

fn damage(trace: &Trace) -> Vec<String> {
    let mut all = trace.damage();
    if all.len() > MAX_NAMED + 1 {
        let more = units::count(all.split_off(MAX_NAMED).len() as u64);
        all.push(format!("{more} more are damaged or missing; `tracer check` names them"));
    }
    all
}

/// For the head of a result, which may be passed on without the warnings.
pub fn flaws(trace: &Trace) -> Vec<String> {
    let unfinished = why_unfinished(trace).map(|why| format!("INCOMPLETE: {why}"));
    let damaged = damage(trace).into_iter().map(|damage| format!("DAMAGED: {damage}"));
    unfinished.into_iter().chain(damaged).collect()
}

/// For a command that has no window of its own.
pub fn warn_of_whole(trace: &Trace) -> anyhow::Result<()> {
    let window = Window::new(trace, None, None)?;
    let losses = window.map(|window| tracer_analysis::losses(trace, &window)).transpose()?;
    warn(trace, &losses.unwrap_or_default());
    Ok(())
}

/// The manifest's state, telling a dead recorder from a live one.
pub fn state(trace: &Trace) -> &'static str {
    match trace.manifest().state {
        TraceState::Complete => "complete",
        TraceState::Failed => "failed",
        TraceState::Unknown => "unknown",
        TraceState::Recording if trace.is_live() => "recording",
        TraceState::Recording => "killed",
    }
}

pub fn why_unfinished(trace: &Trace) -> Option<String> {
    let cause = trace.manifest().error.as_deref().unwrap_or("cause unknown");
    match trace.manifest().state {
        TraceState::Complete => None,
        TraceState::Recording if trace.is_live() => Some("the trace is still recording".into()),
        TraceState::Recording => Some("the recorder was killed before it finished".into()),
        TraceState::Failed => Some(format!("the recording failed ({cause})")),
        TraceState::Unknown => Some(
            "its manifest was lost, and with it the settings and how the recording ended".into(),
        ),
    }
}

/// The time between two recorders is a gap of every class, and is told once.
pub fn describe_all<'a>(losses: impl Iterator<Item = &'a Loss>) -> impl Iterator<Item = String> {
    IndexSet::<_>::from_iter(losses.map(describe)).into_iter()
}

/// As in `lost 1,200 sched records in 2 gaps over 1.00s (ring_full)`.
fn describe(loss: &Loss) -> String {
    if is_detachment(loss) {
        return format!("a probe was detached for firing too often ({})", loss.reason.as_str());
    }
    match (loss.reason, loss.class.as_str(), units::duration(loss.dur)) {
        (GapReason::Disabled, class, dur) => {
            return format!("{class} was off for {dur} (disabled)");
        }
        (GapReason::FileChanged, _, dur) => {
            return format!("a rewritten or replaced file had no probes for {dur} (file_changed)");
        }
        (GapReason::NotProbed, _, dur) => {
            return format!("a process had no probes for {dur} (not_probed)");
        }
        (GapReason::NotRecorded, _, dur) => return format!("no part covers {dur} (not_recorded)"),
        _ => {}
    }
    let lost = match loss.lost.map(|lost| units::count(lost.unsigned_abs())) {
        Some(lost) if loss.uncounted_gaps == 0 && loss.overhangs => format!("up to {lost}"),
        Some(lost) if loss.uncounted_gaps == 0 => lost,
        Some(lost) => format!("at least {lost}"),
        None => "an unknown number of".to_owned(),
    };
    let records = if loss.lost == Some(1) { "record" } else { "records" };
    let over = (loss.dur > 0).then(|| format!(" over {}", units::duration(loss.dur)));
    format!(
        "lost {lost} {} {records} in {}{} ({})",
        loss.class.as_str(),
        units::quantity(loss.gaps, "gap", "gaps"),
        over.unwrap_or_default(),
        loss.reason.as_str(),
    )
}

fn is_detachment(loss: &Loss) -> bool {
    loss.class == Class::Calls && loss.reason == GapReason::RateLimited
}

fn effect(loss: &Loss) -> &'static str {
    match loss.class {
        Class::Calls if is_detachment(loss) => "its function's later calls are missing",
        Class::Calls if matches!(loss.reason, GapReason::FileChanged | GapReason::NotProbed) => {
            "any calls that it had then are missing"
        }
        _ if loss.reason == GapReason::NotRecorded => "all that happened then is missing",
        Class::Sched => "CPU and wait times are too low",
        Class::Wakeups => "some waits have no waker or run-queue time",
        Class::Throttles => {
            "some throttles have no row, and their waits may have no throttled time"
        }
        Class::Lifecycle => "some processes, names or exits are missing",
        Class::Samples => "function times are too low",
        Class::Calls => "some calls are missing or have no duration",
        Class::Counters => "counts are too low",
        Class::WaitStacks => "some waits have no stack",
        Class::Mappings => "some frames have no name",
        Class::Unrecognized => "a newer tracer can say what that affects",
    }
}

fn remedy(loss: &Loss) -> Option<&'static str> {
    match (loss.reason, loss.class) {
        (GapReason::RingFull, _) => Some("record with a larger --buffer-size or a narrower scope"),
        (GapReason::PoolFull, _) => Some("record to a faster disk or with a narrower scope"),
        (GapReason::RateLimited, Class::Samples) => Some("record with a lower -F"),
        (GapReason::RateLimited, Class::WaitStacks) => {
            Some("record with a higher --wait-stack-rate or --wait-threshold")
        }
        (GapReason::RateLimited, Class::Calls) => Some("record with a higher --max-call-rate"),
        (GapReason::RateLimited, _) => Some("record with a narrower scope"),
        (GapReason::Damaged, _) => Some("copy the trace again, if there is an intact one"),
        (GapReason::KernelSkipped, _) => Some("the kernel did not deliver them"),
        (
            GapReason::Disabled
            | GapReason::NotRecorded
            | GapReason::Filtered
            | GapReason::FileChanged
            | GapReason::NotProbed
            | GapReason::Unrecognized,
            _,
        ) => None,
    }
}
