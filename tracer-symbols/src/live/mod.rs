//! Names the code of running processes and of the running kernel, while a recording is made.
//!
//! The recorder reports each executable `mapping`, or reads a process's from `maps`. `modules` opens
//! the binary behind it and reads its tables, `jit` names generated code, and `kallsyms` names the
//! kernel's. `symbols` joins the three into the one object that the recorder asks. Nothing here
//! knows of samples, threads or the trace's tables.

pub mod clock;
pub(crate) mod jit;
pub(crate) mod kallsyms;
pub(crate) mod mapping;
pub mod maps;
pub(crate) mod modules;
pub(crate) mod symbols;
