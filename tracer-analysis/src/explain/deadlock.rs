//! Decides whether a deadlock belongs in the answer to a question.

use std::ops::Range;

use super::question::Question;
use crate::Selection;
use crate::locks::Deadlock;
use crate::subject::Subject;
use tracer_format::schema::Nanos;

/// The last line of a log comes a little before the deadlock that silenced it.
const SLACK: Nanos = 1_000_000_000;

/// Returns whether the question leaves it open what to explain.
pub fn is_open(question: &Question) -> bool {
    matches!(question, Question::Anything | Question::At(_))
}

/// Returns the deadlock that holds up the subject. If the question `is_open`, any will do that
/// lasts into `time`.
pub fn choose_deadlock<'a>(
    selection: &Selection,
    mut all: Vec<Deadlock<'a>>,
    subject: &Subject,
    open_time: Option<Range<Nanos>>,
) -> Option<Deadlock<'a>> {
    let own = &selection.tasks.all()[subject.task];
    let lasts_into =
        |it: &Deadlock, time: &Range<Nanos>| it.time.start < time.end && time.start < it.time.end;
    let holds_up = |it: &Deadlock| {
        let mut tasks = it.threads.iter().map(|it| it.task).chain(it.behind.iter().copied());
        // A request or a call that hangs may have been handed to another thread.
        lasts_into(it, &subject.time)
            && tasks.any(|task| {
                task.thread_id == own.thread_id
                    || subject.is_lower_bound() && task.process_id == own.process_id
            })
    };
    let at = all.iter().position(holds_up).or_else(|| {
        let time = open_time.map(|it| it.start..it.end.saturating_add(SLACK))?;
        all.iter().position(|it| lasts_into(it, &time))
    });
    Some(all.swap_remove(at?))
}
