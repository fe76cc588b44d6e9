//! Checks the functions of whole binaries against `objdump -d`: a sample of them, or all with
//! `TRACER_TEST_FULL=1`. With `--nocapture`, the tests print the refusals.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use super::Exit;
use crate::fixtures::{code_bias, hex, is_full, tool};
use crate::probes::flow::body::Body;
use crate::probes::image::Image;
use crate::probes::planner::function::FunctionPlanner;

/// The text of each instruction by address, without the prefixes that make no difference here.
pub(crate) type Listing = BTreeMap<u64, String>;

/// A quick run checks one function in this many, and a full run checks them all.
pub(crate) fn stride() -> usize {
    if is_full() { 1 } else { 8 }
}

pub(crate) fn disassemble(objdump: &str, path: &Path) -> Listing {
    let listing = tool(&format!("{objdump} -dz --no-show-raw-insn"), path);
    let lines = listing.lines().filter_map(|line| line.split_once(":\t"));
    let plain =
        |text: &str| text.trim_start_matches("repz ").trim_start_matches("bnd ").replace('\t', " ");
    lines.map(|(address, text)| (hex(address.trim()), plain(text))).collect()
}

/// Returns the target of a direct jump or call.
fn target(text: &str) -> Option<u64> {
    let operands = text.split(['<', '#', '/']).next().filter(|_| text.starts_with(['j', 'b', 'c']));
    let operands = operands.or(text.starts_with("tb").then(|| text.split('<').next().unwrap()))?;
    u64::from_str_radix(operands.split_whitespace().skip(1).last()?.trim_start_matches("0x"), 16)
        .ok()
}

fn reachable(code: &Listing, start: u64) -> BTreeSet<u64> {
    let (mut pending, mut live) = (vec![start], BTreeSet::new());
    while let Some(from) = pending.pop() {
        for (_, text) in code.range(from..).take_while(|(at, _)| live.insert(**at)) {
            pending.extend(target(text).filter(|target| code.contains_key(target)));
            if matches!(text.split(' ').next(), Some("ret" | "jmp" | "b" | "br")) {
                break;
            }
        }
    }
    live
}

fn is_indirect(text: &str) -> bool {
    text.starts_with("br ") || (text.contains("jmp ") && text.contains('*'))
}

/// Checks the functions that start at `starts`, and returns the reason for each one that is
/// refused.
pub(crate) fn compare(path: &Path, listing: &Listing, starts: &BTreeSet<u64>) -> Vec<String> {
    let (file, bias) = (File::open(path).unwrap(), code_bias(path));
    let image = Image::read(&file, |_| None).unwrap();
    let planner = FunctionPlanner::new(&image, false, &Vec::new);
    let mut refused = Vec::new();
    for &start in starts {
        let extent = image.extent_from(start).unwrap_or_else(|| panic!("{start:#x} has no extent"));
        let sites = match planner.extent(extent.clone()) {
            Ok(planned) => planned.sites,
            Err(error) => {
                let words = error.to_string();
                let words = words.split(';').next().unwrap().split(' ');
                refused.push(
                    words.filter(|word| !word.starts_with("0x")).collect::<Vec<_>>().join(" "),
                );
                continue;
            }
        };
        assert_eq!(sites.iter().filter(|site| site.entry).count(), 1, "{start:#x}");
        let exits: BTreeMap<_, _> =
            sites.iter().filter_map(|site| Some((site.offset.0 + bias, site.exit?))).collect();
        assert!(sites.iter().all(|site| listing.contains_key(&(site.offset.0 + bias))));
        let body = Body::gather(&image, extent).unwrap();
        let theirs = body.parts.iter().flat_map(|part| listing.range(part.clone()));
        let theirs: Listing = theirs.map(|(&at, text)| (at, text.clone())).collect();
        // objdump takes `fwait` for a prefix of the next instruction.
        let waits = |at: u64| image.data(at - 1) == Some([0x9b]) && !theirs.contains_key(&at);
        let ours = body.instructions.keys().filter(|&&at| !waits(at));
        assert!(ours.eq(theirs.keys()), "the instructions of {start:#x} differ");
        // Hand-written code has dead instructions that nothing leads to. A switch may lead
        // anywhere.
        let switches = theirs.iter().any(|(at, text)| is_indirect(text) && !exits.contains_key(at));
        let live = reachable(&theirs, start);
        for (at, text) in &theirs {
            let (mnemonic, target) = (text.split(' ').next().unwrap(), target(text));
            let dead = !switches && !live.contains(at);
            let leaves = target.is_some_and(|target| !body.contains(target));
            let agrees = match (mnemonic, exits.get(at)) {
                (_, None) if dead => true,
                ("ret", None) => false,
                (_, Some(Exit::Return)) => mnemonic == "ret",
                ("jmp" | "b", None) => !leaves,
                (_, Some(Exit::TailCall)) => {
                    matches!(mnemonic, "jmp" | "b" | "br")
                        && (leaves || target.is_none_or(|to| to == start))
                }
                (_, Some(_)) => mnemonic.starts_with('j') && leaves,
                (_, None) => true,
            };
            assert!(agrees, "{at:#x} in {start:#x}: {text}: {:?}", exits.get(at));
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    refused.iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    println!("{}: {} of {} refused: {counts:#?}", path.display(), refused.len(), starts.len());
    refused
}

/// Checks a library's functions, named or not, which `readelf` finds in its unwind table.
fn compare_library(objdump: &str, path: &Path) {
    let table = tool("readelf --debug-dump=no-follow-links --debug-dump=frames", path);
    let starts = table.lines().filter_map(|line| line.split_once(" pc=")?.1.split_once(".."));
    let listing = disassemble(objdump, path);
    let file = File::open(path).unwrap();
    let image = Image::read(&file, |_| None).unwrap();
    let starts = starts.map(|(start, _)| hex(start));
    let starts: BTreeSet<_> =
        starts.filter(|at| listing.contains_key(at) && !image.is_stub(*at)).collect();
    assert!(starts.len() > 2000);
    let starts = starts.into_iter().step_by(stride()).collect();
    let refused = compare(path, &listing, &starts);
    assert!(refused.len() * 10 < starts.len());
}

#[test]
fn every_function_of_libc_agrees_with_objdump_or_is_refused() {
    use crate::fixtures::{MAIN, Program};
    compare_library("objdump", &Program::compile(MAIN, "").start().region("libc.so.6").path);
}

#[test]
fn every_function_of_the_arm64_libc_agrees_with_objdump_or_is_refused() {
    compare_library("aarch64-linux-gnu-objdump", "/usr/aarch64-linux-gnu/lib/libc.so.6".as_ref());
}
