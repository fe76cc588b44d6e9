//! Split DWARF. The oracle is `addr2line`, on the same code built without splitting, and with
//! DWARF 4, since it misreads some of DWARF 5.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::{describe, find, shell};
use crate::fixtures::{hex, mutate, mutations};

const HEADER: &str = "struct pair { int a, b; };
#define INLINE static inline __attribute__((always_inline))
INLINE void inner(volatile struct pair *p) {
    while (p->a < p->b) p->a += 3;
}
INLINE void middle(volatile struct pair *p) {
    if (p->b) inner(p);
    p->b *= p->a;
    inner(p);
}
";

/// Builds `split` from two units, and `whole` with the same code.
fn build(flags: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write("shared.h", HEADER);
    write("one.c", "#include \"shared.h\"\nvoid work_one(struct pair *p) {\nmiddle(p);\n}\n");
    let two = "#include \"shared.h\"\nvoid work_two(struct pair *p) {\ninner(p);\nmiddle(p);\n}\n";
    write("two.c", two);
    let cc = "cc -O2 -g -fPIC -shared -nostdlib -Wl,--build-id";
    let script =
        format!("{cc} -gdwarf-4 one.c two.c -o whole; {cc} {flags} -gsplit-dwarf -c one.c two.c");
    shell(directory.path(), &format!("{script}; {cc} one.o two.o -o split"));
    directory
}

/// Returns every address of the functions whose names contain `name`.
fn addresses(directory: &Path, name: &str) -> Vec<u64> {
    let symbols = shell(directory, &format!("nm -S split | grep -i ' t .*{name}'"));
    let range = |line: &str| {
        let fields = Vec::from_iter(line.split(' '));
        hex(fields[0])..hex(fields[0]) + hex(fields[1])
    };
    symbols.lines().flat_map(range).collect()
}

#[track_caller]
fn assert_agrees(directory: &Path, debug_directory: Option<&str>) {
    let addresses = addresses(directory, "work_");
    let list = String::from_iter(addresses.iter().map(|address| format!(" {address:x}")));
    let text = shell(directory, &format!("addr2line -Cfisp -e whole {list}"));
    let text = text.replace("\n (inlined by) ", ";").replace(" at ", " ");
    let frame = |frame: &str| frame.split(" (disc").next().unwrap().to_owned();
    let expected = Vec::from_iter(text.lines().map(|it| Vec::from_iter(it.split(';').map(frame))));
    assert!(expected.iter().any(|chain| chain.len() == 3), "{expected:?}");

    let elsewhere = Vec::from_iter(debug_directory.map(|name| directory.join(name)));
    let found = find(&directory.join("split"), &elsewhere, &addresses);
    assert_eq!(Vec::from_iter(found.inline_chains.iter().map(|it| describe(it))), expected);
    assert!(found.missing_split.is_empty());
}

#[test]
fn dwo_files_are_read_where_they_were_built_or_have_been_moved() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -fdebug-types-section -gz"] {
        let directory = build(flags);
        assert_agrees(directory.path(), None);
        shell(directory.path(), "mkdir kept; mv *.dwo kept");
        assert_agrees(directory.path(), Some("kept"));
    }
}

#[test]
fn a_package_of_dwarf_4_is_read() {
    let directory = build("-gdwarf-4");
    shell(directory.path(), "dwp -o split.dwp one.dwo two.dwo; rm *.dwo");
    assert_agrees(directory.path(), None);
    shell(directory.path(), "mkdir kept; mv split.dwp kept");
    assert_agrees(directory.path(), Some("kept"));
}

/// binutils cannot package DWARF 5, but rustc can.
#[test]
fn a_package_of_dwarf_5_is_read() {
    let directory = TempDir::new().unwrap();
    let source = "#![no_std]
        #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
        #[inline(always)] fn inner(n: &mut u32) {
            *n = *n * 3 + 1;
        }
        #[inline(always)] fn middle(n: &mut u32, m: &mut u32) {
            inner(n);
            *m ^= *n;
        }
        #[unsafe(no_mangle)] pub fn work_one(n: &mut u32, m: &mut u32) {
            middle(n, m);
        }";
    fs::write(directory.path().join("one.rs"), source).unwrap();
    let rustc = "rustc one.rs -O -g --crate-type cdylib -Cpanic=abort -Clink-arg=-Wl,--build-id";
    let split = "-Cdwarf-version=5 -Csplit-debuginfo=packed";
    let script = format!("{rustc} -Cdwarf-version=4 -o whole; {rustc} {split} -o split");
    shell(directory.path(), &format!("{script}; test -f split.dwp; rm -f *.dwo"));
    assert_agrees(directory.path(), None);
}

#[test]
fn a_unit_of_another_build_is_not_used_and_is_named_as_missing() {
    for (flags, package) in [("-gdwarf-5", ""), ("-gdwarf-4", "dwp -o split.dwp *.dwo; rm *.dwo")] {
        let directory = build(flags);
        let path = directory.path().canonicalize().unwrap();
        let rebuild = format!("cc -O2 -g {flags} -gsplit-dwarf -Dinner=other -c two.c; {package}");
        shell(&path, &rebuild);
        let addresses = [addresses(&path, "work_one")[0], addresses(&path, "work_two")[0]];
        let found = find(&path.join("split"), &[], &addresses);
        assert!(found.inline_chains[0].iter().all(|frame| frame.line.is_some()));
        assert_eq!(describe(&found.inline_chains[1]), ["work_two ??:0"]);
        assert_eq!(Vec::from_iter(found.missing_split), [path.join("two.dwo")]);
    }
}

#[test]
fn mutated_split_units_never_panic() {
    let directory = build("-gdwarf-4");
    let path = directory.path();
    shell(path, "dwp -o split.dwp one.dwo; rm one.dwo");
    let addresses = addresses(path, "work_");
    for name in ["split.dwp", "two.dwo"] {
        mutate(&path.join(name), mutations(300), |mutant| {
            fs::copy(mutant, path.join(name)).unwrap();
            assert_eq!(
                find(&path.join("split"), &[], &addresses).inline_chains.len(),
                addresses.len()
            );
        });
    }
}
