//! Tests of events on made-up sysfs trees. The numbers come from Intel's, AMD's and Arm's manuals.

use std::fs;

use tempfile::TempDir;

use super::Event;
use super::event_syntax::{parse, parse_list};
use super::pmu::{self, Pmu};

const INTEL: &str = "format/event config:0-7 format/umask config:8-15 format/edge config:18 \
    format/ldlat config1:0-15 events/cpu-cycles event=0x3c";

/// Builds a sysfs tree. Each PMU is given as its name and a list in which file names and contents
/// alternate.
fn machine(pmus: &[(&str, &str)]) -> (TempDir, Vec<Pmu>) {
    let root = TempDir::new().unwrap();
    for (pmu, files) in pmus {
        for pair in files.split_whitespace().collect::<Vec<_>>().chunks(2) {
            let path = root.path().join(pmu).join(pair[0]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{}\n", pair[1])).unwrap();
        }
    }
    let pmus = pmu::read_all(root.path());
    (root, pmus)
}

fn alder_lake() -> (TempDir, Vec<Pmu>) {
    let core = "type 4 cpus 0-1 events/slots event=0,umask=4 \
        events/mem-loads event=0xcd,umask=0x1,ldlat=3";
    let atom = "type 10 cpus 2-3 events/mem-loads event=0xd0,umask=0x5,ldlat=3";
    machine(&[
        ("cpu_core", &format!("{core} {INTEL}")),
        ("cpu_atom", &format!("{atom} {INTEL}")),
        ("msr", "type 11 format/event config:0-63 events/tsc event=0x00"),
        ("power", "type 12 cpumask 0 format/event config:0-7 events/energy-pkg event=2"),
    ])
}

/// Returns the type and `config` of each encoding of an event.
fn ways(text: &str, pmus: &[Pmu], cpu: u32) -> Vec<(u32, u64)> {
    let encodings = parse(text, pmus).unwrap().encodings(pmus, Some(cpu));
    encodings.iter().map(|way| (way.kind, way.config[0])).collect()
}

#[test]
fn each_cpu_of_a_hybrid_opens_the_event_on_its_own_pmu() {
    let (_root, pmus) = alder_lake();
    let first = |text| [1, 2].map(|cpu| ways(text, &pmus, cpu).first().copied());
    assert_eq!(first("instructions"), [Some((0, 4 << 32 | 1)), Some((0, 10 << 32 | 1))]);
    assert_eq!(first("LLC-load-misses"), [Some((3, 0x4_0001_0002)), Some((3, 0xa_0001_0002))]);
    assert_eq!(first("r01c2"), [Some((4, 0x1c2)), Some((10, 0x1c2))]);
    assert_eq!(first("cpu/event=0x3c,umask=1/"), [Some((4, 0x13c)), Some((10, 0x13c))]);
    assert_eq!(first("mem-loads"), [Some((4, 0x1cd)), Some((10, 0x5d0))]);
    assert_eq!(first("slots"), [Some((4, 0x400)), None]);
    assert_eq!(first("cpu_atom/cycles/"), [None, Some((10, 0x3c))]);
    assert_eq!(first("cpu_atom/branches/"), [None, Some((0, 10 << 32 | 4))]);
    assert_eq!(first("page-faults"), [Some((1, 2)); 2]);
    assert_eq!(first("tsc"), [Some((11, 0)); 2]);
}

#[test]
fn a_cpu_that_comes_online_later_finds_its_pmu() {
    let (root, pmus) = alder_lake();
    assert_eq!(ways("cpu/event=1/", &pmus, 4), []);
    fs::write(root.path().join("cpu_atom/cpus"), "2-4\n").unwrap();
    assert_eq!(ways("cpu/event=1/", &pmus, 4), [(10, 1)]);
}

#[test]
fn big_and_little_cores_fall_back_on_the_plain_event() {
    let arm = "format/event config:0-15 events/inst_retired event=0x0008";
    let (_root, pmus) = machine(&[
        ("armv8_cortex_a53", &format!("type 8 cpus 0-3 {arm}")),
        ("armv8_cortex_a72", &format!("type 9 cpus 4-5 {arm}")),
    ]);
    assert_eq!(ways("cycles", &pmus, 0), [(0, 8 << 32), (0, 0)]);
    assert_eq!(ways("cycles", &pmus, 5), [(0, 9 << 32), (0, 0)]);
    assert_eq!([0, 5].map(|cpu| ways("INST_RETIRED", &pmus, cpu)), [[(8, 8)], [(9, 8)]]);
}

#[test]
fn terms_fill_the_bits_that_their_formats_name() {
    let amd = "type 4 format/event config:0-7,32-35 format/umask config:8-15 format/edge config:18 \
        format/ldlat config1:0-15 events/slow event=1,ldlat=?";
    let (_root, pmus) = machine(&[("cpu", amd)]);
    let config = |text| parse(text, &pmus).unwrap().encodings(&pmus, Some(0))[0].config;
    assert_eq!(config("cpu/event=0x28f,umask=3,edge/"), [0x2_0004_038f, 0, 0]);
    assert_eq!(config("cpu/slow,ldlat=30,event=2/"), [2, 30, 0]);
    assert_eq!(config("cpu/r1a8,config2=0x10/"), [0x1a8, 0, 16]);
    assert_eq!(ways("L1-dcache-load-misses", &pmus, 0), [(3, 0x1_0000)]);
    assert_eq!(ways("dtlb-stores", &pmus, 0), [(3, 0x103)]);
    assert!(parse("slow", &pmus).unwrap_err().contains("add ldlat=N"));
}

#[test]
fn lists_split_outside_slashes_and_names_are_normalised() {
    let (_root, pmus) = alder_lake();
    let list = "faults:u,cpu/event=0x3c,umask=1/:k,cpu/event=1,name=mine/u,msr/tsc/,llc-load";
    let names: Vec<_> = parse_list(list, &pmus).unwrap().iter().map(Event::to_string).collect();
    let expected = ["page-faults:u", "cpu/event=0x3c,umask=1/k", "mine:u", "msr/tsc/", "LLC-loads"];
    assert_eq!(names, expected);
    assert_eq!(parse("cpu-cycles:uk", &pmus).unwrap(), Event::cycles());
}

#[test]
fn mistakes_are_named() {
    let (_root, pmus) = alder_lake();
    for (text, message) in [
        ("cyles", "nearest are cycles"),
        ("cycles,", "unknown event \"\""),
        ("cycles:x", "modifier 'x'"),
        ("{cycles,instructions}", "braces"),
        ("msr/tsc", "closing slash"),
        ("mrs/tsc/", "nearest are msr"),
        ("msr//", "names no event"),
        ("cpu/umsk=1/", "nearest are umask"),
        ("cpu/event=0x100/", "does not fit in 8 bits"),
        ("cpu/event=x/", "not a number"),
        ("cpu/event=1,period=9/", "use -c"),
        ("power/energy-pkg/", "belong to no thread"),
    ] {
        let error = parse_list(text, &pmus).unwrap_err();
        assert!(error.contains(message), "{text}: {error}");
    }
    assert!(parse("cpu/event=1/", &[]).unwrap_err().contains("no PMU"));
}
