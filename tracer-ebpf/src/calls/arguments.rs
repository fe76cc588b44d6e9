//! Reads the arguments of a call or of a static probe.

use tracer_common::probes::{MAX_ARGUMENTS, Operand, REGISTERS};
use tracer_common::records::Call;

use crate::kernel::{self, Registers, at_most, setting};
use crate::storage::{CallBuffer, Saved};

/// Adds the arguments that `row` describes to the record. If any of them cannot be read, the record
/// gets none.
#[inline(never)]
pub fn read(registers: Registers, row: u16, saved: &mut Saved, record: &mut CallBuffer) {
    let Some(row) = kernel::arguments(row) else { return };
    if setting!(probes.max_arguments) == 0 || row.count == 0 {
        return;
    }
    registers.save(saved);
    for index in 0..MAX_ARGUMENTS {
        if index >= row.count as usize || index >= setting!(probes.max_arguments) as usize {
            break;
        }
        if !evaluate(&row.operands[index], saved, &mut record.arguments()[index]) {
            record.call.flags |= Call::UNREADABLE;
            return;
        }
    }
    record.call.arguments = row.count as u8;
}

#[inline(never)]
fn evaluate(operand: &Operand, saved: &Saved, value: &mut u64) -> bool {
    let register = |number: u8| saved[at_most::<REGISTERS>(number.into())];
    *value = (register(operand.index) << (operand.scale & 3))
        .wrapping_add(register(operand.base))
        .wrapping_add_signed(operand.displacement);
    if operand.in_memory != 0 {
        // Only the argument's own bytes are read, because the next page may not be mapped.
        let mut bytes = [0; 8];
        if !kernel::read_user(&mut bytes[..at_most::<8>(operand.size.into())], *value) {
            return false;
        }
        *value = u64::from_le_bytes(bytes);
    }
    let unused = 64u32.wrapping_sub(8 * u32::from(operand.size)) & 63;
    let raised = *value >> (operand.shift & 63) << unused;
    *value = if operand.signed != 0 { (raised as i64 >> unused) as u64 } else { raised >> unused };
    true
}
