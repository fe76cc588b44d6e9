//! What `tracer record` prints on standard error: notices, a live status line and a summary.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::output::{note, warn};
use crate::units::{count, duration, percent, quantity, size};
use crate::{incident, shell, warnings};
use tracer_format::schema::{Incident, Nanos, nanos};
use tracer_format::store::{SeriesMember, Trace};
use tracer_recorder::kernel::{Features, OptionalFeature};
use tracer_recorder::record::{
    Events, ExpensiveProbe, FlightOptions, Notice, Options, Outcome, PartOptions, Progress,
    RecordingObserver, Retain,
};

pub struct Terminal {
    output: PathBuf,
    /// The lines to print once the recording has begun.
    opening: Vec<String>,
    quiet: bool,
    live: bool,
    /// The command or the stream also writes to this terminal, so a status line would disturb its
    /// cursor.
    shared: bool,
    status_shown: bool,
}

impl Terminal {
    pub fn new(options: &Options, quiet: bool) -> Self {
        let until = match options.duration {
            Some(limit) => format!("for {}", duration(nanos(limit))),
            None if options.scope.command.is_empty() => "until Ctrl-C".into(),
            None => "until the command ends".into(),
        };
        let terminal = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let output = options.output.clone().unwrap_or_default();
        let mut opening = vec![format!("recording into {} {until}", output.display())];
        opening.extend(options.parts.as_ref().map(parts_plan));
        opening.extend(options.flight.as_ref().map(|flight| flight_plan(flight, &output)));
        Self {
            output,
            opening,
            quiet,
            live: terminal && !quiet && !options.debug,
            shared: !options.scope.command.is_empty()
                || options.stream && io::stdout().is_terminal(),
            status_shown: false,
        }
    }

    pub fn clear_status(&mut self) {
        if std::mem::take(&mut self.status_shown) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }

    pub fn summary(&self, outcome: &Outcome) {
        let progress = &outcome.trace.progress;
        let cost = &outcome.trace.cost;
        let dur = outcome.trace.dur;
        if !self.quiet {
            note(&format!(
                "recorded {} in {}: {}",
                duration(dur),
                self.output.display(),
                counts(progress)
            ));
            if progress.short_calls > 0 {
                let calls = quantity(progress.short_calls, "call", "calls");
                note(&format!("left out {calls} shorter than --min-duration"));
            }
            note(&format!(
                "{} on disk, {}; the recorder used {} of CPU, start-up included, and {} of memory",
                size(progress.bytes),
                match (progress.gaps, progress.lost) {
                    (0, _) => "nothing lost".into(),
                    (gaps, 0) => quantity(gaps, "gap", "gaps"),
                    (_, lost) => quantity(lost, "record lost", "records lost"),
                },
                duration(cost.cpu_dur),
                size(cost.max_rss as u64),
            ));
        }
        if progress.unstreamed > 0 {
            let rows = quantity(progress.unstreamed, "row", "rows");
            warn(&format!(
                "the stream lacks {rows} that its reader was too slow for; the trace has them"
            ));
        }
        // With only incidents, most of the recording was never written, and neither were its gaps.
        let incidents = progress.flight.filter(|_| progress.part.is_none()).map(|it| it.incidents);
        if progress.gaps > 0 && incidents.is_none() {
            let trace = Trace::open_from_part(&self.output, progress.first_part);
            if let Err(error) = trace.and_then(|trace| warnings::warn_of_whole(&trace)) {
                warn(&format!("records were lost, and reading which failed: {error:#}"));
            }
        }
        let path = shell::path(&self.output);
        match incidents {
            _ if self.quiet => {}
            None if progress.requests > 0 => {
                note(&format!("next: tracer report --by request {path}"))
            }
            None => note(&format!("next: tracer report {path}")),
            Some(0) => note("no trigger fired, so nothing was written"),
            Some(count) => note(&format!(
                "wrote {}; next: tracer explain {path}",
                quantity(count, "incident", "incidents")
            )),
        }
    }
}

/// Returns a message for each feature that the host lacks, with whether it deserves a warning.
pub fn caveats(features: &Features) -> impl Iterator<Item = (bool, String)> {
    features.iter().filter_map(|(feature, status)| {
        let cause = status.as_ref().err()?;
        match feature {
            // These features were either not asked for, or are missing because of another that gets
            // a message.
            OptionalFeature::Probes
            | OptionalFeature::PacketSenders
            | OptionalFeature::UnixCloses
            | OptionalFeature::DiskLimits
            | OptionalFeature::CpuHotplug => None,
            OptionalFeature::HardwareCounters
                if features.get(&OptionalFeature::Samples) != Some(&Ok(())) =>
            {
                None
            }
            OptionalFeature::HardwareCounters => {
                Some((false, format!("{cause}; sampling cpu-clock instead of cycles")))
            }
            _ => Some((true, format!("{cause}, so {} (see tracer doctor)", feature.cost()))),
        }
    })
}

