//! Exact sites and refusals, on x86-64 code whose every byte is chosen.

use super::{Exit, assert_refused, probe};
use crate::symbols::fixtures::Program;

fn assemble(functions: impl Iterator<Item = (&'static str, &'static str)>, extra: &str) -> Program {
    let function = |(name, code)| {
        format!(".type {name}, @function\n{name}: {code}\n.size {name}, . - {name}\n")
    };
    let source: String =
        [("away", "nop; ret")].into_iter().chain(functions).map(function).collect();
    Program::compile(
        &format!(".intel_syntax noprefix\n{source}{extra}\n"),
        "-x assembler -shared -nostdlib",
    )
}

#[test]
fn sites_avoid_what_the_kernel_cannot_probe() {
    let (ret, tail) = (Some(Exit::Return), Some(Exit::TailCall));
    // Each site is a distance from the first, which is the entry.
    let expected: [(_, _, &[_]); _] = [
        ("bare", "ret", &[(0, ret)]),
        ("forward", "jmp away", &[(0, tail)]),
        ("marked", "endbr64; ret", &[(0, ret)]),
        ("marked_loop", "endbr64; 1: dec edi; jnz 1b; ret", &[(0, None), (8, ret)]),
        (
            "prefixed",
            "test edi, edi; jz 1f; rep ret; 1: .byte 0xf2; ret",
            &[(0, None), (4, ret), (6, ret)],
        ),
        ("vector", "vpor xmm0, xmm0, xmm1; ret", &[(0, ret)]),
        ("locked", "lock inc dword ptr [rdi]; ret", &[(0, ret)]),
        ("dead", "jmp 1f; ret; 1: ret", &[(0, None), (3, ret)]),
        ("no_return", "push rax; call away; nop", &[(0, None)]),
    ];
    let library = assemble(expected.iter().map(|&(name, code, _)| (name, code)), "");
    for (name, _, expected) in expected {
        let sites = probe(&library.path, &[name], &[]).unwrap().files.remove(0).sites;
        let found: Vec<_> =
            sites.iter().map(|site| (site.offset.0 - sites[0].offset.0, site.exit)).collect();
        assert_eq!(found, expected, "{name}");
        assert!(sites.iter().all(|site| site.entry == (*site == sites[0])), "{name}");
    }
}

#[test]
fn doubtful_code_is_refused_with_the_reason() {
    let expected = [
        ("spin", "1: dec edi; jnz 1b; ret", "first instruction"),
        ("conditional", "jrcxz 1f; ret; 1:", "conditional jump"),
        ("overlap", "jz 1f + 1; 1: mov eax, 0xc3; ret", "middle of an instruction"),
        ("garbage", "jmp 1f; .byte 6; 1: ret", "not an instruction"),
        ("inline_data", "lea rax, [rip + 1f]; ret; 1: .byte 0xc3", "may be data"),
        ("computed", "add rax, rdi; jmp rax; ret", "cannot be told"),
        ("hidden_label", "jmp [rdi]; ret", "nothing is seen to reach"),
        ("untracked", "nop; notrack jmp rax", "kernel cannot probe"),
        ("falls", "inc eax", "past the end"),
        ("shares", "jmp away + 1", "not known to start a function"),
        ("retpoline", "call 1f; ud2; 1: mov [rsp], rax; ret", "own middle"),
        ("traps", "ud2", "kernel cannot probe"),
        (
            "unbalanced",
            ".cfi_startproc; push rax; .cfi_def_cfa_offset 16; ret; .cfi_endproc",
            "stack pointer",
        ),
    ];
    let ifunc = ".type chooser, @gnu_indirect_function\nchooser: ret\n.size chooser, 1\n\
                 .type sizeless, @function\nsizeless: ret";
    let library = assemble(expected.iter().map(|&(name, code, _)| (name, code)), ifunc);
    for (name, _, reason) in expected {
        assert_refused(&library.path, name, reason);
    }
    assert_refused(&library.path, "sizeless", "no size");
    assert_refused(&library.path, "chooser", "IFUNC");
    assert_refused(
        &assemble([].into_iter(), ".section .gopclntab\n.byte 0").path,
        "away",
        "Go program",
    );
}
