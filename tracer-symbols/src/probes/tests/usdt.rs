//! Checks static probes against `readelf -n`.

use std::fs::{self, File};
use std::path::Path;

use tracer_common::probes::Operand;

use super::{Exit, Kind, Plan, ProbeRequest, for_arm64, function_names, plan};
use crate::fixtures::{Program, code_bias, hex, lld, mutate, mutations, tool};
use crate::probes::fuzz;
use crate::probes::image::Image;
use crate::probes::usdt::operand::{self, Syntax};
use crate::probes::usdt::{self, Note};

const SOURCE: &str = r#"
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
#define SEMAPHORE(name) __attribute__((section(".probes"))) unsigned short app_##name##_semaphore
SEMAPHORE(job__start), app_job__done_semaphore __attribute__((section(".probes")));
SEMAPHORE(bare);
SEMAPHORE(mixed);
static volatile long total;
long counts[8];
void job(int id, unsigned char kind, short *sizes, long index) {
    DTRACE_PROBE1(app, job__start, id);
    DTRACE_PROBE(app, bare);
    DTRACE_PROBE6(app, mixed, kind, sizes[index], -5, total, counts[3], &index);
    if (id) DTRACE_PROBE2(app, job__done, id, 1);
    else DTRACE_PROBE2(app, job__done, total, 0);
}
int main(void) { return 0; }
"#;

fn by_readelf(path: &Path) -> Vec<Note> {
    let notes = tool("readelf -n", path);
    let note = |text: &str| {
        let field = |name| text.split_once(name).unwrap().1.lines().next().unwrap().trim();
        let address = |name| hex(field(name).split(',').next().unwrap());
        Note {
            provider: field("Provider:").into(),
            name: field("Name:").into(),
            address: address("Location:"),
            semaphore: Some(address("Semaphore:")).filter(|&at| at != 0),
            arguments: field("Arguments:").into(),
        }
    };
    notes.split("NT_STAPSDT").skip(1).map(note).collect()
}

fn statics(path: &Path, marks: &[&str], spans: &[&str]) -> Result<Plan, String> {
    let text = |rest| format!("usdt:{}:{rest}", path.display());
    let probes: Vec<_> = marks.iter().map(|rest| text(rest).parse().unwrap()).collect();
    let spans: Vec<_> = spans.iter().map(|rest| text(rest).parse().unwrap()).collect();
    let wanted = ProbeRequest { probes: &probes, spans: &spans, uretprobe: false };
    plan(&wanted, &[]).map_err(|error| format!("{error:#}"))
}

#[test]
fn notes_agree_with_readelf() {
    for flags in ["-O0", "-O2", "-O2 -fno-pic -no-pie", "-O2 -shared -fPIC"] {
        let program = Program::compile(SOURCE, flags);
        let (file, expected) = (File::open(&program.path).unwrap(), by_readelf(&program.path));
        assert_eq!(usdt::notes(&Image::read(&file, |_| None).unwrap()), expected);
        let sections = tool("readelf -SW", &program.path);
        let data: Vec<_> = sections.split_once(" .probes ").unwrap().1.split_whitespace().collect();
        let plan = statics(&program.path, &["*:*", "app:bare"], &[]).unwrap();
        assert_eq!(
            (plan.files[0].sites.len(), plan.functions.len(), &plan.warnings[..]),
            (5, 4, &[][..])
        );
        for note in expected {
            let offset = note.address - code_bias(&program.path);
            let site = plan.files[0].sites.iter().find(|site| site.offset.0 == offset).unwrap();
            let function = &plan.functions[site.function as usize];
            assert_eq!((&*function.name, function.kind), (&*note.full_name(), Kind::Mark));
            assert_eq!(
                site.semaphore.unwrap().0,
                note.semaphore.unwrap() - hex(data[1]) + hex(data[2])
            );
            assert_eq!(site.arguments.len(), note.arguments.matches('@').count());
        }
    }
}

