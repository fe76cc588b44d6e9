//! Names the kernel's code, some of which comes and goes while a recording is made.
//!
//! `kallsyms` is a snapshot, which `files` reads. The kernel reports each BPF program and trampoline
//! that it adds or removes, and `generated` keeps those. It reports nothing about modules, so their
//! list is looked at before each batch of stacks. `symbols` joins all this, so that an address has the
//! name of the code that was there at the time, or none.

mod files;
mod generated;
pub(crate) mod kallsyms;
mod symbols;
#[cfg(test)]
mod tests;

pub use self::generated::KernelChange;
pub use self::kallsyms::KernelFrame;
pub(crate) use self::symbols::KernelSymbols;
