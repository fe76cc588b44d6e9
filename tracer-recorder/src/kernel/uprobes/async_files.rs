//! Tells the eBPF program about the files with an async runtime, and which processes to follow.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use tracer_common::async_tasks::table_key;
use tracer_symbols::probes::runtimes::RuntimePlan;
use tracer_symbols::untrusted::Pid;

use crate::kernel::bpf::{Programs, sys};

pub struct AsyncFiles {
    layouts: OwnedFd,
    tables: OwnedFd,
    processes: OwnedFd,
}

impl AsyncFiles {
    pub(super) fn new(programs: &Programs) -> Result<Self> {
        let map = |name| anyhow::Ok(programs.map_fd(name)?.try_clone_to_owned()?);
        Ok(Self {
            layouts: map("ASYNC_LAYOUTS")?,
            tables: map("ASYNC_TABLES")?,
            processes: map("ASYNC_PROCESSES")?,
        })
    }

    /// Describes the file whose cookies have this `id`.
    pub fn add(&self, id: u16, plan: &RuntimePlan) -> io::Result<()> {
        for (key, value) in &plan.table {
            sys::set_value(self.tables.as_fd(), table_key(id, *key), value)?;
        }
        sys::set_value(self.layouts.as_fd(), u32::from(id), &plan.layout)
    }

    pub fn remove(&self, id: u16, plan: &RuntimePlan) {
        let _ = sys::delete(self.layouts.as_fd(), u32::from(id));
        for (key, _) in &plan.table {
            let _ = sys::delete(self.tables.as_fd(), table_key(id, *key));
        }
    }

    /// Lets the process's hits in that file become records.
    pub fn follow(&self, id: u16, pid: Pid) -> io::Result<()> {
        sys::set_value(self.processes.as_fd(), table_key(id, pid.0), &0u8)
    }

    pub fn unfollow(&self, id: u16, pid: Pid) {
        let _ = sys::delete(self.processes.as_fd(), table_key(id, pid.0));
    }
}
