//! What compilers emit for x86-64, against `objdump -d`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use super::super::{image::Image, sites};
use super::{Exit, SHAPES, probe};
use crate::symbols::fixtures::{MAIN, Program, code_bias, hex, lld, tool};

/// Each instruction's symbol and text, by file offset.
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

/// The exit that an instruction of `function` is, by its text. `None` for an indirect jump.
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
            // Of a function's indirect jumps, the first is its switch, if it has one.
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

/// With `--nocapture`, prints why functions were refused.
#[test]
fn every_function_of_libc_is_planned_on_objdump_s_instructions_or_refused() {
    let path = Program::compile(MAIN, "").start().region("libc.so.6").path;
    let (listing, bias, file) = (disassemble(&path), code_bias(&path), File::open(&path).unwrap());
    let image = Image::read(&file, |_| None).unwrap();
    let (mut seen, mut refused) = (BTreeSet::new(), BTreeMap::<String, Vec<_>>::new());
    for function in
        image.symbols.iter().filter(|(symbol, _)| symbol.defined && seen.insert(symbol.address))
    {
        let sites = match sites::find(&image, function.0.extent()) {
            Ok(sites) => sites,
            Err(error) => {
                let reason: Vec<_> = error
                    .to_string()
                    .split(' ')
                    .filter(|word| !word.starts_with("0x"))
                    .map(str::to_owned)
                    .collect();
                refused
                    .entry(reason.join(" "))
                    .or_default()
                    .push(String::from_utf8_lossy(&function.1));
                continue;
            }
        };
        for site in &sites {
            let text = &listing[&site.offset.0].1;
            assert_eq!(site.exit == Some(Exit::Return), text.starts_with("ret"), "{text}");
            assert!(site.exit != Some(Exit::TailCall) || text.starts_with("jmp"), "{text}");
        }
        let extent = function.0.extent();
        for (offset, _) in listing
            .range(extent.start - bias..extent.end - bias)
            .filter(|(_, (_, text))| text == "ret")
        {
            // Some system call wrappers end in a `ret` that nothing reaches.
            let after_return =
                listing.range(..offset).next_back().is_some_and(|(_, (_, text))| text == "ret");
            assert!(
                after_return || sites.iter().any(|site| site.offset.0 == *offset),
                "a return at {offset:#x} is missed"
            );
        }
    }
    let count: usize = refused.values().map(Vec::len).sum();
    println!("{count} of {} refused", seen.len());
    for (reason, names) in &refused {
        println!("{:5} {reason}: {:?}", names.len(), &names[..names.len().min(8)]);
    }
    assert!(seen.len() > 1000 && count * 10 < seen.len());
}
