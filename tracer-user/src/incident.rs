//! Describes what triggered an incident.

use super::units::{count, duration, quantity};
use tracer_format::schema::{Incident, Nanos, Trigger};

/// Returns a line such as `call:handle>20ms fired: handle took 94ms in server 25742 (and 3 more)`.
pub fn summary(incident: &Incident) -> String {
    let mut text = incident.cause().map(describe).unwrap_or_default();
    if incident.fired > 1 {
        text += &format!(" (and {} more)", count(incident.fired - 1));
    }
    if incident.shortened {
        text += &format!("; {}", shortened(incident.window));
    }
    if incident.lost_before > 0 {
        let lost = quantity(incident.lost_before, "incident", "incidents");
        text += &format!("; a full disk cost {lost} before it");
    }
    text
}

/// Explains why an incident covers less than `window`.
pub fn shortened(window: Nanos) -> String {
    format!("--flight-memory held less than the {} of --flight", duration(window))
}

fn describe(trigger: &Trigger) -> String {
    let Trigger { rule, comm: Some(comm), .. } = trigger else {
        return "a snapshot was asked for".into();
    };
    let place = trigger.container.as_ref().map(|container| format!(" in {container}"));
    let who = format!("{comm} {}{}", trigger.tid.unwrap_or(0), place.unwrap_or_default());
    let dur = duration(trigger.dur.unwrap_or(0));
    if let Some(request) = &trigger.request {
        let how = if trigger.unfinished { "had no answer after" } else { "took" };
        return format!("{rule} fired: {request} {how} {dur} in {who}");
    }
    let what = match (&trigger.function, trigger.signal, trigger.unfinished) {
        _ if rule == "oom" => format!("{who} was killed for lack of memory"),
        (_, Some(signal), _) => format!("{who} died of signal {signal}"),
        (Some(function), _, false) => format!("{function} took {dur} in {who}"),
        (Some(function), _, true) => format!("{who} had been in {function} for {dur}"),
        (None, _, false) => format!("{who} waited for {dur}"),
        (None, _, true) if trigger.preexisting => {
            format!("{who} was already waiting, hung or idle, and still was {dur} later")
        }
        (None, _, true) => format!("{who} had been waiting for {dur}"),
    };
    format!("{rule} fired: {what}")
}
