//! Runs whatever touches other people's files on another thread, so that the caller can give up.
//!
//! A job that is given up on keeps its thread, and may still deliver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

/// The most that waiting can be saved up. It is earned at half the pace of the clock.
const MOST_SAVED: Duration = Duration::from_secs(2);
/// Every job gets this long.
const GLANCE: Duration = Duration::from_millis(10);
/// With this many threads stuck, jobs are refused.
const MAX_THREADS: usize = 64;

type Job = Box<dyn FnOnce() + Send>;

pub enum Answer<T> {
    Done(T),
    Late(Receiver<T>),
    /// There was no thread for the job.
    Refused,
    /// It crashed.
    Failed,
}

/// How long a job is waited for.
#[derive(Clone)]
pub enum TimeoutPolicy {
    /// Briefly, and no more than a glance while this is set.
    Adaptive(Arc<AtomicBool>),
    Always(Duration),
}

pub struct Worker {
    jobs: Option<Sender<Job>>,
    /// Each thread holds a copy.
    threads: Arc<()>,
    patience: TimeoutPolicy,
    saved: Duration,
    earned_until: Instant,
}

impl Worker {
    pub fn new(patience: TimeoutPolicy) -> Self {
        let (threads, earned_until) = (Arc::new(()), Instant::now());
        Self { jobs: None, threads, patience, saved: MOST_SAVED, earned_until }
    }

    pub fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Answer<T> {
        let Some(jobs) = self.jobs.take().or_else(|| self.spawn()) else { return Answer::Refused };
        let (reply, answer) = bounded(1);
        if jobs.send(Box::new(move || drop(reply.send(job())))).is_err() {
            return Answer::Failed;
        }
        let start = Instant::now();
        let saved = MOST_SAVED.min(self.saved + (start - self.earned_until) / 2);
        let give_up = || match &self.patience {
            TimeoutPolicy::Adaptive(hurry) => {
                start.elapsed() >= saved || hurry.load(Ordering::Relaxed)
            }
            TimeoutPolicy::Always(limit) => start.elapsed() >= *limit,
        };
        let answer = loop {
            match answer.recv_timeout(GLANCE) {
                Ok(value) => {
                    self.jobs = Some(jobs);
                    break Answer::Done(value);
                }
                Err(RecvTimeoutError::Disconnected) => break Answer::Failed,
                Err(_) if give_up() => {
                    break Answer::Late(answer);
                }
                Err(_) => {}
            }
        };
        self.earned_until = Instant::now();
        self.saved = saved.saturating_sub(self.earned_until - start);
        answer
    }

    /// For a job whose answer is of no use later.
    pub fn now<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match self.run(job) {
            Answer::Done(value) => Some(value),
            Answer::Late(_) | Answer::Refused | Answer::Failed => None,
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
        thread::Builder::new().name("tracer-files".into()).spawn(work).ok().map(|_| jobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_job_delivers_late_and_holds_up_no_other() {
        let hurry = Arc::new(AtomicBool::new(true));
        let mut worker = Worker::new(TimeoutPolicy::Adaptive(hurry.clone()));
        let (release, released) = bounded(0);
        let Answer::Late(late) = worker.run(move || released.recv()) else { panic!("not late") };
        hurry.store(false, Ordering::Relaxed);
        assert_eq!(worker.now(|| 2), Some(2));
        release.send(1).unwrap();
        assert_eq!(late.recv(), Ok(Ok(1)));
    }
}
