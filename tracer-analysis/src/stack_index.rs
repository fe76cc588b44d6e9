//! The places and sites of a trace's stacks, read once for all the analyses of one question.

use anyhow::Result;

use crate::Places;
use crate::retries::Sites;
use tracer_format::store::Trace;

pub struct StackIndex {
    pub places: Places,
    pub sites: Sites,
}

impl StackIndex {
    pub fn read(trace: &Trace) -> Result<Self> {
        Ok(Self { places: Places::read(trace)?, sites: Sites::read(trace)? })
    }
}
