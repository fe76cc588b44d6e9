//! Parses perf's syntax for events: `cycles:u`, `LLC-load-misses`, `r01c2`,
//! `cpu/event=0x3c,umask=1/`.

use std::str::FromStr;

use perf_event_open_sys::bindings::{PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};

use super::event::{Encoding, EventKind};
use super::pmu::{self, Pmu, spelling_hint};
use super::{Event, generic};

/// A comma-separated list of events.
#[derive(Clone, Debug)]
pub struct EventList(pub Vec<Event>);

impl FromStr for EventList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_list(text, pmu::of_this_machine()).map(Self)
    }
}

pub(super) fn parse_list(text: &str, pmus: &[Pmu]) -> Result<Vec<Event>, String> {
    if text.contains(['{', '}']) {
        return Err("groups of events are not supported; leave out the braces".into());
    }
    let mut in_slashes = false;
    let separator = |character| {
        in_slashes ^= character == '/';
        character == ',' && !in_slashes
    };
    text.split(separator).map(|event| parse(event.trim(), pmus)).collect()
}

pub(super) fn parse(text: &str, pmus: &[Pmu]) -> Result<Event, String> {
    let (event, modifiers) = match text.split_once('/') {
        Some((pmu, rest)) => {
            let unclosed = || format!("{text:?} lacks its closing slash, as in msr/tsc/");
            let (terms, modifiers) = rest.split_once('/').ok_or_else(unclosed)?;
            (with_terms(pmu, terms, pmus)?, modifiers.strip_prefix(':').unwrap_or(modifiers))
        }
        None => {
            let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
            (by_name(name, pmus)?, modifiers)
        }
    };
    if let Some(other) = modifiers.chars().find(|modifier| !"uk".contains(*modifier)) {
        return Err(format!("unknown modifier {other:?} in {text:?}; use :u or :k"));
    }
    let has = |modifier| modifiers.is_empty() || modifiers.contains(modifier);
    Ok(Event { user: has('u'), kernel: has('k'), ..event })
}

fn by_name(name: &str, pmus: &[Pmu]) -> Result<Event, String> {
    if let Some(event) = generic::find(name) {
        let kind = EventKind::Generic(Encoding::new(event.kind, event.config));
        return Ok(Event::new(&event.names[0], kind));
    }
    if let Some(config) = pmu::raw(name) {
        return Ok(Event::new(name, EventKind::Generic(Encoding::new(PERF_TYPE_RAW, config))));
    }
    let mut owners: Vec<_> = pmus.iter().filter(|pmu| pmu.alias(name).is_some()).collect();
    if owners.iter().any(|pmu| pmu.core) {
        owners.retain(|pmu| pmu.core);
    } else if let [first, _, ..] = owners[..] {
        return Err(format!("several PMUs have {name}; name one, as in {}/{name}/", first.name));
    }
    if owners.is_empty() {
        let generic = generic::all().into_iter().map(|mut event| event.names.swap_remove(0));
        let known = generic.chain(pmus.iter().flat_map(Pmu::aliases)).collect();
        return Err(format!("unknown event {name:?}; {}", spelling_hint(name, known)));
    }
    Ok(Event::new(name, on_each(&owners, &[name])?))
}

fn with_terms(pmu: &str, text: &str, pmus: &[Pmu]) -> Result<Event, String> {
    // `cpu` means every type of core, whatever its PMU is called.
    let is_meant = |own: &&Pmu| own.name == pmu || (pmu == "cpu" && own.core);
    let meant: Vec<_> = pmus.iter().filter(is_meant).collect();
    if meant.is_empty() && pmu == "cpu" {
        return Err("this machine has no PMU for its CPUs; see `tracer list events`".into());
    }
    if meant.is_empty() {
        let known = pmus.iter().map(|pmu| pmu.name.clone()).collect();
        return Err(format!("this machine has no PMU {pmu:?}; {}", spelling_hint(pmu, known)));
    }
    let (names, terms): (Vec<_>, Vec<_>) =
        text.split(',').map(str::trim).partition(|term| term.starts_with("name="));
    let name = names.last().and_then(|term| term.strip_prefix("name="));
    let name = name.filter(|name| !name.is_empty()).map_or(format!("{pmu}/{text}/"), Into::into);
    if terms.iter().all(|term| term.is_empty()) {
        return Err(format!("{pmu}/{text}/ names no event; see `tracer list events`"));
    }
    Ok(Event::new(&name, on_each(&meant, &terms)?))
}

fn on_each(pmus: &[&Pmu], terms: &[&str]) -> Result<EventKind, String> {
    let encode = |pmu: &Pmu| {
        if pmu.shared {
            return Err(format!(
                "{} counts for a whole package or device, so its events belong to no thread",
                pmu.name
            ));
        }
        let encoded = pmu.encode(terms).map(|config| Encoding { kind: pmu.kind, config });
        encoded.or_else(|error| {
            let [name] = terms else { return Err(error) };
            let event = generic::find(name).filter(|e| pmu.core && e.kind != PERF_TYPE_SOFTWARE);
            let event = event.ok_or(error)?;
            // The PMU's own name for a generic event is preferred, because not every kernel accepts
            // a generic event that is directed to one PMU.
            let mut names = event.names.iter().flat_map(|n| [n.clone(), n.replace('-', "_")]);
            Ok(match names.find_map(|name| pmu.encode(&[&name]).ok()) {
                Some(config) => Encoding { kind: pmu.kind, config },
                None => Encoding::new(event.kind, event.config).addressed_to(pmu),
            })
        })
    };
    let choices = pmus.iter().map(|&pmu| Ok((pmu.clone(), encode(pmu)?)));
    choices.collect::<Result<_, String>>().map(EventKind::Named)
}
