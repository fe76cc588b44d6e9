//! Tests of the pure parts, and of a real JVM's memory with faults put into it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracer_common::stacks::UserState;
use tracer_format::schema::{CutReason, FrameKind, Nanos};

use super::cache::{Cache, Fresh, Lookup, Moment};
use super::inlined::between;
use super::runtime::HotSpot;
use super::scopes::{Encoded, Scopes};
use super::stream::{Encoding, Stream};
use super::structs::{Exports, Structs};
use super::threads::Threads;
use super::version::Version;
use super::{methods, names};
use crate::address::Address;
use crate::runtimes::{Binary, Memory, NativeFrame, Place, Runtime, Shown, Times};
use crate::untrusted::Pid;
use crate::unwind::{self, Frame, Program, Register, Rule, Unwound, UserStack};

#[test]
fn a_version_is_found_in_each_form() {
    for (line, major, number) in [
        (
            "OpenJDK 64-Bit Server VM (17.0.15+6-Debian) for linux-amd64 JRE (17.0.15+6)",
            17,
            "17.0.15",
        ),
        ("OpenJDK 64-Bit Server VM (25+36) for linux-aarch64 JRE (25+36)", 25, "25"),
        ("Server VM (25.472-b08) for linux-amd64 JRE (Zulu 8.90) (1.8.0_472-b08)", 8, "1.8.0_472"),
    ] {
        let found = Version::find(format!("before\0{line}\0after").as_bytes()).unwrap();
        assert_eq!((found.major, &*found.number), (major, number));
    }
    assert_eq!(Version::find(b") for linux-"), None);
}

#[test]
fn names_are_the_same_in_each_run_and_release() {
    for (class, name) in [
        ("com/shop/Cart$1", "com.shop.Cart$1.run"),
        ("Cart$$Lambda$14", "Cart$$Lambda.run"),
        ("Cart$$Lambda$14+0x0000000800c03000", "Cart$$Lambda.run"),
        ("Cart$$Lambda+0x00007f3c", "Cart$$Lambda.run"),
        ("java/lang/invoke/LambdaForm$MH+0x800001", "java.lang.invoke.LambdaForm$MH.run"),
    ] {
        assert_eq!(&*names::of_method(class, "run"), name);
    }
    for stub in [
        "monitorenter",
        "monitorenter_nofpu Runtime1 stub",
        "C1 Runtime monitorenter_blob",
        "_complete_monitor_locking_Java",
        "C2 Runtime complete_monitor_locking",
    ] {
        assert_eq!(&*names::of_stub(stub), "[jvm monitorenter]");
    }
    assert_eq!(names::decode(b"\xc3\xb6\xed\xa0\xb5\xed\xb2\xb3").unwrap(), "ö𝒳");
    assert_eq!(names::decode(b"a\0"), None);
}

#[test]
fn numbers_and_lines_are_decoded() {
    let unsigned = |bytes, encoding| Stream { bytes, encoding }.unsigned();
    assert_eq!(unsigned(&[200, 3], Encoding::Plain), Some(200 + 3 * 64));
    assert_eq!(unsigned(&[200, 3], Encoding::WithoutZero), Some(199 + 2 * 64));
    assert_eq!(unsigned(&[0], Encoding::WithoutZero), None);
    let bytes = &[0xff, 0, 40, 4 << 3 | 1, 0xff, 100, 3, 0];
    let lines = methods::read_lines(Stream { bytes, encoding: Encoding::Plain });
    assert_eq!(lines.unwrap(), [(0, 20), (4, 21), (54, 19)]);
}

