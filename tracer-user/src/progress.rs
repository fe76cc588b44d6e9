//! Shows the progress of a slow command on standard error. A command that ends quickly shows
//! nothing.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::units;

/// On a terminal, the progress line first appears after this long.
const SHOW_AFTER: Duration = Duration::from_secs(1);
/// On a terminal, the line is rewritten this often.
const TERMINAL_PERIOD: Duration = Duration::from_millis(250);
/// If standard error is not a terminal, a new line is written this often.
const LOG_PERIOD: Duration = Duration::from_secs(5);

/// Holds the description of the current stage. The work sets it, and another thread shows it.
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

/// Runs `work` and shows its progress. On a terminal, the line is erased before this function
/// returns.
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
    let (delay, period) =
        if terminal { (SHOW_AFTER, TERMINAL_PERIOD) } else { (LOG_PERIOD, LOG_PERIOD) };
    watch(delay, period, show, work)
}

/// Runs `work`, and calls `show` after `delay` and then every `period`. If it has shown anything,
/// it calls `show` with an empty line at the end.
fn watch<T>(
    delay: Duration,
    period: Duration,
    show: impl Fn(&str) + Send,
    work: impl FnOnce(&Progress) -> T,
) -> T {
    let progress = &Progress::default();
    let start = Instant::now();
    thread::scope(|scope| {
        // The sender is dropped when the work ends, which wakes the other thread.
        let (_working, done) = mpsc::channel::<()>();
        // If the thread cannot be started, the work goes on without a progress line.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let mut shown = false;
            while done.recv_timeout(if shown { period } else { delay })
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
        let (lines, shown) = mpsc::channel();
        let show = |line: &str| lines.send(line.to_owned()).unwrap();
        watch(Duration::MAX, Duration::MAX, show, |progress| progress.stage("brief"));
        assert!(shown.try_recv().is_err());
        watch(Duration::ZERO, Duration::from_millis(1), show, |progress| {
            progress.rows("runs", 1200);
            shown.iter().find(|line| line.ends_with("s: reading runs, 1,200 rows so far"));
        });
        assert_eq!(shown.try_iter().last().as_deref(), Some(""));
    }
}
