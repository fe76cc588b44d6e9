//! The parts of a run that were not the thread's own work.

use serde::Serialize;

use crate::shortage::{Lack, MemoryLimit, Shortage};
use crate::sums::add_known;
use tracer_format::schema::{Nanos, Run};

/// What had the CPU while a thread seemed to run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Taker {
    Interrupts,
    Hypervisor,
    Reclaim(Option<MemoryLimit>),
}

impl Taker {
    /// Returns the word that its column in `runs` begins with.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Interrupts => "irq",
            Self::Hypervisor => "steal",
            Self::Reclaim(_) => "reclaim",
        }
    }

    /// Returns words that follow "was".
    pub fn label(&self) -> String {
        match self {
            Self::Interrupts => "held up by interrupts".into(),
            Self::Hypervisor => "held up by the hypervisor".into(),
            Self::Reclaim(limit) => Shortage { lack: Lack::Reclaim, limit: limit.clone() }.label(),
        }
    }
}

/// The sums of those parts. One that was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TakenTime {
    pub irq_dur: Option<Nanos>,
    pub reclaim_dur: Option<Nanos>,
    pub steal_dur: Option<Nanos>,
}

impl TakenTime {
    /// Returns what was taken from a piece of the run that has this length.
    #[inline]
    pub(crate) fn of(run: &Run, piece: Nanos) -> Self {
        let [irq_dur, steal_dur, reclaim_dur] = run.taken_in(piece);
        Self { irq_dur, reclaim_dur, steal_dur }
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        add_known(&mut self.irq_dur, other.irq_dur);
        add_known(&mut self.reclaim_dur, other.reclaim_dur);
        add_known(&mut self.steal_dur, other.steal_dur);
    }
}
