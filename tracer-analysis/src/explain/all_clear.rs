//! Decides what can be said when no stall was found.

use std::ops::Range;

use anyhow::Result;

use super::findings::Findings;
use crate::Selection;
use crate::stalls::Stalls;
use crate::subject::Subject;
use tracer_format::schema::{Call, Name, Nanos};

/// Each variant has the `time` that was searched.
pub enum AllClear {
    /// The trace cannot tell, since records are missing for at least half of the time.
    Gaps { time: Range<Nanos>, gap_dur: Nanos },
    /// The trace cannot tell idle from stuck, since none of the threads ran.
    NoneRan { time: Range<Nanos>, threads: usize },
    /// None of so many `requests` stands out, though the threads of some stalls may.
    NoSlowRequest { time: Range<Nanos>, requests: u64, has_stalls: bool, has_long_polls: bool },
    /// None stands out, unless it is the subject, which either hangs or is a long poll.
    HangOrPoll { time: Range<Nanos> },
    /// Nothing stands out. `pause` is a long wait that may only have been a lack of work.
    Nothing {
        time: Range<Nanos>,
        threads: usize,
        pause: Option<Box<Subject>>,
        next: NextStep,
        has_tasks: bool,
    },
}

/// The path that is shown although nothing stands out, or else what to try.
pub enum NextStep {
    ShowPause,
    ShowLongestCall,
    ShowMostDelayedThread,
    /// The trace has calls of this function, whose slowest can be explained.
    TrySlowest(Name),
    TryReport,
}

impl AllClear {
    /// `shown` is the subject whose path is summarised all the same.
    pub(super) fn of(
        selection: &Selection,
        findings: &Findings,
        shown: Option<&Subject>,
    ) -> Result<Self> {
        let Stalls { threads, never_ran, ref pause, gap_dur, has_tasks, .. } = findings.stalls;
        let time = findings.time.clone();
        if gap_dur >= time.end.saturating_sub(time.start) / 2 {
            return Ok(Self::Gaps { time, gap_dur });
        }
        if never_ran == threads && threads > 0 {
            return Ok(Self::NoneRan { time, threads });
        }
        let next = match shown {
            Some(_) if pause.is_some() => NextStep::ShowPause,
            Some(Subject { call: Some(_), .. }) => NextStep::ShowLongestCall,
            Some(_) => NextStep::ShowMostDelayedThread,
            None => match selection.rows::<Call>().next().transpose()? {
                Some(call) => NextStep::TrySlowest(call.function),
                None => NextStep::TryReport,
            },
        };
        let pause = pause.as_ref().map(|pause| Box::new(pause.subject.clone()));
        Ok(Self::Nothing { time, threads, pause, next, has_tasks })
    }
}