pub fn describe(notice: Notice) -> String {
    let cost = |share| {
        format!("the recording costs {} of a CPU, which is over --max-overhead", percent(share))
    };
    match notice {
        Notice::Incident(incident) => format!(
            "wrote {}: {}",
            SeriesMember::Incident.name(incident.number),
            incident::summary(&incident)
        ),
        Notice::Shed(class, share) => format!("{}; switched off {class} for a while", cost(share)),
        Notice::Restored(class) => format!("switched {class} on again"),
        Notice::OverLimit(share) => {
            format!("{}, and has no class left to switch off; narrow the scope", cost(share))
        }
        Notice::LeftOut(why) => why,
        Notice::SlowToDetach { sites } => format!(
            "this kernel removes probes one by one, so taking out these {} may take up to {}; \
                 Linux 6.6 and later remove them together",
            count(sites as u64),
            duration(sites as Nanos * 100_000_000),
        ),
        Notice::ExpensiveProbe(probe) => slowed_by(&probe),
        Notice::Detached(function) => format!(
            "detached {function}, which passed --max-call-rate; its later calls are not recorded"
        ),
        Notice::Bystander { why, uretprobe } => format!(
            "a process outside the scope runs a probed file, and pays for its breakpoints too: {why}{}",
            if uretprobe {
                "; --uretprobe replaces its return addresses, so stop now if it may throw through a probed function or switch stacks"
            } else {
                ""
            },
        ),
    }
}

impl RecordingObserver for Terminal {
    fn started(&mut self, features: &Features, _: &Events) -> anyhow::Result<()> {
        caveats(features)
            .for_each(|(is_warning, text)| if is_warning { warn(&text) } else { note(&text) });
        if !self.quiet {
            self.opening.iter().for_each(|line| note(line));
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice) {
        self.clear_status();
        match notice {
            Notice::Incident(Incident { shortened: false, .. }) | Notice::Restored(_)
                if self.quiet => {}
            Notice::Incident(Incident { shortened: false, .. }) | Notice::Restored(_) => {
                note(&describe(notice))
            }
            _ => warn(&describe(notice)),
        }
    }

    fn wants_status(&self) -> bool {
        self.live && !self.shared
    }

    fn status(&mut self, elapsed: Duration, progress: &Progress) {
        let incidents = progress
            .flight
            .map(|it| format!(", {}", quantity(it.incidents, "incident", "incidents")));
        let line = format!(
            "{:.1}s  {}, {} lost, {}{}",
            elapsed.as_secs_f64(),
            counts(progress),
            count(progress.lost),
            size(progress.bytes),
            incidents.unwrap_or_default(),
        );
        // A line that wraps cannot be redrawn.
        let width =
            rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| usize::from(size.ws_col));
        let width = if width == 0 { 79 } else { width - 1 };
        let _ = write!(io::stderr(), "\r{line:.width$}\x1b[K");
        self.status_shown = true;
    }
}

fn parts_plan(parts: &PartOptions) -> String {
    let kept = match parts.retain {
        Some(Retain::For(dur)) => format!("keeping the last {}", duration(nanos(dur))),
        Some(Retain::Bytes(bytes)) => format!("or sooner, keeping the last {}", size(bytes)),
        None => "keeping them all".into(),
    };
    format!("a new part every {}, {kept}", duration(nanos(parts.rotate)))
}

fn flight_plan(flight: &FlightOptions, output: &Path) -> String {
    let mut causes = Vec::from_iter(flight.rules.iter().map(|rule| rule.text.clone()));
    causes.push(format!("`tracer ctl {} snapshot`", shell::path(output)));
    let window = duration(nanos(flight.window));
    let memory = size(flight.memory);
    format!(
        "keeping the last {window} in up to {memory} of memory; an incident on {}",
        causes.join(" or ")
    )
}

fn slowed_by(probe: &ExpensiveProbe) -> String {
    let &ExpensiveProbe { ref function, calls_per_second, share, share_of_all, outside } = probe;
    let mut text = format!(
        "probing {function} slows its callers: {} calls a second at about {} each take {} of a CPU",
        count(calls_per_second as u64),
        duration((share * 1e9 / calls_per_second.max(1.0)) as Nanos),
        percent(share),
    );
    if outside >= 0.1 {
        text += &format!(", {} of that in processes outside the scope", percent(outside));
    }
    if share_of_all >= 1.1 * share {
        text += &format!(", and all probes together {}", percent(share_of_all));
    }
    text + "; probe a function that is called less often, or set --max-call-rate"
}

fn counts(progress: &Progress) -> String {
    let counts = [
        (progress.switches, "switch", "switches"),
        (progress.requests, "request", "requests"),
        (progress.async_runs, "async run", "async runs"),
        (progress.execs, "exec", "execs"),
        (progress.samples, "sample", "samples"),
        (progress.calls, "call", "calls"),
        (progress.marks, "mark", "marks"),
        (progress.events, "event", "events"),
    ];
    let shown =
        counts.into_iter().enumerate().filter(|(index, (number, ..))| *index == 0 || *number > 0);
    let shown = shown.map(|(_, (number, one, many))| quantity(number, one, many));
    shown.collect::<Vec<_>>().join(", ")
}
