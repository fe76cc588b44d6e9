//! What a report leads with, if anything stands out: the first answer of `explain`, in its words.

use std::thread;

use anyhow::{Result, anyhow};

use crate::explain::PathText;
use tracer_analysis::Selection;
use tracer_analysis::explain::{Finding, Standout, Topic, standout};
use tracer_format::schema::Nanos;

pub struct Unusual<'a> {
    pub path: PathText<'a>,
    /// Everything that stood out; `path` explains the first finding. The list is empty if `path`
    /// explains an incident's trigger.
    pub findings: Vec<Finding<'a>>,
    /// The value of `--at` with which `explain` finds this path, if it needs one.
    pub at: Option<Nanos>,
    /// The request that `path` explains, if it explains one.
    pub request_id: Option<i64>,
}

impl<'a> Unusual<'a> {
    pub fn find(selection: &'a Selection) -> Result<Option<Self>> {
        let Some(Standout { path, findings, at }) = standout(selection)? else { return Ok(None) };
        let request = match &path.topic {
            Topic::Subject { subject, .. } => subject.request.as_ref(),
            Topic::Stall { stall, .. } => stall.subject.request.as_ref(),
            Topic::Contrast { .. } => None,
        };
        let request_id = request.map(|request| request.request_id.0);
        Ok(Some(Self { path: PathText::new(selection, path)?, findings, at, request_id }))
    }

    /// Runs [`Self::find`] on another thread during `work`, since it reads all the waits again.
    /// `work` is given a function that waits for the result.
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
        self.path.sentences.join(" ")
    }
}
