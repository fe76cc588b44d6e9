//! Says on standard error what a long piece of work is doing. Short work says nothing.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;

use super::units;

const QUIET: Duration = Duration::from_secs(1);
/// How often a terminal's line is rewritten, and a log gets another.
const ON_TERMINAL: Duration = Duration::from_millis(250);
const IN_LOG: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Progress(Mutex<String>);

impl Progress {
    pub fn stage(&self, text: &str) {
        if let Ok(mut stage) = self.0.lock() {
            text.clone_into(&mut stage);
        }
    }

    pub fn rows(&self, table: &str, rows: u64) {
        self.stage(&format!("reading {table}, {} rows so far", units::count(rows)));
    }
}

/// The line is gone when it returns.
pub fn during<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let terminal =
        io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let show = |line: &str| {
        let _ = match (terminal, line) {
            (true, _) => write!(io::stderr(), "\r\x1b[K{line}"),
            (false, "") => Ok(()),
            (false, _) => writeln!(io::stderr(), "{line}"),
        };
    };
    let (quiet, period) = if terminal { (QUIET, ON_TERMINAL) } else { (IN_LOG, IN_LOG) };
    watch(quiet, period, show, work)
}

fn watch<T>(
    quiet: Duration,
    period: Duration,
    show: impl Fn(&str) + Send,
    work: impl FnOnce(&Progress) -> T,
) -> T {
    let (progress, start) = (&Progress::default(), Instant::now());
    thread::scope(|scope| {
        let (_working, done) = crossbeam_channel::bounded::<()>(0);
        // The work can do without this thread, if there is none to be had.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let mut shown = false;
            while done.recv_timeout(if shown { period } else { quiet })
                == Err(RecvTimeoutError::Timeout)
            {
                let stage = progress.0.lock().map(|stage| stage.clone()).unwrap_or_default();
                show(&format!("tracer: {}s: {stage}", start.elapsed().as_secs()));
                shown = true;
            }
            if shown {
                show("");
            }
        });
        work(progress)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_work_shows_its_stage_and_short_work_nothing() {
        let (lines, shown) = crossbeam_channel::unbounded();
        let show = |line: &str| lines.send(line.to_owned()).unwrap();
        watch(Duration::MAX, Duration::MAX, show, |progress| progress.stage("brief"));
        assert!(shown.is_empty());
        watch(Duration::ZERO, Duration::from_millis(1), show, |progress| {
            progress.rows("runs", 1200);
            shown.iter().find(|line| line.ends_with("s: reading runs, 1,200 rows so far"));
        });
        assert_eq!(shown.try_iter().last().as_deref(), Some(""));
    }
}
