//! Chooses the request to explain when the question names none. That is never a long poll.

use std::ops::Range;

use anyhow::Result;

use crate::Selection;
use crate::long_polls::long_polls;
use crate::stack_index::StackIndex;
use crate::stalls::{Stall, slowest_requests};
use crate::subject::Subject;
use tracer_format::schema::{Name, Nanos};

#[derive(Default)]
pub struct RequestSearch {
    /// The number of requests that were considered.
    pub count: u64,
    /// The slowest of them, long polls aside.
    pub slowest: Option<Subject>,
    /// The longest request that either hangs or is a long poll with no answer yet.
    pub unanswered: Option<Subject>,
    /// The names of the other long polls.
    pub long_polls: Vec<Name>,
}

impl RequestSearch {
    /// Also returns the slowest request that stands out in `time`.
    pub fn of(
        selection: &Selection,
        stacks: &StackIndex,
        time: &Range<Nanos>,
    ) -> Result<(Self, Option<Stall>)> {
        let (count, names) = slowest_requests(selection, time)?;
        let polls = long_polls(selection, stacks, &names)?;
        let (mut this, mut stall) = (Self { count, ..Self::default() }, None);
        for (index, name) in names.into_iter().enumerate() {
            match polls.iter().find(|poll| poll.index == index) {
                None => {
                    stall = stall.or_else(|| name.stall(selection));
                    this.slowest.get_or_insert(name.subject);
                }
                Some(poll) if poll.may_hang && this.unanswered.is_none() => {
                    this.unanswered = Some(name.subject);
                }
                Some(_) => {
                    let name = name.subject.request.and_then(|it| it.name);
                    this.long_polls.extend(name.filter(|it| !this.long_polls.contains(it)));
                }
            }
        }
        Ok((this, stall))
    }
}
