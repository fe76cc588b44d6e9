//! What a report leads with, if anything stands out: the story that bare `explain` tells of it.

use std::ops::Range;
use std::thread;

use anyhow::{Result, anyhow};

use crate::explain::{Findings, Story};
use tracer_analysis::Selection;
use tracer_analysis::explain::Subject;
use tracer_analysis::stalls::{Kind, Resource, Stall};
use tracer_format::schema::Class;

pub struct Unusual<'a> {
    pub story: Story<'a>,
    /// `None` if the story is that of an incident's trigger.
    pub findings: Option<Findings<'a>>,
}

impl<'a> Unusual<'a> {
    pub fn find(selection: &'a Selection) -> Result<Option<Self>> {
        let Selection { trace, window, filter, .. } = selection;
        let time = window.start()..window.end();
        if time.is_empty() || selection.lacks(Class::Sched) {
            return Ok(None);
        }
        // The trigger may lie outside the window, which is no reason for a report to fail.
        let incident = trace.manifest().role.incident.as_ref().filter(|_| filter.is_empty());
        let cause = incident.and_then(|it| Subject::trigger(selection, it, time.clone()).ok()?);
        if let Some(cause) = cause.filter(|it| window.overlaps(it.time.start, it.time.end)) {
            return Ok(Some(Self { story: Story::of(selection, &cause, None)?, findings: None }));
        }
        let findings = Findings::of(selection, time)?;
        // A build queues behind its own jobs, and for a launched command `explain` tells of its steps instead.
        let is_queued =
            |stall: &Stall| matches!(stall.kind, Kind::Shortage { resource: Resource::Cpu, .. });
        if findings.first().is_some_and(is_queued) && is_of_command(selection) {
            return Ok(None);
        }
        Ok(findings.story()?.map(|story| Self { story, findings: Some(findings) }))
    }

    /// It takes a reading of the waits of its own, so another thread does it. `work` is given a way to wait for it.
    pub fn during<T>(
        selection: &'a Selection,
        work: impl FnOnce(Box<dyn FnOnce() -> Result<Option<Self>> + '_>) -> Result<T>,
    ) -> Result<T> {
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("tracer-unusual".into());
            let finder = builder.spawn_scoped(scope, || Self::find(selection))?;
            work(Box::new(|| {
                finder.join().map_err(|_| anyhow!("a thread crashed; this is a bug"))?
            }))
        })
    }

    pub fn headline(&self) -> String {
        self.story.sentences.join(" ")
    }

    /// The command that shows its path.
    pub fn command(&self, selection: &Selection) -> String {
        let Range { start, end } = self.story.time;
        let offset = start.midpoint(end).saturating_sub(selection.window.trace.start);
        let Selection { window, filter, .. } = selection;
        let is_narrowed = !filter.is_empty() || !window.is_whole_trace();
        let same = if filter.is_empty() { "" } else { " with the same filter" };
        match self.findings.is_some() && (is_narrowed || is_of_command(selection)) {
            true => format!("tracer explain --at {:.3}s{same}", offset as f64 / 1e9),
            false => "tracer explain".into(),
        }
    }
}

fn is_of_command(Selection { trace, filter, .. }: &Selection) -> bool {
    filter.is_empty() && trace.manifest().settings().command_pid.is_some()
}
