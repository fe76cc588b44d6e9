//! Checks exact sites and refusals, on x86-64 code whose every byte is chosen.

use super::{Exit, ProbeRequest, assert_refused, entries, offset_of, plan, probe};
use crate::fixtures::Program;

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
        ("extended", "vpxord zmm16, zmm16, zmm16; ret", &[(0, ret)]),
        ("long_nop", ".byte 0x0f, 0x1f, 0x44, 0, 0; ret", &[(0, ret)]),
        ("hops", "jz 1f + 1; 1: lock inc dword ptr [rdi]; ret", &[(0, None), (5, ret)]),
        ("calls_itself", "1: push rax; pop rax; jmp 1b", &[(0, None), (2, tail)]),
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
        ("repeats", "rep movsb; ret", "kernel cannot probe"),
        ("changes_argument", "vmovq rdi, xmm0; ret", "kernel cannot probe"),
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

#[test]
fn a_conditional_tail_call_has_the_condition_in_its_opcode() {
    let jumps = "jo jno jb jae je jne jbe ja js jns jp jnp jl jge jle jg".split(' ');
    let code = jumps.map(|jump| format!("{jump} away; ")).collect::<String>() + "ret";
    let library = assemble([("picks", &*code.leak())].into_iter(), "");
    let bytes = std::fs::read(&library.path).unwrap();
    let sites = probe(&library.path, &["picks"], &[]).unwrap().files.remove(0).sites;
    assert_eq!(sites.len(), 17);
    for site in &sites[..16] {
        assert_eq!(site.exit, Some(Exit::TailCallIf(bytes[site.offset.0 as usize] - 0x70)));
    }
}

#[test]
fn a_return_in_a_cold_part_is_found() {
    let functions =
        [("split", "test edi, edi; jz split.cold; ret"), ("split.cold", "inc eax; ret")];
    let library = assemble(functions.into_iter(), "");
    let last = probe(&library.path, &["spl*"], &[]).unwrap().files.remove(0).sites.pop().unwrap();
    let cold = offset_of(&library.path, "split.cold");
    assert_eq!((last.offset.0, last.exit, last.function), (cold + 2, Some(Exit::Return), 0));
    assert_refused(&library.path, "split.cold", "part of another function");
}

#[test]
fn uretprobe_is_suggested_only_where_it_would_work() {
    let functions = [
        ("garbage", "jmp 1f; .byte 6; 1: ret"),
        ("spin", "1: dec edi; jnz 1b; ret"),
        ("_setjmp", "ret"),
    ];
    let library = assemble(functions.into_iter(), "");
    let by_uretprobe = |function| {
        let probes = &[format!("{}:{function}", library.path.display()).parse().unwrap()];
        let wanted = ProbeRequest { probes, spans: &[], uretprobe: true };
        plan(&wanted, &[]).map_err(|error| format!("{error:#}"))
    };
    assert_refused(&library.path, "garbage", "--uretprobe");
    for function in ["garbage", "away"] {
        let plan = by_uretprobe(function).unwrap();
        assert_eq!(entries(&plan), [offset_of(&library.path, function)]);
        let exits: Vec<_> = plan.files[0].sites.iter().map(|site| site.exit).collect();
        assert_eq!(exits, [Some(Exit::Uretprobe)]);
    }
    assert!(!probe(&library.path, &["spin"], &[]).unwrap_err().contains("--uretprobe"));
    assert!(by_uretprobe("spin").unwrap_err().contains("first instruction"));
    assert!(by_uretprobe("_setjmp").unwrap_err().contains("return address"));
}

#[test]
fn a_glob_leaves_refused_functions_out_with_one_warning() {
    let functions = [("f_good", "ret"), ("f_bad1", "ud2"), ("f_bad2", "ud2")];
    let library = assemble(functions.into_iter(), "");
    let plan = probe(&library.path, &["f_*"], &[]).unwrap();
    assert_eq!(super::function_names(&plan), ["f_good"]);
    assert!(
        matches!(&plan.warnings[..], [only] if only.contains("2 of 3") && only.contains("f_bad1, f_bad2"))
    );
    assert_refused(&library.path, "f_bad?", "all 2 that it means are refused");
}
