//! Finds code that its own program reads, and in which a breakpoint would therefore be fatal.
//!
//! A copy of a breakpoint raises SIGTRAP wherever it runs, and a checksum of the code no longer
//! matches. A copy that replaces the original at the same address is fixed by the recorder, and is
//! not looked for here.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;
use object::elf::PT_LOAD;

use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::binary::dynamic;
use crate::binary::elf::read_at;
use crate::probes::decode::instruction::{Flow, Instruction};
use crate::probes::image::Image;

/// The first and the last symbol of modules that compute their own checksum, for FIPS 140.
const CHECKSUMMED: [[&str; 2]; 2] = [
    ["BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"],
    ["go:textfipsstart", "go:textfipsend"],
];
/// These functions can make memory executable. Each takes the protection as its third argument.
const PROTECTING: [&str; 4] = ["mmap", "mmap64", "mprotect", "pkey_mprotect"];
/// These are `PROT_READ | PROT_EXEC`, without and with `PROT_WRITE`.
const EXECUTABLE: [u8; 2] = [5, 7];
/// At most this many bytes lie between the instruction that sets the protection and the call.
const MAX_SETUP: u64 = 64;
const MAX_FUNCTIONS: usize = 4096;
const CHUNK: u64 = 4 << 20;

pub(crate) struct SelfReads {
    checksummed: Vec<Range<u64>>,
    /// Each pair is an address of code, and a function that takes that address and also makes
    /// memory executable.
    copied: Vec<(u64, u64)>,
}

impl SelfReads {
    pub(crate) fn find(image: &Image) -> Self {
        let labels = image.labels();
        let address = |name: &str| {
            let found = labels.iter().chain(&image.symbols).find(|(_, raw)| raw == name.as_bytes());
            found.map(|(symbol, _)| symbol.address)
        };
        let bounds = |[first, last]: [&str; 2]| Some(address(first)?..address(last)?);
        let executable_mappers = executable_mappers(image);
        let users = callers(image, &executable_mappers)
            .into_iter()
            .chain(executable_mappers)
            .take(MAX_FUNCTIONS);
        let taken = |user: u64| taken(image, user).into_iter().map(move |address| (address, user));
        Self {
            checksummed: CHECKSUMMED.into_iter().filter_map(bounds).collect(),
            copied: users.flat_map(taken).collect(),
        }
    }

    /// Returns why the function must not have a breakpoint, or `None` if it may.
    pub(crate) fn refusal(&self, image: &Image, function: &Range<u64>) -> Option<String> {
        if self.checksummed.iter().any(|module| module.contains(&function.start)) {
            let why = "it is in a FIPS module, which checks its own code and would abort at a \
                       breakpoint; probe its caller";
            return Some(why.into());
        }
        let reads_it =
            |(address, user): &&(u64, u64)| function.contains(address) && *user != function.start;
        let &(_, user) = self.copied.iter().find(reads_it)?;
        let name = image.symbols_at(user).next().map(|(_, raw)| demangle(raw));
        Some(format!(
            "{} takes its address and makes executable memory, so it may run a copy of it, which a \
             breakpoint would kill; probe its caller",
            name.unwrap_or_else(|| format!("the function at {user:#x}"))
        ))
    }
}

/// Calls `visit` with the address and the bytes of each chunk of the code. Chunks overlap by one
/// instruction.
fn scan(image: &Image, mut visit: impl FnMut(u64, &[u8])) {
    for segment in image.elf.segments.iter().filter(|segment| segment.executable) {
        for start in (0..segment.size).step_by(CHUNK as usize) {
            let offset = segment.offset.saturating_add(start);
            let size = segment.size - start;
            let Some(bytes) = read_at(image.file, offset, size.min(CHUNK + 4)) else { break };
            let Some(address) = image.elf.code_address(FileOffset(offset)) else { break };
            visit(address, &bytes);
        }
    }
}

/// Decodes as many instructions as end within [`MAX_SETUP`] bytes, and within the code.
fn instructions_from(image: &Image, address: u64) -> Vec<Instruction> {
    let decode = |len| image.decode(&(address..address.saturating_add(len))).ok();
    (1..=MAX_SETUP).rev().find_map(decode).unwrap_or_default()
}

