//! Turns an entry of Go's table of functions into a rule.

use super::rule::{ARM64, Layout, Register, Rule, Saved};
use crate::binary::go_table::{GoFunction, SP_WRITE, TOP_FRAME};

/// Goroutines and threads begin in these functions. `mcall` starts the scheduler on an empty stack.
const OUTERMOST: [&[u8]; 4] =
    [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"runtime.mcall"];

/// Returns the rule at the address by which `function` was looked up, or `None` for C code that
/// Go's linker included.
pub(crate) fn rule(function: &GoFunction) -> Option<Rule> {
    if OUTERMOST.contains(&function.name) {
        return Some(Rule::Outermost);
    }
    let flags = function.flags()?;
    // `sigtramp` is the signal handler, which the kernel starts on a stack of its own.
    if flags & TOP_FRAME != 0 || function.name == b"runtime.sigtramp" {
        return Some(Rule::Stop);
    }
    if flags & SP_WRITE != 0 {
        return Some(Rule::SwitchesStacks);
    }
    let size = function.frame_size()?;
    // The signal handler makes it look as if these had been called.
    let interrupted = matches!(function.name, b"runtime.asyncPreempt" | b"runtime.sigpanic");
    let (size, return_address) = match (ARM64, size) {
        (false, _) => (size.checked_add(8)?, Saved::InFrame(-8)),
        (true, _) if interrupted => return Some(Rule::Stop),
        (true, 0) => (0, Saved::Unchanged),
        (true, _) => (size, Saved::At(Register::Sp, 0)),
    };
    Some(Rule::Layout(Layout {
        frame: (Register::Sp, size),
        indirect: None,
        return_address,
        fp: Saved::Lost,
        bx: Saved::Lost,
        interrupted,
    }))
}
