//! The flags of `tracer record` for always-on recording: parts, and the flight recorder.

use std::time::Duration;

use clap::error::ErrorKind;

use crate::recording::class::Class;
use crate::recording::values::{positive, positive_duration};
use crate::{output, units};
use tracer_format::schema::{Classes, Nanos, OptionalClass, WaitReason};
use tracer_format::text::escape_controls;
use tracer_recorder::flight::{Condition, Rule};
use tracer_recorder::record::{FlightOptions, PartOptions, Retain};

const HEADING: &str = "Leaving it on";

const ROTATE: Duration = Duration::from_secs(300);
const MIN_ROTATE: Duration = Duration::from_millis(100);
/// How much `--persist` keeps, unless `--retain` is given.
const PERSISTED: Retain = Retain::Bytes(1 << 30);
/// A `--retain` below this gets a warning: a part with no rows takes about 200 KiB, and there are
/// always two.
const SMALL_LIMIT: u64 = 2 << 20;
const MIN_FLIGHT_MEMORY: u64 = 64 << 10;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Record into DIR/part-N, and delete the oldest parts past this age (30min, 24h) or size (500M, 10G)
    #[arg(long, value_name = "DURATION_OR_SIZE", value_parser = retain, help_heading = HEADING)]
    retain: Option<Retain>,

    /// Begin a new part this often [default: 5m, or less to fit --retain]
    #[arg(long, value_name = "DURATION", value_parser = rotate, help_heading = HEADING)]
    rotate: Option<Duration>,

    /// Keep this much in memory, and write DIR/incident-N on a trigger or `tracer ctl DIR snapshot`
    #[arg(long, value_name = "WINDOW", value_parser = positive_duration, help_heading = HEADING)]
    flight: Option<Duration>,

    /// One of request:GLOB>100ms, call:FUNCTION>20ms, runq>50ms, throttled>50ms, blocked:REASON>1s, crash and oom; quote it. Repeatable
    #[arg(long, value_name = "RULE", value_parser = rule, requires = "flight", help_heading = HEADING)]
    trigger: Vec<Rule>,

    /// The most memory for the window's rows; past it, the window is shorter
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = pool_size)]
    #[arg(requires = "flight", help_heading = HEADING)]
    flight_memory: u64,

    /// Keep this many incidents; a storm's own are deleted first, and then the oldest
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = positive())]
    #[arg(requires = "flight", help_heading = HEADING)]
    max_incidents: u64,

    /// Also write these classes as parts, all the time [default --retain: 1G]
    #[arg(long, value_name = "CLASSES", value_delimiter = ',', requires = "flight", help_heading = HEADING)]
    persist: Option<Vec<Class>>,
}

impl Args {
    /// Turns the flags into options. `on` are the classes that are enabled at the start.
    pub fn resolve(
        self,
        on: Classes,
    ) -> Result<(Option<PartOptions>, Option<FlightOptions>), clap::Error> {
        let classes = self.persist.as_deref().map_or(Classes::ALL, Class::optional);
        if self.persist.is_some()
            && classes.has(OptionalClass::WaitStacks)
            && !classes.has(OptionalClass::Sched)
        {
            let message =
                "--persist wait-stacks needs sched too, since they are the stacks of waits\n";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        let is_about_requests = |rule: &&Rule| matches!(rule.condition, Condition::Request(_));
        if !on.has(OptionalClass::Requests) {
            let rule = self.trigger.iter().find(is_about_requests);
            let is_persisted = self.persist.is_some() && classes.has(OptionalClass::Requests);
            if let Some(rule) = rule {
                let rule = escape_controls(&rule.text);
                let message = format!(
                    "--trigger {rule} could never fire: no requests are recorded; add --requests\n"
                );
                return Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message));
            } else if is_persisted {
                output::warn(
                    "--persist requests keeps nothing while that class is off; add --requests",
                );
            }
        }
        if self.persist.is_some()
            && classes.has(OptionalClass::Async)
            && !on.has(OptionalClass::Async)
        {
            output::warn("--persist async keeps nothing without --async");
        }
        let is_about_waits = |rule: &&Rule| {
            matches!(rule.condition, Condition::Runq | Condition::Throttled | Condition::Blocked(_))
        };
        if !on.has(OptionalClass::Sched)
            && let Some(rule) = self.trigger.iter().find(is_about_waits)
        {
            output::warn(&format!(
                "--trigger {} cannot fire while the class sched is off",
                rule.text
            ));
        }
        if matches!(self.retain, Some(Retain::Bytes(..SMALL_LIMIT))) {
            output::warn(
                "--retain may be passed: two parts are always kept, and each takes 200 KiB or more",
            );
        }
        let retain = self.retain.or(self.persist.as_ref().map(|_| PERSISTED));
        let rotate = match (self.rotate, retain) {
            (Some(rotate), Some(Retain::For(kept))) => rotate.min(kept),
            (None, Some(Retain::For(kept))) => ROTATE.min(kept / 4),
            (rotate, _) => rotate.unwrap_or(ROTATE),
        };
        let parts = (retain.is_some() || self.rotate.is_some()).then_some(PartOptions {
            retain,
            rotate: rotate.max(MIN_ROTATE),
            classes,
        });
        let memory = self.flight_memory;
        let rules = self.trigger;
        let max_incidents = self.max_incidents;
        Ok((
            parts,
            self.flight.map(|window| FlightOptions { window, memory, rules, max_incidents }),
        ))
    }
}