#[test]
fn an_inlined_method_is_shown_only_between_two_of_its_own_records() {
    // Each scope is its caller's offset, a method's number, and a bytecode index plus one.
    let stream = &[
        0, /* 1 */ 0, 1, 5, /* 4 */ 1, 2, 3, /* 7 */ 1, 2, 9, /* 10 */ 0, 1, 20,
    ];
    let pcs = &[(0, 0), (10, 4), (20, 7), (30, 10)];
    let encoded =
        Encoded { method: 100, pcs, stream, encoding: Encoding::Plain, metadata: &[100, 200] };
    let scopes = Scopes::decode(&encoded).unwrap();
    let method = |[before, after]: [u32; 2]| {
        between(&scopes, scopes.at(before)?, scopes.at(after)?).map(|id| scopes.get(id).method)
    };
    assert_eq!(
        [[10, 20], [20, 30], [20, 10], [10, 10]].map(method),
        [Some(200), Some(100), None, None]
    );
    let looped = Encoded { stream: &[0, 1, 1, 1], pcs: &[(10, 1)], ..encoded };
    assert!(Scopes::decode(&looped).is_none());
}

/// Memory that holds one word everywhere, or has gone.
struct Uniform(Option<u8>, Nanos);

impl Memory for Uniform {
    fn read(&mut self, _: u64, to: &mut [u8]) -> Option<()> {
        self.0.map(|byte| to.fill(byte))
    }

    fn read_now(&mut self, addresses: &[u64]) -> Option<Vec<Option<u64>>> {
        self.0.map(|byte| vec![Some(u64::from_ne_bytes([byte; 8])); addresses.len()])
    }

    fn times(&self) -> Times {
        Times { stack: self.1, now: self.1 }
    }
}

#[test]
fn a_reused_address_never_gives_the_wrong_tenant() {
    let fresh = |value: u8| Fresh {
        value,
        extent: 8..16,
        witnesses: vec![(8, u32::from_ne_bytes([value; 4]))],
        bytes: 0,
    };
    let get = |cache: &mut Cache<u8>, moment, mut memory| match cache.get(12, moment, &mut memory) {
        Lookup::Found(value) => Ok(*value),
        Lookup::Doubtful => Err("doubtful"),
        Lookup::Absent => Err("absent"),
    };
    // Code is replaced at some time between 20 and 50, when that is noticed.
    let cache = &mut Cache::default();
    assert!(cache.insert(fresh(1), Moment::at(10), Moment::at(20)).is_some());
    assert_eq!(get(cache, Moment::at(15), Uniform(Some(1), 20)), Ok(1));
    assert_eq!(get(cache, Moment::at(30), Uniform(Some(2), 50)), Err("absent"));
    assert!(cache.insert(fresh(2), Moment::at(30), Moment::at(50)).is_none());
    assert_eq!(get(cache, Moment::at(40), Uniform(Some(2), 55)), Err("doubtful"));
    assert_eq!(get(cache, Moment::at(60), Uniform(Some(2), 70)), Ok(2));
    assert_eq!(get(cache, Moment::at(80), Uniform(None, 90)), Ok(2));

    // A method is first read after a class has been unloaded, and the process then exits.
    let counted = |ts, count| Moment { ts, unloaded: Some(count) };
    let cache = &mut Cache::default();
    assert!(cache.insert(fresh(1), counted(10, 3), counted(20, 4)).is_none());
    assert_eq!(get(cache, counted(12, 3), Uniform(Some(1), 21)), Err("doubtful"));
    assert_eq!(get(cache, counted(30, 4), Uniform(Some(1), 40)), Ok(1));
    assert_eq!(get(cache, counted(50, 4), Uniform(None, 60)), Ok(1));
    assert_eq!(get(cache, counted(55, 5), Uniform(None, 60)), Err("doubtful"));

    // Only a method that a stack really had is spared the check. Another may have been dead already.
    for (is_on_stack, expected) in [(true, Ok(1)), (false, Err("absent"))] {
        let cache = &mut Cache::default();
        cache.insert(fresh(1), counted(10, 3), counted(20, 3));
        if is_on_stack {
            cache.prove(8, counted(10, 3));
        }
        assert_eq!(get(cache, counted(30, 3), Uniform(Some(2), 40)), expected);
    }
}

/// `jar`, blocked in reading its input, with some of its frames compiled.
struct Jar {
    child: Child,
    version: Version,
    exports: Exports,
    pages: HashMap<u64, Option<Vec<u8>>>,
    /// Bytes that replace the real ones, by address.
    faults: Vec<(u64, u8)>,
    /// The first bytes of each read.
    read: BTreeSet<u64>,
}

