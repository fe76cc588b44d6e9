//! Turns an entry of Go's table of functions into a rule.

use tracer_format::schema::CutReason;

use super::registers::{ARM64, Register};
use super::rule::{Layout, Rule, Saved};
use crate::binary::go_table::{GoFunction, SP_WRITE, TOP_FRAME};

/// Returns whether a frame can return to the function's very first byte, which no call precedes.
pub(crate) fn is_returned_to(function: &GoFunction) -> bool {
    matches!(
        function.name,
        b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" | b"runtime.systemstack_switch"
    )
}

/// Returns the rule at the address by which `function` was looked up, or `None` for C code that
/// Go's linker included.
pub(crate) fn rule(function: &GoFunction) -> Option<Rule> {
    let flags = function.flags()?;
    let layout = layout(function.frame_size()?)?;
    Some(match function.name {
        // Goroutines and threads begin in these. `mcall` starts the scheduler on an empty stack.
        b"runtime.goexit" | b"runtime.mstart" | b"runtime.rt0_go" | b"runtime.mcall" => {
            Rule::Outermost
        }
        b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => Rule::SignalReturn,
        // This is the signal handler. Go's own traceback ends there.
        b"runtime.sigtramp" => Rule::Layout(layout),
        b"runtime.systemstack_switch" => Rule::GoPlaceholder(layout),
        b"runtime.schedule" | b"runtime.goschedImpl" | b"runtime.preemptPark" => {
            Rule::GoScheduler(layout)
        }
        b"runtime.cgocallback" => Rule::GoCallback(layout),
        // The signal handler makes it look as if these had been called. On arm64 it also moves the
        // stack pointer.
        b"runtime.asyncPreempt" | b"runtime.sigpanic" if ARM64 => {
            Rule::Stop(CutReason::NoUnwindTable)
        }
        b"runtime.asyncPreempt" | b"runtime.sigpanic" => {
            Rule::Layout(Layout { interrupted: true, ..layout })
        }
        // On arm64 these move the stack pointer themselves, so their return address is not at its
        // usual place.
        b"crosscall2" if ARM64 && layout.frame != Layout::ENTRY.frame => Rule::Inferred(Layout {
            return_address: Saved::InFrame(-8),
            fp: Saved::InFrame(-16),
            ..layout
        }),
        b"runtime.callCgoMmap"
        | b"runtime.callCgoMunmap"
        | b"runtime.callCgoSigaction"
        | b"runtime.asmcgocall_no_g"
            if ARM64 =>
        {
            Rule::Stop(CutReason::NoUnwindTable)
        }
        b"runtime.systemstack" | b"runtime.morestack" | b"runtime.asmcgocall" => {
            Rule::GoSwitch { layout, saves_goroutine: true }
        }
        _ if flags & TOP_FRAME != 0 => Rule::Stop(CutReason::NoUnwindTable),
        _ if flags & SP_WRITE != 0 => Rule::GoSwitch { layout, saves_goroutine: false },
        _ => Rule::Layout(layout),
    })
}

/// A function with a frame saves the frame pointer at its top on x86-64, and just below it on
/// arm64.
fn layout(size: i32) -> Option<Layout> {
    let unknown = Layout::ending_at(Register::SP, size.checked_add(8)?);
    Some(match (ARM64, size) {
        (_, 0) => Layout { others: unknown.others, ..Layout::ENTRY },
        // `vfork` keeps its return address in `r12`, since the child shares the stack.
        (false, -8) => Layout {
            frame: (Register::SP, 0),
            return_address: Saved::In(Register(12)),
            ..Layout::ENTRY
        },
        (false, _) => unknown,
        (true, _) => Layout {
            frame: (Register::SP, size),
            return_address: Saved::At(Register::SP, 0),
            fp: Saved::At(Register::SP, -8),
            ..unknown
        },
    })
}
