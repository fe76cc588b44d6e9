//! One compared quantity: what it is, its value in each trace, and the verdict on the difference.

use serde::Serialize;

use tracer_format::schema::{Name, Nanos};

/// A value for the trace before the change, and one for the trace after it.
pub type Both<T> = [T; 2];

// The names of the rows of waits and of the critical path, besides the reasons for blocking.
pub const RUNNING: &str = "running";
pub const RUNQ: &str = "runq";
pub const THROTTLED: &str = "throttled";
pub const STOPPED: &str = "stopped";
pub const UNKNOWN: &str = "unknown";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Total,
    /// The states of the launched command's critical path.
    Path,
    Function,
    Reason,
    Container,
    Call,
    Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Cpu,
    Wall,
    /// A function's self time.
    Own,
    P50,
    P99,
    Total,
    Blocked,
    Runq,
    Throttled,
}

/// The quantity that a row compares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub kind: Kind,
    /// This is `None` for a total, and for the tasks that are in no container.
    pub name: Option<Name>,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    More,
    Less,
    Noise,
    Unknown(Doubt),
}

/// Why a verdict is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Records were lost.
    Gaps,
    /// One side has more frames without a name, or more stacks that were cut short.
    Stacks,
    /// The windows differ in length, and that is not the command's doing.
    Length,
    /// The calls were chosen differently, or by their length.
    Settings,
    /// A call hangs, or too many were not seen to end.
    Unfinished,
    /// One side has many more requests that failed, and a failure can be quick.
    Failed,
    /// There are too few calls or waits to tell a change of that size from chance.
    TooFew,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: RowKey,
    pub before: Nanos,
    pub after: Nanos,
    /// The number of samples, waits or calls behind each value.
    pub counts: Option<Both<u64>>,
    /// The largest change that is taken for noise, or `None` if the row cannot be compared at all.
    pub margin: Option<Nanos>,
    /// The lowest and the highest value that the change could have if nothing were missing.
    pub bounds: [f64; 2],
    /// The main reason why those bounds differ, if they do.
    pub doubt: Doubt,
    pub verdict: Verdict,
}

/// A [`Row`] as programs read it. `docs/diff.md` describes the keys.
#[derive(Default, Serialize)]
pub struct FlatRow {
    pub by: &'static str,
    pub name: Option<Name>,
    pub measure: &'static str,
    pub before_dur: Nanos,
    pub after_dur: Nanos,
    pub change_dur: Nanos,
    pub noise_dur: Option<Nanos>,
    pub verdict: &'static str,
    pub doubt: Option<&'static str>,
    pub before_count: Option<u64>,
    pub after_count: Option<u64>,
}

impl RowKey {
    pub const CPU: Self = Self { kind: Kind::Total, name: None, measure: Measure::Cpu };
    pub const WALL: Self = Self { kind: Kind::Total, name: None, measure: Measure::Wall };

    pub(super) fn find<'a>(&self, rows: &'a [Row]) -> Option<&'a Row> {
        rows.iter().find(|row| row.key == *self)
    }
}

impl Row {
    pub fn change(&self) -> Nanos {
        self.after - self.before
    }

    pub fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::More | Verdict::Less)
    }

    /// Returns whether a call that has not ended could make `after` any larger.
    pub fn is_lower_bound(&self) -> bool {
        self.bounds[1].is_infinite() && self.doubt == Doubt::Unfinished
    }

    /// If this row is a function's 99th percentile, returns that function's median.
    pub(super) fn median_in<'a>(&self, rows: &'a [Self]) -> Option<&'a Self> {
        let median = RowKey { measure: Measure::P50, ..self.key.clone() };
        median.find(rows).filter(|_| self.key.measure == Measure::P99)
    }

    pub(super) fn flat(&self) -> FlatRow {
        FlatRow {
            by: self.key.kind.as_str(),
            name: self.key.name.clone(),
            measure: self.key.measure.as_str(),
            before_dur: self.before,
            after_dur: self.after,
            change_dur: self.change(),
            noise_dur: self.margin,
            verdict: self.verdict.as_str(),
            doubt: self.verdict.doubt_name(),
            before_count: self.counts.map(|[before, _]| before),
            after_count: self.counts.map(|[_, after]| after),
        }
    }
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Total => "total",
            Self::Path => "path",
            Self::Function => "function",
            Self::Reason => "reason",
            Self::Container => "container",
            Self::Call => "call",
            Self::Request => "request",
        }
    }
}

impl Measure {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Own => "self",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::Total => "total",
            Self::Blocked => "blocked",
            Self::Runq => "runq",
            Self::Throttled => "throttled",
        }
    }
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::More => "more",
            Self::Less => "less",
            Self::Noise => "noise",
            Self::Unknown(_) => "unknown",
        }
    }

    pub fn doubt_name(self) -> Option<&'static str> {
        let Self::Unknown(doubt) = self else { return None };
        Some(match doubt {
            Doubt::Gaps => "gaps",
            Doubt::Stacks => "stacks",
            Doubt::Length => "length",
            Doubt::Settings => "settings",
            Doubt::Unfinished => "unfinished",
            Doubt::Failed => "failed",
            Doubt::TooFew => "too_few",
        })
    }
}
