//! Checks the sites in Go programs against binutils and the programs' own debug info.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::objdump::{compare, disassemble, stride};
use super::{Kind, ProbeRequest, assert_refused, function_names, plan, probe};
use crate::fixtures::{code_bias, hex, output, tool};
use crate::probes::image::Image;
use crate::probes::planner::function::FunctionPlanner;

fn build(directory: &TempDir, name: &str, arch: Option<&str>, flags: &[&str]) -> PathBuf {
    fs::write(directory.path().join("main.go"), include_str!("shapes.go")).unwrap();
    let mut go = Command::new("go");
    go.current_dir(directory).envs(arch.map(|arch| ("GOARCH", arch)));
    if std::env::var_os("HOME").is_none() {
        go.env("GOCACHE", directory.path().join("cache"));
    }
    output(go.args(["build", "-o", name]).args(flags).arg("main.go"));
    directory.path().join(name)
}

/// Returns the offset of `goid` in `runtime.g`, according to the debug info.
fn goid_offset(path: &Path) -> u32 {
    let info = tool("readelf --debug-dump=info", path);
    let structure = info
        .split(": runtime.g\n")
        .find(|rest| rest.trim_start().lines().next().unwrap().contains("byte_size"));
    let member = structure.unwrap().split_once(": goid\n").unwrap().1;
    member.lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

fn check_every_function(arch: &str, objdump: &str) {
    let directory = TempDir::new().unwrap();
    let path = build(&directory, "program", Some(arch), &[]);
    let symbols = tool("nm -S", &path);
    let functions =
        symbols.lines().filter_map(|line| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            [address, _, "T" | "t", name] if !name.starts_with("go:") => Some((hex(address), name)),
            _ => None,
        });
    let functions: Vec<_> = functions.step_by(stride()).collect();
    let listing = disassemble(objdump, &path);
    let starts: BTreeSet<_> = functions.iter().map(|&(address, _)| address).collect();
    let refused = compare(&path, &listing, &starts);
    let by_convention = |reason: &&String| reason.contains("assembly");
    assert!(
        starts.len() * stride() > 1000
            && refused.len() - refused.iter().filter(by_convention).count() < 10
    );

    let (file, bias) = (File::open(&path).unwrap(), code_bias(&path));
    let image = Image::read(&file, |_| None).unwrap();
    let planner = FunctionPlanner::new(&image, false, &Vec::new);
    let (kind, mut checked) = (Kind::Go { goid_offset: Some(goid_offset(&path)) }, 0);
    for (start, name) in functions {
        let extent = image.extent_from(start).unwrap();
        let Ok(planned) = planner.extent(extent.clone()) else { continue };
        assert!(planned.kind == kind && !name.ends_with(".abi0"), "{name}");
        let entry = planned.sites.iter().find(|site| site.entry).unwrap().offset.0 + bias;
        if listing.range(extent).any(|(_, text)| text.contains("<runtime.morestack")) {
            // The branch to `morestack` comes just before the entry site.
            let mut before = listing.range(start..entry).rev().map(|(_, text)| text);
            let branch = before.find(|text| !text.starts_with("nop")).unwrap();
            assert!(branch.starts_with("jbe") || branch.starts_with("b.ls"), "{name}: {branch}");
            checked += 1;
        }
    }
    assert!(checked * stride() > 500);
}

#[test]
fn every_function_of_a_go_binary_agrees_with_objdump_and_is_entered_after_its_stack_check() {
    check_every_function("amd64", "objdump");
}

#[test]
fn every_function_of_an_arm64_go_binary_agrees_with_objdump() {
    check_every_function("arm64", "aarch64-linux-gnu-objdump");
}

#[test]
fn go_functions_are_found_by_name_in_stripped_binaries_too() {
    let directory = TempDir::new().unwrap();
    let whole = probe(build(&directory, "whole", None, &[]), &["main.*"], &[]).unwrap();
    assert!(whole.warnings.is_empty() && function_names(&whole).contains(&"main.cold"));
    for flags in ["-ldflags=-s -w", "-ldflags=-s -w -linkmode=external"] {
        let path = build(&directory, "stripped", None, &[flags]);
        let stripped = probe(&path, &["main.*"], &[]).unwrap();
        assert_eq!(function_names(&stripped), function_names(&whole));
        assert_eq!(stripped.files[0].sites.len(), whole.files[0].sites.len());
        assert!(stripped.functions.iter().all(|function| function.kind == whole.functions[0].kind));

        let count = |name| probe(&path, &[name], &[]).unwrap().functions.len();
        // Assembly calls `runtime.newproc` through a wrapper of the same name.
        let names = ["main.(*Counter).Add", "main.(*Counter).*", "main.Larger", "runtime.newproc"];
        assert_eq!(names.map(count), [1, 1, 2, 1]);
        assert_refused(&path, "main.inlined", "it was inlined into all its callers");
        assert_refused(&path, "recursive", "Nearest names: main.recursive");
        assert_refused(&path, "main.Counter.Add", "main.(*Counter).Add");
        assert_refused(&path, "runtime.memmove", "assembly");
        let probes = &[format!("{}:main.recursive", path.display()).parse().unwrap()];
        let error = plan(&ProbeRequest { probes, spans: &[], uretprobe: true }, &[]).unwrap_err();
        assert!(format!("{error:#}").contains("leave out --uretprobe"));
    }
}

#[test]
fn an_old_or_damaged_go_binary_is_refused_or_planned_within_it() {
    let directory = TempDir::new().unwrap();
    let path = build(&directory, "program", None, &["-ldflags=-w"]);
    let sections = tool("readelf -SW", &path);
    let table = sections.split_once(".gopclntab").unwrap().1.split_whitespace().nth(2).unwrap();
    let (mut bytes, table) = (fs::read(&path).unwrap(), hex(table) as usize);
    for word in 1..9 {
        let mut damaged = bytes.clone();
        damaged[table + 8 * word + 1] ^= 0x11;
        crate::probes::fuzz::binary(&damaged);
    }
    // This is how Go 1.16 and 1.17 mark the table.
    bytes[table] = 0xfa;
    fs::write(&path, bytes).unwrap();
    assert_refused(&path, "main.recursive", "Go 1.18 or later");
}
