//! Describes the calls that can lead to a wake, so that the eBPF program can walk up the stack to
//! the primitive or the driver behind it.
//!
//! A function's path says what it is, and so does the path of the function that a call goes to,
//! which may have left the stack by a tail call. Code that was inlined into the program says nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_common::async_tasks::{DETAILS, park_reason, ready_source};
use tracer_common::tokio::CallSite;

use super::causes::{CALL_ONCE, Cause};
use super::code::Code;
use super::{polls, scan};
use crate::probes::decode::instruction::Flow;
use crate::unwind::{Register, Rule, Saved, cfi};

/// The eBPF program walks no more frames than this.
const MAX_FRAMES: usize = 12;
/// The table is shared with other files. Beyond this, the cause that has the most sites loses some,
/// and its wakes there have no reason.
const MAX_CALL_SITES: usize = 1 << 15;
const RELEASES: [&str; 2] = [
    "tokio::sync::batch_semaphore::Semaphore::release",
    "tokio::sync::batch_semaphore::Semaphore::add_permits_locked",
];
const POP: &str = "tokio::sync::mpsc::list::Rx::pop";

/// A function that may be on the stack of a wake.
struct Waker {
    cause: Cause,
    /// Each call's return address, and its target if that is known.
    calls: Vec<(u64, Option<u64>)>,
    /// The targets of its tail calls, likewise.
    jumps: Vec<Option<u64>>,
}

/// Returns the sites by their return addresses.
pub(super) fn call_sites(code: &Code) -> BTreeMap<u64, CallSite> {
    let wakers = wakers(code);
    let leads_on = |target: &Option<u64>| target.is_none_or(|it| wakers.contains_key(&it));
    let mut causes = BTreeMap::new();
    for waker in wakers.values() {
        let calls = waker.calls.iter().filter(|(_, target)| leads_on(target));
        causes.extend(calls.map(|&(at, _)| (at, waker.cause)));
    }

    let is_unseen = |it: &Waker| it.cause != Cause::Passes && it.jumps.iter().any(leads_on);
    let targets = wakers.iter().filter(|(_, it)| is_unseen(it) || it.cause == Cause::Semaphore);
    let locks = Locks::new(code);
    for (at, target) in callers(code, &targets.map(|(&start, _)| start).collect()) {
        let own = causes.get(&at).copied().filter(|&cause| cause != Cause::Passes);
        let cause = match wakers.get(&target).map(|it| it.cause) {
            Some(Cause::Semaphore) if own.is_none() && locks.is_unlock(at, target) => Cause::Lock,
            Some(Cause::Semaphore) | None => own.unwrap_or(Cause::Semaphore),
            Some(cause) => cause,
        };
        causes.insert(at, cause);
    }
    let mut counts = HashMap::<Cause, usize>::new();
    causes.values().for_each(|&cause| *counts.entry(cause).or_default() += 1);
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, cause)| (*cause != Cause::Passes, counts.get(cause).copied()));
    let kept = causes.into_iter().take(MAX_CALL_SITES);
    kept.map(|(at, cause)| (at, call_site(code, at, cause))).collect()
}

/// Returns the functions that call through a pointer, as a wake does, and those that lead to them.
fn wakers(code: &Code) -> HashMap<u64, Waker> {
    // LTO can merge `release` into a function that only calls it, and keep that one's name alone.
    let is_merged = code.named(RELEASES[0]).is_empty();
    let may_be_release =
        |start| is_merged && code.is_in(start, "tokio::sync::mpsc::bounded::Semaphore");
    let read = |(&start, paths): (&u64, &Vec<String>)| {
        let cause = Cause::of(paths)?;
        let cause = if may_be_release(start) { Cause::Semaphore } else { cause };
        let mut waker = Waker { cause, calls: Vec::new(), jumps: Vec::new() };
        let (extent, instructions) = code.decode(start).ok()?;
        for each in &instructions {
            // A call through the GOT to another file has a target, though not a known one.
            let target = || code.callee(each).or(each.reference);
            match each.flow {
                Flow::Call(direct) => waker.calls.push((each.end, direct.or_else(target))),
                Flow::Pointer => waker.jumps.push(target()),
                Flow::Jump(to) | Flow::Branch(to) if !extent.contains(&to) => {
                    waker.jumps.push(Some(to));
                }
                _ => {}
            }
        }
        // There is one of these for each closure, and only those that call a waker by name matter.
        if code.is_in(start, CALL_ONCE) {
            waker.calls.retain(|(_, target)| target.is_some());
            waker.jumps.retain(Option::is_some);
        }
        Some((start, waker))
    };
    let mut rest = HashMap::<u64, Waker>::from_iter(code.paths.iter().filter_map(read));
    let mut found = HashMap::new();
    for _ in 0..MAX_FRAMES {
        let leads_on = |_: &u64, waker: &mut Waker| {
            let mut targets = waker.calls.iter().map(|(_, target)| target).chain(&waker.jumps);
            targets.any(|target| target.is_none_or(|it| found.contains_key(&it)))
        };
        let next = Vec::from_iter(rest.extract_if(leads_on));
        found.extend(next);
    }
    found
}