impl Jar {
    fn start() -> Self {
        let mut jar = Command::new("jar");
        jar.args(["-J-Xcomp", "-J-XX:TieredStopAtLevel=1", "-J-XX:CompileCommand=quiet"]);
        jar.args(["-J-XX:CompileCommand=compileonly,java.util.zip.*::*", "--list"]);
        let child = jar.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("a JDK");
        let proc = format!("/proc/{}", child.id());
        let is_reading = |task: std::fs::DirEntry| {
            let call = std::fs::read_to_string(task.path().join("syscall")).unwrap_or_default();
            call.starts_with(&format!("{} 0x0 ", libc::SYS_read))
        };
        let deadline = Instant::now() + Duration::from_secs(300);
        while !std::fs::read_dir(format!("{proc}/task")).unwrap().flatten().any(is_reading) {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(10));
        }
        let maps = std::fs::read_to_string(format!("{proc}/maps")).unwrap();
        let line = maps.lines().find(|line| line.ends_with("/libjvm.so")).unwrap();
        let bias = u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
        let file = File::open(&line[line.find('/').unwrap()..]).unwrap();
        let binary = Binary::read(&file).unwrap();
        Self {
            child,
            version: Version::of(&binary).unwrap(),
            exports: Exports::of(&binary).unwrap().moved_by(bias),
            pages: HashMap::new(),
            faults: Vec::new(),
            read: BTreeSet::new(),
        }
    }

    /// Returns the main thread's registers and stack, as it left Java code.
    fn main_stack(&mut self) -> (UserState, Vec<u8>) {
        let structs = Structs::read(self.exports, self).unwrap();
        let threads = Threads::new(&structs).unwrap().list(self).unwrap();
        let memory: &mut dyn Memory = self;
        let main = if structs.field(&["JavaThread::_next"]).is_ok() {
            threads.last()
        } else {
            threads.first()
        };
        let main = *main.unwrap();
        let anchor = structs.field(&["JavaThread::_anchor"]).unwrap().at(main);
        let [sp, ip, fp]: [u64; 3] = memory.get(anchor).unwrap();
        let base = structs.field(&["JavaThread::_stack_base"]).unwrap().get(memory, main).unwrap();
        let mut state = UserState { ip, ..UserState::zeroed() };
        state.registers[usize::from(Register::SP.0)] = sp;
        state.registers[usize::from(Register::FP.0)] = fp;
        (state, memory.bytes(sp, (base - sp) as usize).unwrap())
    }
}

impl Drop for Jar {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Memory for Jar {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        let end = address.checked_add(to.len() as u64)?;
        let pid = Pid(self.child.id());
        for page in (address & !4095..end).step_by(4096) {
            let bytes = self.pages.entry(page).or_insert_with(|| {
                let mut bytes = vec![0; 4096];
                pid.read_memory(page, &mut bytes).ok().map(|()| bytes)
            });
            let part = &bytes.as_ref()?[address.saturating_sub(page) as usize..];
            let rest = &mut to[page.saturating_sub(address) as usize..];
            let size = part.len().min(rest.len());
            rest[..size].copy_from_slice(&part[..size]);
        }
        for (at, byte) in self.faults.iter().filter(|(at, _)| (address..end).contains(at)) {
            to[(at - address) as usize] = *byte;
        }
        if self.faults.is_empty() {
            self.read.extend((address..end).take(16));
        }
        Some(())
    }
}

/// A process that has only generated code.
struct Generated<'a>(&'a mut HotSpot, &'a mut dyn Memory);

impl Program for Generated<'_> {
    type Code = ();

    fn enter(&mut self, frame: &Frame) -> Option<(Rule, ())> {
        Some((self.0.rule(frame, Place::Generated, self.1).unwrap_or(Rule::Outermost), ()))
    }

    fn mapping(&self, _: Address) -> Option<Address> {
        None
    }

    fn is_return_address(&mut self, _: Address) -> Option<bool> {
        Some(true)
    }

    fn start_stack(&self) -> u64 {
        0
    }
}

