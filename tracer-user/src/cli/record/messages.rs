//! What `tracer record` says on standard error: notices, a live status line and a summary.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use crate::cli::output::{note, warn};
use crate::cli::units::{count, duration, quantity, size};
use crate::cli::warnings;
use crate::kernel::{Features, Need};
use crate::record::{Heavy, Notice, Options, Outcome, Progress, Watcher};
use crate::schema::Nanos;
use crate::store::Trace;

pub struct Terminal {
    output: PathBuf,
    until: String,
    quiet: bool,
    live: bool,
    /// The command writes to this terminal too, and must find its cursor where it left it.
    shared: bool,
    status_shown: bool,
}

impl Terminal {
    pub fn new(options: &Options, quiet: bool) -> Self {
        let until = match options.duration {
            Some(limit) => format!("for {}", duration(nanos(limit))),
            None if options.command.is_empty() => "until Ctrl-C".into(),
            None => "until the command ends".into(),
        };
        let terminal = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            output: options.output.clone(),
            until,
            quiet,
            live: terminal && !quiet && !options.debug,
            shared: !options.command.is_empty(),
            status_shown: false,
        }
    }

    pub fn clear_status(&mut self) {
        if std::mem::take(&mut self.status_shown) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }

    pub fn summary(&self, outcome: &Outcome) {
        let (progress, cost, dur) =
            (&outcome.trace.progress, &outcome.trace.cost, outcome.trace.dur);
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
        if progress.gaps > 0 {
            let trace = Trace::open(Some(&self.output));
            if let Err(error) = trace.and_then(|trace| warnings::warn_of_whole(&trace)) {
                warn(&format!("records were lost, and reading which failed: {error:#}"));
            }
        }
        if !self.quiet {
            note(&format!("next: tracer report {}", quoted(&self.output.to_string_lossy())));
        }
    }
}

impl Watcher for Terminal {
    fn started(&mut self, features: &Features) {
        for (need, cause) in
            features.iter().filter_map(|(need, feature)| Some((need, feature.as_ref().err()?)))
        {
            match need {
                // Either it was not asked for, or it follows from another that is named.
                Need::Probes | Need::PacketSenders | Need::CpuHotplug => {}
                Need::HardwareCounters if features.get(&Need::Samples) != Some(&Ok(())) => {}
                Need::HardwareCounters => {
                    note(&format!("{cause}; sampling cpu-clock instead of cycles"))
                }
                _ => warn(&format!("{cause}, so {} (see tracer doctor)", need.cost())),
            }
        }
        if !self.quiet {
            note(&format!("recording into {} {}", self.output.display(), self.until));
        }
    }

    fn notice(&mut self, notice: Notice) {
        self.clear_status();
        warn(&match notice {
            Notice::LeftOut(why) => why,
            Notice::SlowToDetach { sites } => format!(
                "this kernel removes probes one by one, so taking out these {} may take up to {}; \
                 Linux 6.6 and later remove them together",
                count(sites as u64),
                duration(sites as Nanos * 100_000_000),
            ),
            Notice::Heavy(heavy) => slowed_by(&heavy),
            Notice::Detached(function) => format!(
                "detached {function}, which passed --max-call-rate; its later calls are not recorded"
            ),
            Notice::FileChanged(function, others) => format!(
                "detached {function}{}, since the file is being written to; record again to probe the new code",
                if others > 0 { format!(" and {} more", count(others as u64)) } else { String::new() },
            ),
            Notice::Bystander => "--uretprobe also replaces return addresses in processes outside the scope, \
                and one has called a probed function; stop now if any may throw through it or switch stacks".into(),
        });
    }

    fn wants_status(&self) -> bool {
        self.live && !self.shared
    }

    fn status(&mut self, elapsed: Duration, progress: &Progress) {
        let line = format!(
            "{:.1}s  {}, {} lost, {}",
            elapsed.as_secs_f64(),
            counts(progress),
            count(progress.lost),
            size(progress.bytes)
        );
        // A line that wraps cannot be redrawn.
        let width =
            rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| usize::from(size.ws_col));
        let width = if width == 0 { 79 } else { width - 1 };
        let _ = write!(io::stderr(), "\r{line:.width$}\x1b[K");
        self.status_shown = true;
    }
}

fn slowed_by(heavy: &Heavy) -> String {
    let &Heavy { ref function, calls_per_second, share, share_of_all, outside } = heavy;
    let percent = |share: f64| format!("{:.*}%", usize::from(share < 0.095), 100.0 * share);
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

fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

fn counts(progress: &Progress) -> String {
    let counts = [
        (progress.switches, "switch", "switches"),
        (progress.execs, "exec", "execs"),
        (progress.samples, "sample", "samples"),
        (progress.calls, "call", "calls"),
        (progress.marks, "mark", "marks"),
    ];
    let shown =
        counts.into_iter().enumerate().filter(|(index, (number, ..))| *index == 0 || *number > 0);
    let shown = shown.map(|(_, (number, one, many))| quantity(number, one, many));
    shown.collect::<Vec<_>>().join(", ")
}

/// As it has to be typed into a shell.
fn quoted(word: &str) -> String {
    let word = if word.starts_with('-') { format!("./{word}") } else { word.into() };
    let plain = word.chars().all(|c| c.is_alphanumeric() || "-_./=:+,@".contains(c));
    if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
