//! Runs jobs that touch other users' files on another thread, so that the caller can time out.
//!
//! A job that times out keeps its thread, and may still deliver its result. The next job gets a new
//! thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

/// An adaptive timeout draws on a budget of waiting time. The budget refills by one second in every
/// two, up to this much.
const MAX_WAIT_BUDGET: Duration = Duration::from_secs(2);
/// Every job is waited for at least this long.
const MIN_TIMEOUT: Duration = Duration::from_millis(10);
/// With this many threads stuck, new jobs are refused.
const MAX_THREADS: usize = 64;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) enum JobResult<T> {
    Done(T),
    /// The job timed out. Its result will arrive on this channel if it ever ends.
    Late(Receiver<T>),
    /// There was no thread for the job.
    Refused,
    /// The job panicked.
    Failed,
}

/// How long a job is waited for.
#[derive(Clone)]
pub enum TimeoutPolicy {
    /// A job is waited for until the budget is spent. While the flag is set, the caller has a
    /// backlog, and waits only for the minimum of 10 ms.
    Adaptive(Arc<AtomicBool>),
    /// Each job is waited for this long.
    Fixed(Duration),
}

/// Runs one job at a time on the `tracer-files` thread.
pub struct Worker {
    jobs: Option<Sender<Job>>,
    /// Each thread holds a clone, so the reference count is the number of threads plus one.
    threads: Arc<()>,
    timeout: TimeoutPolicy,
    budget: Duration,
    refilled_at: Instant,
}

impl Worker {
    pub fn new(timeout: TimeoutPolicy) -> Self {
        let threads = Arc::new(());
        let refilled_at = Instant::now();
        Self { jobs: None, threads, timeout, budget: MAX_WAIT_BUDGET, refilled_at }
    }

    pub(crate) fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> JobResult<T> {
        let Some(jobs) = self.jobs.take().or_else(|| self.spawn()) else {
            return JobResult::Refused;
        };
        let (reply, result) = bounded(1);
        if jobs.send(Box::new(move || drop(reply.send(job())))).is_err() {
            return JobResult::Failed;
        }
        let start = Instant::now();
        let budget = MAX_WAIT_BUDGET.min(self.budget + (start - self.refilled_at) / 2);
        let give_up = || match &self.timeout {
            TimeoutPolicy::Adaptive(backlogged) => {
                start.elapsed() >= budget || backlogged.load(Ordering::Relaxed)
            }
            TimeoutPolicy::Fixed(limit) => start.elapsed() >= *limit,
        };
        let result = loop {
            match result.recv_timeout(MIN_TIMEOUT) {
                Ok(value) => {
                    self.jobs = Some(jobs);
                    break JobResult::Done(value);
                }
                Err(RecvTimeoutError::Disconnected) => break JobResult::Failed,
                Err(_) if give_up() => {
                    break JobResult::Late(result);
                }
                Err(_) => {}
            }
        };
        self.refilled_at = Instant::now();
        self.budget = budget.saturating_sub(self.refilled_at - start);
        result
    }

    /// Runs a job whose result is of no use later. Returns `None` if it times out.
    pub fn run_or_drop<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match self.run(job) {
            JobResult::Done(value) => Some(value),
            JobResult::Late(_) | JobResult::Refused | JobResult::Failed => None,
        }
    }

    fn spawn(&self) -> Option<Sender<Job>> {
        let counted = self.threads.clone();
        if Arc::strong_count(&counted) > MAX_THREADS {
            return None;
        }
        let (jobs, queue) = bounded::<Job>(1);
        let work = move || {
            queue.iter().for_each(|job| job());
            drop(counted);
        };
        thread::Builder::new().name("tracer-files".into()).spawn(work).ok()?;
        Some(jobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_job_delivers_late_and_blocks_no_other() {
        let backlogged = Arc::new(AtomicBool::new(true));
        let mut worker = Worker::new(TimeoutPolicy::Adaptive(backlogged.clone()));
        let (release, released) = bounded(0);
        let JobResult::Late(late) = worker.run(move || released.recv()) else { panic!("not late") };
        backlogged.store(false, Ordering::Relaxed);
        assert_eq!(worker.run_or_drop(|| 2), Some(2));
        release.send(1).unwrap();
        assert_eq!(late.recv(), Ok(Ok(1)));
    }
}
