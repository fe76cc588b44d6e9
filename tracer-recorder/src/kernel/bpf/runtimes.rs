//! The map that tells the eBPF programs how to read each program's runtime.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use tracer_common::runtimes::RuntimeSettings;

use super::{Programs, sys};

pub struct RuntimeMap(OwnedFd);

impl RuntimeMap {
    pub fn of(programs: &Programs) -> Result<Self> {
        Ok(Self(programs.map_fd("RUNTIMES")?.try_clone_to_owned()?))
    }

    pub fn set(&self, start_stack: u64, settings: &RuntimeSettings) {
        // If this fails, the next stack comes without the runtime's data, and it is tried again.
        let _ = sys::set_value(self.0.as_fd(), start_stack, settings);
    }
}