#[test]
fn a_span_begins_and_ends_at_its_probes_which_may_be_marks_too() {
    let program = Program::compile(SOURCE, "-O2");
    let spans = ["app:job-start,job-done:id", "*:job__start,job__d*:id"];
    let plan = statics(&program.path, &["app:job__start"], &spans).unwrap();
    assert_eq!(function_names(&plan), ["app:job__start"; 2]);
    let role =
        |site: &super::Site| (plan.functions[site.function as usize].kind, site.entry, site.exit);
    let (span, sites) = (Kind::Span { by_id: true }, &plan.files[0].sites);
    let end = (span, false, Some(Exit::Return));
    assert_eq!(
        Vec::from_iter(sites.iter().map(role)),
        [(Kind::Mark, true, None), (span, true, None), end, end]
    );
    assert_eq!(sites[0].offset, sites[1].offset);

    for (span, reason) in [
        ("app:bare,job__done:id", "first argument"),
        ("app:job*,bare", "would begin it"),
        ("app:job__start,job*", "would also end it"),
        ("app:job__start,job__dnoe", "Nearest names: app:job__done"),
        ("ap:job__start,job__done", "Nearest names: app:job__start"),
    ] {
        let error = statics(&program.path, &[], &[span]).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
    let plain = Program::compile("", "-shared");
    assert!(statics(&plain.path, &["a:b"], &[]).unwrap_err().contains("no static probes"));
}

#[test]
fn problems_with_a_static_probe_are_reported() {
    let warnings =
        |program: &Program| statics(&program.path, &["app:mixed"], &[]).unwrap().warnings;
    let shared_page = Program::compile(SOURCE, &format!("-O2 {}", lld()));
    assert!(warnings(&shared_page)[0].contains("separate-loadable-segments"));
    let flags = format!("-O2 {} -Wl,-z,separate-loadable-segments", lld());
    assert!(warnings(&Program::compile(SOURCE, &flags)).is_empty());
    #[cfg(target_arch = "x86_64")]
    assert!(warnings(&Program::compile(SOURCE, "-O2 -s"))[0].contains("cannot be read"));

    let in_bss = Program::compile(&SOURCE.replace("section(\".probes\")", "used"), "-O2");
    assert!(statics(&in_bss.path, &["app:bare"], &[]).unwrap_err().contains("semaphore"));
    let program = Program::compile(SOURCE, "-O2");
    let offset = statics(&program.path, &["app:bare"], &[]).unwrap().files[0].sites[0].offset;
    let mut bytes = fs::read(&program.path).unwrap();
    bytes[offset.0 as usize] = 0x50;
    fs::write(&program.path, bytes).unwrap();
    assert!(statics(&program.path, &["app:bare"], &[]).unwrap_err().contains("no no-op"));
}

#[test]
fn an_arm64_note_moves_with_its_prelinked_base() {
    let library = for_arm64(
        r#".text; ret; site: nop; ret
        .data; semaphore: .short 0
        .section .stapsdt.base, "a"; base: .byte 0
        .section .note.stapsdt, "", %note; .balign 4; .long 8, 2f - 1f, 3; .asciz "stapsdt"
        1: .quad site + 0x5000, base + 0x5000, semaphore + 0x5000
        .asciz "app", "moved", "-4@x1 8@[sp, 16] 4@7"; 2: .balign 4"#,
    );
    let file = File::open(&library.path).unwrap();
    let image = Image::read(&file, |_| None).unwrap();
    let (found, written) = (usdt::notes(&image).remove(0), by_readelf(&library.path).remove(0));
    assert_eq!(
        (found.address, found.semaphore),
        (written.address - 0x5000, written.semaphore.map(|at| at - 0x5000))
    );
    assert_eq!(found.site(&image).unwrap().0.arguments.len(), 3);
}

#[test]
fn operands_are_read_in_both_syntaxes() {
    let sized = |size: i8, operand| {
        Some(Operand { size: size.unsigned_abs(), signed: (size < 0).into(), ..operand })
    };
    let indexed = |base, index, scale, displacement| Operand {
        index,
        scale,
        ..Operand::memory(base, displacement)
    };
    let (register, memory, constant, none) =
        (Operand::register, Operand::memory, Operand::constant, Operand::NO_REGISTER);
    // Registers are numbered as in `struct user_regs_struct`.
    let x86 = [
        ("-4@%edi", sized(-4, register(14))),
        ("1@%r15b", sized(1, register(0))),
        ("1@%ch", sized(1, Operand { shift: 8, ..register(11) })),
        ("%rax", sized(-8, register(10))),
        ("-4@$-5", sized(-4, constant(-5))),
        ("8@$18446744073709551615", sized(8, constant(-1))),
        ("8@-24(%rbp)", sized(8, memory(4, -24))),
        ("8f@(%rsp)", sized(8, memory(19, 0))),
        ("-2@0x10(%rdx, %r8, 2)", sized(-2, indexed(12, 9, 1, 16))),
        ("8@table(,%rsi,8)", sized(8, indexed(none, 13, 3, 0x4000))),
        ("8@24+table(%rip)", sized(8, memory(16, 0x3018))),
        ("8@table-8(%rip)", sized(8, memory(16, 0x2ff8))),
        ("8@table", sized(8, memory(none, 0x4000))),
        ("8@absent(%rip)", None),
        ("8@8(%rip)", None),
        ("8@(%eax)", None),
        ("8f@%xmm0", None),
        ("4@%fs:16", None),
        ("16@(%rax)", None),
        ("8@%", None),
    ];
    let arm64 = [
        ("-4@x0", sized(-4, register(0))),
        ("4@w30", sized(4, register(30))),
        ("8@sp", sized(8, register(31))),
        ("8@xzr", sized(8, constant(0))),
        ("-4@-5", sized(-4, constant(-5))),
        ("8@[x1]", sized(8, memory(1, 0))),
        ("8@[sp, 16]", sized(8, memory(31, 16))),
        ("8@[x29, #-8]", sized(8, memory(29, -8))),
        ("-2@[x2, x3, lsl 1]", sized(-2, indexed(2, 3, 1, 0))),
        ("8@[x0, #:lo12:table+8]", sized(8, memory(0, 8))),
        ("4@[x0, w1, sxtw 2]", None),
        ("8f@v0", None),
        ("8@x31", None),
    ];
    for (syntax, cases) in [(Syntax::X86, &x86[..]), (Syntax::Arm64, &arm64)] {
        let texts: Vec<_> = cases.iter().map(|&(text, _)| text).collect();
        assert_eq!(operand::split(&texts.join(" ")), texts);
        for &(text, expected) in cases {
            let variables = |name: &str| (name == "table").then_some(0x4000);
            assert_eq!(operand::parse(text, syntax, 0x1000, &variables), expected, "{text}");
        }
    }
}

#[test]
fn mutated_notes_and_text_never_panic() {
    let program = Program::compile(SOURCE, "-O2 -shared -fPIC -Wl,--default-symver");
    mutate(&program.path, mutations(300), |mutant| fuzz::binary(&fs::read(mutant).unwrap()));
    let text = "usdt:a:b:c,d 8@16+t(%rax,%rbx,8) -4@[x0, x1, lsl 2] 1@$-0x1 a::<[b]>::c*?[!d-e]";
    fs::write(&program.path, text).unwrap();
    mutate(&program.path, mutations(1000), |mutant| fuzz::text(&fs::read(mutant).unwrap()));
}
