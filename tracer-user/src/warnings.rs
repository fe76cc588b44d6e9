//! Puts the warnings about a trace into words, with their effects and remedies.

use indexmap::IndexSet;

use super::{incident, output, units};
use tracer_analysis::{Completion, Loss, Warning, Window};
use tracer_format::schema::{Class, GapReason};
use tracer_format::store::Trace;

/// The maximum number of damaged files that are named. A power failure can leave thousands.
const MAX_NAMED: usize = 5;

pub fn warn(trace: &Trace, losses: &[Loss]) {
    warnings(trace, losses).iter().for_each(|warning| output::warn(warning));
}

/// Prints the warnings for a command that has no window of its own.
pub fn warn_of_whole(trace: &Trace) -> anyhow::Result<()> {
    let window = Window::new(trace, None, None)?;
    let losses = window.map(|window| tracer_analysis::losses(trace, &window)).transpose()?;
    warn(trace, &losses.unwrap_or_default());
    Ok(())
}

pub fn warn_of_damage(trace: &Trace) {
    damage(trace).iter().for_each(|damage| output::warn(damage));
}

pub fn warnings(trace: &Trace, losses: &[Loss]) -> Vec<String> {
    [damage(trace), besides_damage(trace, losses)].concat()
}

pub fn besides_damage(trace: &Trace, losses: &[Loss]) -> Vec<String> {
    let texts = tracer_analysis::warnings(trace, losses).into_iter().filter_map(|warning| {
        Some(match warning {
            Warning::Damaged { .. } => return None,
            Warning::LeftOut { message } => message,
            Warning::Shortened { window } => {
                let why = incident::shortened(window);
                format!("the window is shortened: {why}; record with more of it")
            }
            Warning::EarlyTrigger { rule, dur } => {
                format!("what fired {rule} began {} before the incident does", units::duration(dur))
            }
            Warning::Unfinished { state, error, dur, has_open_rows } => {
                let why = why_unfinished(state, error.as_deref())?;
                let dur = units::duration(dur);
                match (state, has_open_rows) {
                    (Completion::Unknown, _) => format!("{why}; its rows cover {dur}"),
                    (_, true) => format!(
                        "{why}; it covers {dur}, and the waits and calls still open then are cut"
                    ),
                    (_, false) => {
                        format!("{why}; it covers {dur}, less the waits and calls still open then")
                    }
                }
            }
            Warning::Gaps(loss) => {
                let remedy = remedy(&loss).map(|remedy| format!("; {remedy}")).unwrap_or_default();
                format!("{}: {}{remedy}", describe(&loss), effect(&loss))
            }
        })
    });
    // The time between two recorders is a gap of every class, and should be reported only once.
    IndexSet::<_>::from_iter(texts).into_iter().collect()
}

fn damage(trace: &Trace) -> Vec<String> {
    let mut all = trace.damage();
    if all.len() > MAX_NAMED + 1 {
        let more = units::count(all.split_off(MAX_NAMED).len() as u64);
        all.push(format!("{more} more are damaged or missing; `tracer check` names them"));
    }
    all
}

/// Returns lines for the head of a result, since a result may be passed on without standard error.
pub fn result_warnings(trace: &Trace) -> Vec<String> {
    let unfinished = why_unfinished(Completion::of(trace), trace.manifest().error.as_deref());
    let damaged = damage(trace).into_iter().map(|damage| format!("DAMAGED: {damage}"));
    unfinished.map(|why| format!("INCOMPLETE: {why}")).into_iter().chain(damaged).collect()
}

fn why_unfinished(state: Completion, error: Option<&str>) -> Option<String> {
    Some(match state {
        Completion::Complete => return None,
        Completion::Recording => "the trace is still recording".into(),
        Completion::Killed => "the recorder was killed before it finished".into(),
        Completion::Failed => {
            format!("the recording failed ({})", error.unwrap_or("cause unknown"))
        }
        Completion::Unknown => {
            "its manifest was lost, and with it the settings and how the recording ended".into()
        }
    })
}

/// Describes each loss. The time between two recorders is a gap of every class, and is described
/// only once.
pub fn describe_all<'a>(losses: impl Iterator<Item = &'a Loss>) -> impl Iterator<Item = String> {
    IndexSet::<_>::from_iter(losses.map(describe)).into_iter()
}

/// Returns a phrase such as `lost 1,200 sched records in 2 gaps over 1.00s (ring_full)`.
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
        Some(lost) if loss.uncounted_gaps == 0 && loss.extends_outside => format!("up to {lost}"),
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
        Class::Requests => "some requests are missing or have no duration",
        Class::Async => "some runs and waits of async tasks are missing",
        Class::Disk => "some disk requests are missing, and their causes get no blame",
        Class::Events => "some events are missing",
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