fn java_frames(
    runtime: &mut HotSpot,
    (state, bytes): &(UserState, Vec<u8>),
    memory: &mut dyn Memory,
) -> (Vec<String>, Result<(), CutReason>) {
    let stack = UserStack { state, bytes, second: &[], runtime: &[] };
    let mut unwound = Unwound::default();
    unwind::walk(&stack, &mut Generated(runtime, memory), &mut unwound);
    let native = |&(walked, ())| NativeFrame { walked, place: Place::Generated, function: "" };
    let native = Vec::from_iter(unwound.frames.iter().map(native));
    let mut shown = Vec::new();
    let result = runtime.frames(&stack, &native, memory, &mut shown);
    let names = shown.into_iter().filter_map(|frame| match frame {
        Shown::Runtime(frame) if frame.kind == FrameKind::Java => Some(frame.function.to_string()),
        _ => None,
    });
    (names.collect(), result)
}

#[test]
fn faults_in_a_real_jvm_never_panic() {
    let mut jar = Jar::start();
    let stack = jar.main_stack();
    let new = |jar: &Jar| HotSpot::new(jar.version.clone(), jar.exports);
    let mut runtime = new(&jar);
    let in_table = std::mem::take(&mut jar.read);
    runtime.settings(&mut jar);
    let at_start = std::mem::take(&mut jar.read);
    let (names, result) = java_frames(&mut runtime, &stack, &mut jar);
    assert_eq!(
        (names.last().map(String::as_str), result),
        (Some("sun.tools.jar.Main.main"), Ok(()))
    );
    assert!(names.iter().any(|name| name.starts_with("java.util.zip.")), "{names:?}");
    // A fault in the table soon ends the run, so few are put there.
    let of_threads = at_start.difference(&in_table).chain(&jar.read).copied().collect();
    let targets = [Vec::from_iter(in_table), of_threads];

    let faults =
        prop::collection::vec((0..200usize, any::<prop::sample::Index>(), any::<u8>()), 1..200);
    let moves = (-200..200i64, 0..8u64);
    let jar = std::cell::RefCell::new(jar);
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(faults in faults, (ip, sp) in moves)| {
        let jar = &mut *jar.borrow_mut();
        let place = |(kind, index, byte): (usize, prop::sample::Index, u8)| {
            (*index.get(&targets[kind.min(1)]), byte)
        };
        jar.faults = faults.into_iter().map(place).collect();
        let mut runtime = new(jar);
        _ = java_frames(&mut runtime, &stack, jar);
        let mut moved = stack.clone();
        moved.0.ip = moved.0.ip.wrapping_add_signed(ip);
        moved.1.drain(..8 * sp as usize);
        _ = java_frames(&mut runtime, &moved, jar);
        runtime.thread_name(jar.child.id() + 1, jar);
    });
}

/// Memory whose every word is a hash of its address.
struct Noise(u64, Nanos);

impl Memory for Noise {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        for (offset, byte) in (0..).zip(to) {
            *byte = ((address.wrapping_add(offset) ^ self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
                >> 56) as u8;
        }
        Some(())
    }

    fn times(&self) -> Times {
        Times { stack: self.1, now: self.1 }
    }
}

#[test]
fn garbage_gives_no_name_and_one_notice() {
    let version = Version { major: 17, number: "17".into(), is_zero: false };
    let stack = (UserState { ip: 1 << 20, ..UserState::zeroed() }, vec![7; 512]);
    for seed in 0..3 {
        let mut runtime =
            HotSpot::new(version.clone(), Exports(std::array::from_fn(|it| 8 * it as u64)));
        let mut notices = Vec::new();
        for second in 0..8 {
            let found = java_frames(&mut runtime, &stack, &mut Noise(seed, second * 1_000_000_000));
            assert_eq!(found, (Vec::new(), Err(CutReason::Runtime)));
            notices.extend(runtime.take_failure());
        }
        assert_eq!(
            notices,
            ["HotSpot 17 has no Java frames: its table of structures is not as expected"]
        );
    }
}