/// Returns the entries of the functions that ask for executable memory with a constant protection.
fn executable_mappers(image: &Image) -> BTreeSet<u64> {
    let slots = dynamic::slots(image.file, &image.elf, &PROTECTING);
    let is_protecting = |raw: &[u8]| PROTECTING.iter().any(|name| name.as_bytes() == raw);
    let own = image.symbols.iter().filter(|(symbol, raw)| symbol.defined && is_protecting(raw));
    let own = Vec::from_iter(own.map(|(symbol, _)| symbol.address));
    let mut found = BTreeSet::new();
    if slots.is_empty() && own.is_empty() {
        return found;
    }
    let uses_slot = |each: &Instruction| each.reference.is_some_and(|slot| slots.contains(&slot));
    let protects = |call: &Instruction| match call.flow {
        Flow::Call(Some(target)) | Flow::Jump(target) if image.is_stub(target) => {
            let stub = instructions_from(image, target);
            stub.iter().find(|each| each.reference.is_some()).is_some_and(uses_slot)
        }
        Flow::Call(Some(target)) | Flow::Jump(target) => own.contains(&target),
        _ => uses_slot(call),
    };
    // This encodes `mov $N, %edx`, or `mov w2, #N` on arm64.
    let setting = |protection: u8| match image.is_x86() {
        true => vec![0xba, protection, 0, 0, 0],
        false => (0x5280_0002 | u32::from(protection) << 5).to_le_bytes().to_vec(),
    };
    scan(image, |start, bytes| {
        for needle in EXECUTABLE.map(setting) {
            for address in memmem::find_iter(bytes, &needle).map(|at| start + at as u64) {
                let leaves = |it: &&Instruction| !matches!(it.flow, Flow::Next | Flow::Nop);
                if instructions_from(image, address).iter().find(leaves).is_some_and(protects) {
                    found.extend(image.extent_around(address).map(|function| function.start));
                }
            }
        }
    });
    found
}

/// Returns the entries of the functions that seem to call one of `callees` directly.
fn callers(image: &Image, callees: &BTreeSet<u64>) -> BTreeSet<u64> {
    let mut found = BTreeSet::new();
    if callees.is_empty() {
        return found;
    }
    scan(image, |start, bytes| {
        let word = |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let mut note = |at: usize, distance: Option<i64>| {
            let address = start + at as u64;
            if distance.is_some_and(|it| callees.contains(&address.wrapping_add_signed(it))) {
                found.extend(image.extent_around(address).map(|function| function.start));
            }
        };
        if image.is_x86() {
            let calls = memchr::memchr_iter(0xe8, bytes);
            calls.for_each(|at| note(at, word(at + 1).map(|distance| i64::from(distance) + 5)));
        } else {
            let link = |word: i32| (word as u32 >> 26 == 0x25).then(|| i64::from(word << 6 >> 4));
            (0..bytes.len()).step_by(4).for_each(|at| note(at, word(at).and_then(link)));
        }
    });
    found
}

/// Returns the addresses that the function at `start` takes.
fn taken(image: &Image, start: u64) -> Vec<u64> {
    let code = image.extent_from(start).and_then(|extent| image.decode(&extent).ok());
    let mut loaded = image.elf.segments.iter().filter(|segment| segment.kind == PT_LOAD);
    let is_fixed = image.is_x86() && loaded.all(|segment| segment.address != 0);
    let constant = |each: &Instruction| match image.data::<5>(each.address)? {
        // This is `mov $N, %eREG`, which takes an address in a program that is linked at a fixed
        // one.
        [0xb8..=0xbf, constant @ ..] if is_fixed => Some(u32::from_le_bytes(constant).into()),
        _ => None,
    };
    // A library takes the address of a function that it exports from a GOT slot.
    let follow = |at| if image.extent_around(at).is_some() { Some(at) } else { image.pointer(at) };
    let plain = code.iter().flatten().filter(|each| each.flow == Flow::Next);
    plain.filter_map(|each| each.reference.map_or_else(|| constant(each), follow)).collect()
}