/// Returns the return address and the target of each call to one of `targets`. It matches bytes,
/// since decoding a whole program takes seconds. A false match is no return address, and so is
/// never looked up.
fn callers(code: &Code, targets: &BTreeSet<u64>) -> Vec<(u64, u64)> {
    let image = code.image;
    let slots = image.relocations().iter().filter(|it| targets.contains(&it.value));
    let slots = HashMap::<u64, u64>::from_iter(slots.map(|it| (it.address, it.value)));
    let mut found = Vec::new();
    scan(image.file, &image.elf, b".text", 5, |start, bytes| {
        let at = |index: usize| start.wrapping_add(index as u64);
        if image.is_x86() {
            for index in memchr::memchr2_iter(0xe8, 0x15, bytes) {
                let Some(&[opcode, ref distance @ ..]) = bytes[index..].first_chunk::<5>() else {
                    continue;
                };
                let to = at(index + 5).wrapping_add_signed(i32::from_le_bytes(*distance).into());
                let target = if opcode == 0xe8 { targets.get(&to) } else { slots.get(&to) };
                found.extend(target.map(|&target| (at(index + 5), target)));
            }
        } else {
            for (index, &word) in bytes.as_chunks::<4>().0.iter().enumerate() {
                let word = i32::from_le_bytes(word);
                let to = at(4 * index).wrapping_add_signed((word << 6 >> 4).into());
                let is_call = word as u32 >> 26 == 0b10_0101 && targets.contains(&to);
                found.extend(is_call.then_some((at(4 * index + 4), to)));
            }
        }
    });
    found
}

/// Tells the release of a lock from a receive that makes room in a channel. Both add permits to a
/// semaphore, and LTO inlines both into the program.
struct Locks<'a> {
    code: &'a Code<'a>,
    /// A receive that is inlined still calls one of these first.
    pops: Vec<u64>,
    may_inline_receives: bool,
}

impl<'a> Locks<'a> {
    fn new(code: &'a Code<'a>) -> Self {
        let has_channels = code.has_any_in("tokio::sync::mpsc::");
        let may_inline_receives = has_channels && !polls::has_transitions(code);
        Self { code, pops: code.named(POP), may_inline_receives }
    }

    fn is_unlock(&self, call: u64, target: u64) -> bool {
        let cannot_receive = |caller: std::ops::Range<u64>| {
            let references = self.code.references(caller.start);
            !self.pops.is_empty() && !references.callees.iter().any(|it| self.pops.contains(it))
        };
        RELEASES.iter().any(|path| self.code.is_in(target, path))
            && (!self.may_inline_receives
                || self.code.image.extent_around(call).is_some_and(cannot_receive))
    }
}

fn call_site(code: &Code, return_address: u64, cause: Cause) -> CallSite {
    let (reason, source, detail) = match cause {
        Cause::Passes => (park_reason::UNKNOWN, ready_source::UNKNOWN, ""),
        Cause::Deferred => return CallSite { flags: CallSite::DEFERRED, ..CallSite::default() },
        Cause::Poller => (park_reason::NET, ready_source::POLLER, ""),
        Cause::Timer => (park_reason::SLEEP, ready_source::TIMER, ""),
        Cause::Semaphore => (park_reason::OTHER, ready_source::CALLER, "semaphore"),
        Cause::Lock => (park_reason::MUTEX, ready_source::CALLER, "semaphore"),
        Cause::Channel(detail) => (park_reason::CHANNEL, ready_source::CALLER, detail),
        Cause::Other(detail) => (park_reason::OTHER, ready_source::CALLER, detail),
    };
    let detail = DETAILS.iter().position(|&it| it == detail).unwrap_or(0) as u8;
    let goes_on = matches!(cause, Cause::Passes | Cause::Semaphore);
    let step = goes_on.then(|| step(code, return_address)).flatten();
    CallSite { reason, source, detail, ..step.unwrap_or_default() }
}

/// Returns how to get from a return address to the next, if that is simple enough.
fn step(code: &Code, return_address: u64) -> Option<CallSite> {
    let rule = cfi::rule(&code.image.eh_frame, return_address.checked_sub(1)?, false)?;
    let Rule::Layout(layout) = rule else { return None };
    let words_below = |saved| match saved {
        Saved::InFrame(offset) => u8::try_from(offset / -8).ok().filter(|&words| words < u8::MAX),
        saved => (saved == Saved::In(Register::FP)).then_some(0),
    };
    let flags = match layout.frame.0 {
        _ if layout.indirect.is_some() => return None,
        Register::SP => 0,
        Register::FP => CallSite::FROM_FP,
        _ => return None,
    };
    Some(CallSite {
        flags,
        frame: (layout.frame.1 / 8).try_into().ok()?,
        return_at: words_below(layout.return_address).filter(|&words| words != 0)?,
        fp_at: words_below(layout.fp)?,
        ..CallSite::default()
    })
}
