//! Checks the plans of stripped programs against binutils and the debug info of unstripped ones.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tracer_common::async_tasks::{DETAILS, park_reason};
use tracer_common::goroutines::{GoLayout, role};

use super::plan;
use crate::binary::elf::Elf;
use crate::fixtures::{code_bias, hex, output, tool};

fn build(directory: &TempDir, arch: &str, flags: &str) -> PathBuf {
    fs::write(directory.path().join("main.go"), include_str!("../../../tests/shapes.go")).unwrap();
    let (mut go, name) = (Command::new("go"), format!("{arch}{flags}"));
    go.current_dir(directory).env("GOARCH", arch);
    if std::env::var_os("HOME").is_none() {
        go.env("GOCACHE", directory.path().join("cache"));
    }
    output(go.args(["build", "-o", &name, &format!("-ldflags={flags}"), "main.go"]));
    directory.path().join(name)
}

fn offset(debug_info: &str, structure: &str, member: &str) -> u16 {
    let heading = format!(": runtime.{structure}\n");
    let is_structure = |rest: &&str| rest.lines().next().unwrap().contains("byte_size");
    let members = debug_info.split(&heading).find(is_structure).unwrap();
    let member = members.split_once(&format!(": {member}\n")).unwrap().1;
    member.lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

fn assert_layout(layout: &GoLayout, whole: &Path) {
    let info = tool("readelf --debug-dump=info", whole);
    for (found, structure, member) in [
        (layout.g_id, "g", "goid"),
        (layout.g_status, "g", "atomicstatus"),
        (layout.g_wait_reason, "g", "waitreason"),
        (layout.g_entry, "g", "startpc"),
        (layout.g_saved_fp - offset(&info, "g", "sched"), "gobuf", "bp"),
        (layout.m_current, "m", "curg"),
        (layout.m_preempt_off, "m", "preemptoff"),
        (layout.timer_when, "timer", "when"),
    ] {
        assert_eq!(found, offset(&info, structure, member), "{structure}.{member}");
    }
    for (constant, reason, words) in [
        ("IOWait", park_reason::NET, "IO wait"),
        ("ChanSend", park_reason::CHANNEL, "chan send"),
        ("GCWorkerIdle", park_reason::OTHER, "GC worker (idle)"),
    ] {
        let entry = info.split_once(&format!(": runtime.waitReason{constant}\n")).unwrap().1;
        let value = entry.lines().find(|line| line.contains("const_value")).unwrap();
        let number: usize = value.rsplit(' ').next().unwrap().parse().unwrap();
        assert_eq!(layout.reasons[number], reason);
        assert_eq!(DETAILS[usize::from(layout.details[number])], words);
    }
    let symbols = tool("nm", whole);
    let list = symbols.lines().find(|line| line.ends_with(" runtime.allgs")).unwrap();
    // A program's variables lie elsewhere once it is stripped.
    let file = File::open(whole).unwrap();
    let lists = GoLayout::of(&plan(&file).unwrap().unwrap().layout).goroutine_lists;
    assert!(lists.contains(&((hex(&list[..16]) - Elf::read(&file).unwrap().entry) as i32)));
}

fn check(arch: &str, objdump: &str) {
    let directory = TempDir::new().unwrap();
    let [whole, stripped] = ["", "-s -w"].map(|flags| build(&directory, arch, flags));
    let plan = plan(&File::open(&stripped).unwrap()).unwrap().unwrap();
    assert_layout(GoLayout::of(&plan.layout), &whole);
    let is_offered = crate::probes::runtimes::plan(&File::open(&stripped).unwrap()).is_ok();
    assert_eq!(is_offered, (arch == "arm64") == cfg!(target_arch = "aarch64"));

    let (listing, bias) = (tool(&format!("{objdump} -d"), &whole), code_bias(&stripped));
    for site in &plan.sites {
        let label = format!(" {:x}:\t", site.offset.0 + bias);
        let line = listing.split_once(&label).unwrap().1.lines().next().unwrap();
        let instruction = line.split_once('\t').unwrap().1;
        let is_emulated = match site.role {
            role::SPAWN => instruction.ends_with("<runtime.runqput>"),
            role::YIELD | role::LOSES_PROCESSOR | role::READY | role::INJECT => {
                instruction.ends_with("<runtime.casgstatus>")
            }
            role::BORROW | role::GIVE_BACK => instruction.ends_with("<runtime.casgstatus>"),
            _ => instruction.starts_with("jbe") || instruction.starts_with("b.ls"),
        };
        assert!(is_emulated, "{site:?}: {instruction}");
    }
    let mut roles = BTreeSet::from_iter(plan.sites.iter().map(|site| site.role));
    roles.insert(role::SWITCH);
    assert!(roles.into_iter().eq(role::START..=role::START_WORLD));
}

#[test]
fn a_stripped_programs_sites_are_emulated_and_its_layout_is_that_of_its_debug_info() {
    check("amd64", "objdump");
}

#[test]
fn so_it_is_for_arm64() {
    check("arm64", "aarch64-linux-gnu-objdump");
}

#[test]
fn other_releases_are_refused_and_damage_causes_no_panic() {
    let directory = TempDir::new().unwrap();
    let path = build(&directory, "amd64", "-s -w");
    let original = fs::read(&path).unwrap();
    let plan_with = |at: usize, bytes: &[u8]| {
        let mut changed = original.clone();
        changed[at..][..bytes.len()].copy_from_slice(bytes);
        fs::write(&path, changed).unwrap();
        plan(&File::open(&path).unwrap()).map_err(|error| format!("{error:#}"))
    };
    let find = |text: &[u8]| memchr::memmem::find(&original, text).unwrap();
    let version = find(b"\xff Go buildinf:\x08\x02") + 33;
    for (text, words) in [("go1.27", "Go 1.27"), ("go1.18", "Go 1.18"), ("devel ", "does not say")]
    {
        assert!(plan_with(version, text.as_bytes()).unwrap_err().contains(words));
    }
    assert!(plan_with(find(b"runtime.park_m\0"), b"x").unwrap_err().contains("no runtime.park_m"));
    assert!(plan_with(find(b"\0\x04goid"), b"\0\x04gone").unwrap_err().contains("types"));
    for at in (0..original.len() - 4096).step_by(original.len() / 40) {
        let _ = plan_with(at, &[0xff; 4096]);
    }
    assert!(plan(&File::open("/proc/self/exe").unwrap()).unwrap().is_none());
}
