//! Corrects the instruction pointer of a thread that has hit a uprobe.

use tracer_common::settings::ABSENT;
use tracer_common::stacks::UserState;

use crate::kernel::{UserMemory, X86, field, follow, setting};

const MAX_INSTRUCTION: u64 = 16;
const INT3: u8 = 0xcc;

/// Returns whether the instruction pointer was changed, or marked as doubtful.
#[inline(always)]
pub fn correct<const OTHER: bool>(user: &mut UserState, memory: UserMemory<OTHER>) -> bool {
    if setting!(layout.task_uprobes) == ABSENT {
        return false;
    }
    // The kernel allocates this at a thread's first hit.
    let uprobes = follow!(memory.0.0, task_uprobes);
    if uprobes.is_null() {
        return false;
    }
    // The kernel steps a copy of the probed instruction, in the mapping `[uprobes]`.
    if !follow!(uprobes, uprobes_active).is_null() {
        let copy: u64 = field!(uprobes, uprobes_copy);
        let original: u64 = field!(uprobes, uprobes_address);
        let advanced = user.ip.wrapping_sub(copy);
        if advanced < MAX_INSTRUCTION {
            user.ip = original + advanced;
        }
        return advanced < MAX_INSTRUCTION;
    }
    // x86-64's trap leaves the address after the breakpoint, until the kernel gets to the probe.
    let mut code = [0; 2];
    let is_after = X86 && memory.read(&mut code, user.ip.wrapping_sub(1));
    let is_after = is_after && code[0] == INT3 && code[1] != INT3;
    if is_after {
        user.flags |= UserState::AFTER_BREAKPOINT;
    }
    is_after
}
