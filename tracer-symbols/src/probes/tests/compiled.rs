//! Checks the sites in what compilers emit for x86-64 against `objdump -d`.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Exit, SHAPES, probe};
use crate::fixtures::{Program, code_bias, hex, lld, tool};

/// Returns each instruction's symbol and text, keyed by file offset.
fn disassemble(path: &Path) -> BTreeMap<u64, (String, String)> {
    let (bias, mut symbol, mut all) = (code_bias(path), "", BTreeMap::new());
    let listing = tool("objdump -d --no-show-raw-insn", path);
    for line in listing.lines() {
        if let Some((address, text)) = line.split_once(":\t") {
            let text = text.trim_start_matches("repz ").trim_start_matches("bnd ");
            all.insert(hex(address.trim()) - bias, (symbol.to_owned(), text.to_owned()));
        } else if let Some((_, name)) = line.split_once(" <") {
            symbol = name.split(['.', '@', '>']).next().unwrap();
        }
    }
    all
}

/// Returns which exit of `function` an instruction is, judging by its text. The outer `None` is for
/// an indirect jump.
fn exit_by_text(function: &str, text: &str) -> Option<Option<Exit>> {
    let target = text.split(['<', '>', '+', '.']).nth(1);
    match text.split(' ').next().unwrap() {
        "ret" => Some(Some(Exit::Return)),
        "jmp" if text.contains('*') && !text.contains("(%rip)") => None,
        "jmp" if target != Some(function) => Some(Some(Exit::TailCall)),
        _ => Some(None),
    }
}

fn exits(path: &Path, function: &str) -> Result<BTreeMap<u64, Exit>, String> {
    let sites = probe(path, &[function], &[])?.files.remove(0).sites;
    assert_eq!(sites.iter().filter(|site| site.entry).count(), 1, "{function}");
    Ok(sites.iter().filter_map(|site| Some((site.offset.0, site.exit?))).collect())
}

#[test]
fn every_exit_is_found_at_every_level_of_optimisation() {
    let fixed = "-fno-pic -no-pie -nostartfiles -Wl,--unresolved-symbols=ignore-all,-E,-e,empty";
    let shared = "-shared -fPIC -Wl,-Bsymbolic-functions";
    let functions = "empty leaf returns tail_local tail_import tail_global tail_register tail_array tail_fixed \
                     with_cold dies never recursive cases cases_in_loop threaded";
    for flags in [
        format!("-O0 {shared}"),
        format!("-O1 {shared}"),
        format!("-O2 {shared}"),
        format!("-O3 {shared} -fcf-protection -fno-plt -fno-omit-frame-pointer"),
        format!("-O2 {shared} {}", lld()),
        format!("-O2 {shared} -fno-asynchronous-unwind-tables"),
        format!("-O0 {fixed}"),
        format!("-O2 {fixed}"),
    ] {
        let program = Program::compile(SHAPES, &flags);
        let (listing, stripped) =
            (disassemble(&program.path), program.path.with_extension("stripped"));
        tool(&format!("strip -o {}", stripped.display()), &program.path);
        for function in functions.split(' ') {
            let found =
                exits(&program.path, function).unwrap_or_else(|error| panic!("{flags}: {error}"));
            let own: Vec<_> =
                listing.iter().filter(|(_, (symbol, _))| symbol == function).collect();
            assert!(!own.is_empty() && found.keys().all(|offset| listing[offset].0 == function));
            // The first of a function's indirect jumps is its switch, if it has one.
            let mut switches = match function {
                "cases" => 1,
                "cases_in_loop" | "threaded" => usize::MAX,
                _ => 0,
            };
            for (offset, (_, text)) in own {
                let expected = exit_by_text(function, text.trim_start_matches("notrack "))
                    .unwrap_or_else(|| {
                        let exit = (switches == 0).then_some(Exit::TailCall);
                        switches = switches.saturating_sub(1);
                        exit
                    });
                assert_eq!(
                    found.get(offset).copied(),
                    expected,
                    "{flags}: {function} at {offset:#x}: {text}"
                );
            }
            // Stripping may cost a function its probes, but never changes them.
            match exits(&stripped, function) {
                Ok(without_names) => assert_eq!(without_names, found, "{flags}: {function}"),
                Err(error) => {
                    assert!(flags.contains("unwind") || function == "cases", "{flags}: {error}")
                }
            }
        }
    }
}

#[test]
fn a_return_in_a_catch_block_is_found() {
    let source = "int other(int); namespace space { int guarded(int x) { try { return other(x) + 1; } catch (...) { return 7; } } }";
    let library = Program::compile(source, "-x c++ -O2 -shared -fPIC");
    let returns = disassemble(&library.path)
        .into_iter()
        .filter(|(_, (symbol, text))| symbol.contains("guarded") && text == "ret");
    let expected: BTreeMap<_, _> = returns.map(|(offset, _)| (offset, Exit::Return)).collect();
    for name in ["space::guarded", "space::guarded(int)", "_ZN5space7guardedEi"] {
        assert_eq!(exits(&library.path, name).unwrap(), expected);
    }
}
