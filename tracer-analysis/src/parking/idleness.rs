//! Decides at which points tasks only wait for work.
//!
//! A connection waits for its next request and for its database in the same way, so the reason alone
//! cannot tell. A task waits for work again and again, and outside the code that does the work.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::points::{Habit, Point};
use super::shapes::Shape;
use tracer_format::schema::{AsyncRuntime, Nanos, ParkReason, Stack, StackId};
use tracer_format::store::Trace;

/// A task that comes back to a point this often loops there.
pub const MIN_LOOP: u8 = 4;
/// The loops of servers and clients wait for a connection within this many frames. A query is deeper.
const MAX_IDLE_DEPTH: usize = 6;
/// Within this many, the goroutine is a connection's reader, wherever else it waits.
const MAX_READER_DEPTH: usize = 4;

/// What the other points of a name are like.
struct Siblings {
    least_depth: usize,
    most_time: Nanos,
}

pub fn of(trace: &Trace, points: &[(&Point, &Habit)]) -> Result<Vec<bool>> {
    let shapes = shapes(trace, points)?;
    let usual_time = |habit: &Habit| habit.total.saturating_sub(habit.longest);
    let mut names = FxHashMap::default();
    for (&(point, habit), shape) in points.iter().zip(&shapes).filter(|it| !it.0.0.is_forced()) {
        let none = Siblings { least_depth: usize::MAX, most_time: 0 };
        let all = names.entry((point.service, &point.name)).or_insert(none);
        all.least_depth = shape.map_or(all.least_depth, |it| it.depth.min(all.least_depth));
        all.most_time = all.most_time.max(usual_time(habit));
    }
    let is_idle = |(&(point, habit), shape): (&(&Point, &Habit), &Option<Shape>)| {
        let loops = habit.visits >= MIN_LOOP;
        if point.is_runtimes_own() {
            return true;
        }
        if point.is_forced() {
            // The workers of some pools queue on a lock for their turn to wait for work.
            return point.reason == Some(ParkReason::Mutex) && habit.from_start && loops;
        }
        let all = &names[&(point.service, &point.name)];
        habit.from_start
            || match *shape {
                Some(Shape { in_handler: true, .. }) => false,
                // Nothing says that these tasks ever wanted to go on.
                _ if !habit.has_whole => true,
                Some(Shape { depth: ..=MAX_READER_DEPTH, .. })
                    if point.reason == Some(ParkReason::Net) =>
                {
                    true
                }
                Some(Shape { depth, .. }) if depth > all.least_depth.min(MAX_IDLE_DEPTH) => false,
                Some(_) if loops || point.reason == Some(ParkReason::Net) => true,
                // Such a goroutine takes jobs or ticks, or watches for the end of another's work.
                Some(Shape { depth, .. }) => {
                    depth <= 1 && (point.reason != Some(ParkReason::Sleep) || habit.visits > 1)
                }
                None => loops && usual_time(habit) >= all.most_time,
            }
    };
    Ok(points.iter().zip(&shapes).map(is_idle).collect())
}

/// Only Go's stacks are used. Those of a future lack whatever the compiler has inlined.
fn shapes(trace: &Trace, points: &[(&Point, &Habit)]) -> Result<Vec<Option<Shape>>> {
    let mut wanted = FxHashMap::<StackId, Vec<usize>>::default();
    for (index, (point, habit)) in points.iter().enumerate() {
        if let Some(stack) = habit.stack.filter(|_| point.runtime == AsyncRuntime::Go) {
            wanted.entry(stack).or_default().push(index);
        }
    }
    let mut shapes = vec![None; points.len()];
    if wanted.is_empty() {
        return Ok(shapes);
    }
    for stack in trace.rows::<Stack>(None) {
        let Stack { stack_id, functions, .. } = stack?;
        for &index in wanted.get(&stack_id).filter(|_| !functions.is_empty()).into_iter().flatten()
        {
            shapes[index] = Some(Shape::of(&functions, points[index].0.name.as_ref()));
        }
    }
    Ok(shapes)
}
