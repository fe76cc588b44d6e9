//! What is known of each async task as a whole: its name, who created it, and when it ended.

use rustc_hash::FxHashMap;

use super::event::Event;
use crate::add;
use crate::critical_path::joins::{CLEANUP_DIVISOR, MAX_EXIT_DELAY};
use crate::critical_path::lifetimes::MAX_GENERATIONS;
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos};

pub struct Life {
    pub runtime: AsyncRuntime,
    pub name: Option<Name>,
    pub creation: Option<Creation>,
    pub exit: Option<Nanos>,
    /// The time that the task ran, or waited for anything but its descendants, up to `until`.
    own: Nanos,
    until: Nanos,
}

#[derive(Clone, Copy)]
pub struct Creation {
    pub ts: Nanos,
    pub creator: Option<AsyncId>,
    /// The fields of the task's first wait. They name a creator that is a thread or a timer.
    pub fields: u32,
    /// The creator's own time by then.
    creators_own: Nanos,
}

#[derive(Default)]
pub struct Lives(FxHashMap<AsyncId, Life>);

impl Lives {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: AsyncId) -> Option<&Life> {
        self.0.get(&id)
    }

    /// Adds a run or a wait, and returns the task's life. Each task's events must come in order.
    pub fn add(&mut self, event: &Event, runtime: AsyncRuntime, name: Option<Name>) -> &mut Life {
        let is_for_descendant =
            event.waker().is_some_and(|waker| self.child_toward(event.id(), waker).is_some());
        let new = || Life { runtime, name: None, creation: None, exit: None, own: 0, until: 0 };
        let life = self.0.entry(event.id()).or_insert_with(new);
        if !is_for_descendant {
            add(&mut life.own, event.woke.saturating_sub(event.ts));
        }
        life.until = event.end;
        life.name = life.name.take().or(name);
        life
    }

    /// Notes that a wait, which has been added, is the first of its task.
    pub fn create(&mut self, wait: &Event) {
        // A creator is running, so the row of that run may be yet to come.
        let own = |it: &Life| it.own.saturating_add(wait.ts.saturating_sub(it.until));
        let creators_own = wait.waker().and_then(|id| self.get(id)).map_or(0, own);
        if let Some(life) = self.0.get_mut(&wait.id()) {
            let (ts, creator, fields) = (wait.ts, wait.waker(), wait.fields);
            life.creation = Some(Creation { ts, creator, fields, creators_own });
        }
    }

    pub fn creation(&self, id: AsyncId) -> Option<Creation> {
        self.get(id)?.creation
    }

    /// Returns the creation of the child of `ancestor` that `task` is or descends from.
    fn child_toward(&self, ancestor: AsyncId, mut task: AsyncId) -> Option<Creation> {
        for _ in 0..MAX_GENERATIONS {
            let creation = self.creation(task)?;
            task = creation.creator?;
            if task == ancestor {
                return Some(creation);
            }
        }
        None
    }

    /// Returns when the waiter started the descendant that ended this wait, if that was the long step:
    /// it then ended too, and the waiter had mostly waited for its descendants.
    pub fn joined_since(&self, wait: &Event, waker: AsyncId) -> Option<Nanos> {
        let child = self.child_toward(wait.id(), waker)?;
        let life = wait.woke.saturating_sub(child.ts);
        let soon = wait.woke.saturating_add(MAX_EXIT_DELAY.max(life / CLEANUP_DIVISOR));
        let own = wait.earlier.saturating_sub(child.creators_own);
        (self.get(waker)?.exit? <= soon && own <= life / 2).then_some(child.ts)
    }
}

impl Life {
    pub fn own(&self) -> Nanos {
        self.own
    }
}