fn retain(text: &str) -> Result<Retain, String> {
    let has_both_readings = text.trim().trim_end_matches('m').trim_end().parse::<f64>().is_ok();
    match (units::parse_duration(text), units::parse_size(text)) {
        (Ok(Duration::ZERO), _) | (_, Ok(0)) => Err("give a duration or a size above zero".into()),
        // A wrong guess would be silent either way: it would fill the disk, or delete what was to
        // be kept.
        (_, Ok(_)) if has_both_readings => {
            Err(match text.trim().strip_suffix('m').map(str::trim_end) {
                Some(number) => {
                    format!("it is ambiguous; write {number}min for minutes, or {number}M for MiB")
                }
                None => format!(
                    "it is ambiguous; write {0}s for seconds, or {0}B for bytes",
                    text.trim()
                ),
            })
        }
        (Ok(dur), _) => Ok(Retain::For(dur)),
        (_, Ok(bytes)) => Ok(Retain::Bytes(bytes)),
        _ => Err("expected a duration such as 30min or 24h, or a size such as 500M or 10G".into()),
    }
}

fn rotate(text: &str) -> Result<Duration, String> {
    let dur = units::parse_duration(text)?;
    (dur >= MIN_ROTATE).then_some(dur).ok_or_else(|| format!("give at least {MIN_ROTATE:?}"))
}

fn pool_size(text: &str) -> Result<u64, String> {
    let size = units::parse_size(text)?;
    (size >= MIN_FLIGHT_MEMORY).then_some(size).ok_or_else(|| "give at least 64K".into())
}

fn rule(text: &str) -> Result<Rule, String> {
    let text = text.trim();
    let expected = "expected request:GLOB>100ms, call:FUNCTION>20ms, runq>50ms, throttled>50ms, blocked:REASON>1s, crash or oom";
    let deaths = [("crash", Condition::Crash), ("oom", Condition::Oom)];
    if let Some((_, condition)) = deaths.into_iter().find(|(name, _)| *name == text) {
        return Ok(Rule { text: text.into(), condition, threshold: 0 });
    }
    let (what, threshold) =
        text.rsplit_once('>').ok_or(format!("{expected}; in a shell, quote it for its >"))?;
    let condition = match what
        .trim()
        .split_once(':')
        .map_or((what.trim(), None), |(kind, of)| (kind, Some(of.trim())))
    {
        ("call", Some(function)) if !function.is_empty() => Condition::Call(function.into()),
        ("request", Some(name)) if !name.is_empty() => Condition::Request(name.into()),
        ("runq", None) => Condition::Runq,
        ("throttled", None) => Condition::Throttled,
        ("blocked", Some(reason)) => {
            let found = WaitReason::ALL.iter().find(|known| known.as_str() == reason);
            let known =
                || Vec::from_iter(WaitReason::ALL.iter().map(|known| known.as_str())).join(", ");
            Condition::Blocked(*found.ok_or_else(|| format!("REASON is one of {}", known()))?)
        }
        _ => return Err(expected.into()),
    };
    let threshold = units::parse_duration(threshold)?.as_nanos().min(1 << 61) as Nanos;
    Ok(Rule { text: text.into(), condition, threshold })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minutes_and_megabytes_are_told_apart() {
        let minutes = Retain::For(Duration::from_secs(600));
        assert_eq!(["9m60s", "600s", "10min"].map(retain), [0; 3].map(|_| Ok(minutes)));
        assert_eq!(
            ["10M", "10MiB", "10mb"].map(retain),
            [0; 3].map(|_| Ok(Retain::Bytes(10 << 20)))
        );
        for (text, age, size) in
            [("500m", "500min", "500M"), (" 1.5 m", "1.5min", "1.5M"), ("600", "600s", "600B")]
        {
            let refusal = retain(text).unwrap_err();
            assert!(refusal.contains(age) && refusal.contains(size), "{refusal}");
            assert!(matches!(
                (retain(age), retain(size)),
                (Ok(Retain::For(_)), Ok(Retain::Bytes(_)))
            ));
        }
        assert!(["0", "0G", "soon", ""].iter().all(|text| retain(text).is_err()));
    }

    #[test]
    fn every_rule_is_understood() {
        let parsed = |text| rule(text).map(|rule| (rule.condition, rule.threshold));
        let template = Condition::Call("ns::f<std::vector<int>>".into());
        assert_eq!(parsed("call:ns::f<std::vector<int>>>20ms"), Ok((template, 20_000_000)));
        let statement = Condition::Request("SELECT a::int WHERE b > ?".into());
        assert_eq!(parsed("request:SELECT a::int WHERE b > ?>1us"), Ok((statement, 1000)));
        assert_eq!(parsed("request::8443>1us"), Ok((Condition::Request(":8443".into()), 1000)));
        assert_eq!(parsed(" runq > 1 "), Ok((Condition::Runq, 1_000_000_000)));
        assert_eq!(
            parsed("blocked:page_fault>5us"),
            Ok((Condition::Blocked(WaitReason::PageFault), 5000))
        );
        for text in [
            "",
            "runq",
            "runq>",
            "runq<5ms",
            "call:>1s",
            "call>1s",
            "request:>1s",
            "blocked:lock>1s",
            "crash>1s",
            "runq:x>1s",
        ] {
            assert!(rule(text).is_err(), "{text}");
        }
    }
}
