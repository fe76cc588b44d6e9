//! Changes the kernel's code in made-up `proc` and `sys` directories.

use std::cell::Cell;
use std::fs;
use std::ops::Range;

use tempfile::TempDir;

use super::{KernelChange, KernelFrame, KernelSymbols};
use crate::address::Address;

thread_local!(static NOW: Cell<u64> = const { Cell::new(1) });

struct Kernel {
    root: TempDir,
    symbols: KernelSymbols,
}

impl Kernel {
    fn with_module(name: &str) -> Self {
        let root = TempDir::new().unwrap();
        for directory in ["proc", "sys/kernel"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        let symbols = KernelSymbols::new(root.path().into(), || NOW.get());
        let kernel = Self { root, symbols };
        kernel.replace_module(name);
        kernel
    }

    /// Makes this the only module. It is at 0x9000, and has one function.
    fn replace_module(&self, name: &str) {
        let write = |path, text: String| fs::write(self.root.path().join(path), text).unwrap();
        let fixed = "1000 T _stext\n1010 T schedule\n1200 T _etext\n20000 t bpf_prog_old\t[bpf]";
        write("proc/kallsyms", format!("{fixed}\n9000 t {name}_work\t[{name}]\n"));
        write("proc/modules", format!("{name} 4096 0 - Live 0x9000\n"));
        write("sys/kernel/uevent_seqnum", format!("{}\n", tick()));
    }

    /// Returns the name of an address in a record of this moment.
    fn name(&mut self, address: u64) -> Option<String> {
        self.symbols.advance(tick());
        Some(self.symbols.function(Address(address))?.function.to_string())
    }
}

fn tick() -> u64 {
    NOW.set(NOW.get() + 1);
    NOW.get()
}

fn added(range: Range<u64>, name: &str) -> KernelChange {
    KernelChange::Added(range, KernelFrame { function: name.into(), module: "[bpf]".into() })
}

#[test]
fn a_module_that_takes_another_s_place_has_no_name_and_then_its_own() {
    let mut kernel = Kernel::with_module("xfs");
    assert_eq!(kernel.name(0x9010).unwrap(), "xfs_work");
    assert!(!kernel.symbols.advance(tick()));

    let before = tick();
    kernel.replace_module("nvme");
    assert!(kernel.symbols.advance(before));
    assert_eq!(kernel.symbols.function(Address(0x9010)), None);
    assert_eq!(kernel.name(0x1011).unwrap(), "schedule");

    while !kernel.symbols.advance(tick()) {
        assert_eq!(kernel.symbols.function(Address(0x9010)), None);
        std::thread::yield_now();
    }
    assert_eq!(kernel.name(0x9010).unwrap(), "nvme_work");
}

#[test]
fn modules_are_followed_without_sysfs_too() {
    let mut kernel = Kernel::with_module("xfs");
    assert_eq!(kernel.name(0x9010).unwrap(), "xfs_work");
    kernel.replace_module("nvme");
    fs::remove_dir_all(kernel.root.path().join("sys")).unwrap();
    assert_eq!(kernel.name(0x9010), None);
}

#[test]
fn a_reported_program_is_named_exactly_and_only_while_it_is_there() {
    let mut kernel = Kernel::with_module("xfs");
    assert_eq!(kernel.name(0x20110).unwrap(), "[bpf]");
    kernel.symbols.apply(added(0x50000..0x50100, "elsewhere"));
    assert!(!kernel.symbols.advance(tick()));

    kernel.symbols.apply(added(0x20100..0x20200, "first"));
    assert!(kernel.symbols.advance(tick()));
    kernel.symbols.apply(KernelChange::Removed(0x20000..0x20100));
    let names = [0x200ff, 0x20100, 0x201ff, 0x20200].map(|at| kernel.name(at));
    assert_eq!(names, [None, Some("first".into()), Some("first".into()), None]);

    kernel.symbols.apply(added(0x201f0..0x20300, "second"));
    assert_eq!([0x20110, 0x201f0].map(|at| kernel.name(at)), [None, Some("second".into())]);
    kernel.symbols.apply(KernelChange::Unknown);
    assert!(kernel.symbols.advance(tick()));
    assert_eq!(kernel.name(0x201f0), None);
}

#[test]
fn the_running_kernel_has_its_scheduler() {
    let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap();
    let address = kallsyms.lines().find_map(|line| line.strip_suffix(" T schedule")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap();
    let mut kernel = KernelSymbols::new("/".into(), crate::clock::now);
    kernel.preload();
    let expected = (address != 0)
        .then(|| KernelFrame { function: "schedule".into(), module: "[kernel]".into() });
    assert_eq!(kernel.function(Address(address + 4)), expected);
}
