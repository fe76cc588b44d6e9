//! Moves a site on to an instruction that the kernel emulates, which costs far less than a step.

use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess,
    Register,
};

use super::code::Code;

const MAX_BYTES: u64 = 64;

/// Returns the first such instruction that every call of the function comes to, if its first
/// argument is still in its register there. A loop may come to it again.
pub(super) fn site(code: &Code, function: u64) -> Option<u64> {
    let extent = code.image.extent_from(function).filter(|_| code.image.is_x86())?;
    let end = extent.end.min(function.saturating_add(MAX_BYTES));
    find(&code.image.code(&(function..end)).ok()?, function)
}

fn find(bytes: &[u8], start: u64) -> Option<u64> {
    let mut info = InstructionInfoFactory::new();
    for each in Decoder::with_ip(64, bytes, start, DecoderOptions::NONE) {
        let is_plain = each.segment_prefix() == Register::None;
        if each.code() == Opcode::Push_r64 || each.is_jcc_short_or_near() && is_plain {
            return Some(each.ip());
        }
        let loses_argument = info.info(&each).used_registers().iter().any(|used| {
            used.register().full_register() == Register::RDI && used.access() != OpAccess::Read
        });
        if loses_argument || each.flow_control() != FlowControl::Next {
            break;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn a_site_moves_only_while_the_argument_is_kept() {
        // These are `mov rax, [rdi]`, `mov rdi, [rdi]`, `call rax` and `je`.
        let (load, overwrite) = (&[0x48, 0x8b, 0x07][..], &[0x48, 0x8b, 0x3f][..]);
        let (call, branch) = (&[0xff, 0xd0][..], &[0x74, 0x10][..]);
        assert_eq!(find(&[load, branch].concat(), 100), Some(103));
        assert_eq!(find(&[overwrite, branch].concat(), 100), None);
        assert_eq!(find(&[call, branch].concat(), 100), None);
        assert_eq!(find(load, 100), None);
    }
}
