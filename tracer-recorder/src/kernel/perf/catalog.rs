//! Lists the named events of this machine, and tests whether each works. This needs no privilege.

use std::io::ErrorKind::PermissionDenied;

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::pmu::{self, Pmu};
use super::sys::{self, Counter, Target};
use super::{Event, event_syntax, generic};

pub struct ListedEvent {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: &'static str,
    /// Whether the event can be counted, and sampled. Each is `None` if this user is not allowed to
    /// find out.
    pub counts: Option<bool>,
    pub samples: Option<bool>,
}

pub fn catalog() -> Vec<ListedEvent> {
    let pmus = pmu::of_this_machine();
    let generic = generic::all().into_iter().map(|mut event| {
        let kind = match event.kind {
            PERF_TYPE_HARDWARE => "hardware",
            PERF_TYPE_SOFTWARE => "software",
            _ => "cache",
        };
        (event.names.remove(0), event.names, kind)
    });
    let named = pmus.iter().flat_map(|pmu| {
        let event = |alias| (format!("{}/{alias}/", pmu.name), Vec::new(), "pmu");
        pmu.aliases().into_iter().map(event)
    });
    let list = |(name, aliases, kind): (String, _, _)| {
        let event = event_syntax::parse(&name, pmus);
        let works = |period| event.as_ref().map_or(Some(false), |event| works(event, pmus, period));
        ListedEvent { name, aliases, kind, counts: works(0), samples: works(1 << 30) }
    };
    generic.chain(named).map(list).collect()
}

/// Tries to open the event on this thread. A period of 0 means counting.
fn works(event: &Event, pmus: &[Pmu], period: u64) -> Option<bool> {
    let open = |event: &Event| {
        let attempts = event.encodings(pmus, None).into_iter().map(|encoding| {
            let mut attributes = sys::attributes(event, encoding, Default::default());
            attributes.__bindgen_anon_1.sample_period = period;
            attributes.set_disabled(1);
            Counter::open(&mut attributes, Target::ThisThread).map(drop)
        });
        attempts.reduce(Result::or).map_or(Ok(()), |outcome| outcome.map_err(|error| error.kind()))
    };
    if event.needs_pmu() && !pmus.is_empty() && !pmus.iter().any(|pmu| pmu.core) {
        return Some(false);
    }
    match open(event) {
        Ok(()) => Some(true),
        // Most systems let any user count their own user code, but not every PMU can exclude the
        // kernel.
        Err(PermissionDenied) => match open(&Event { kernel: false, ..event.clone() }) {
            Ok(()) => Some(true),
            Err(std::io::ErrorKind::NotFound) => Some(false),
            Err(_) => None,
        },
        Err(_) => Some(false),
    }
}
