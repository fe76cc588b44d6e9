//! Recognises Rust's async functions and C++'s coroutines. The function of that name only creates a
//! future or a coroutine frame, and another function runs one step of it at a time. So neither
//! takes as long as what the programmer sees as the call.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use memchr::memmem;

use crate::binary::demangle::demangle;
use crate::binary::dynamic;
use crate::probes::decode::instruction::{Flow, Instruction};
use crate::probes::image::Image;
use tracer_format::text::functions::strip_clone_suffix;

pub(crate) const REMEDY: &str = "put static probes at its start and its end and use --span with :id, \
                           or probe a function that it calls";

pub(crate) const MAYBE_ASYNC: &str = "it only puts a value together, so it may be an async fn, of which \
                               only the making of the future is timed";

pub(crate) enum AsyncVerdict {
    /// The function is async for certain. The text gives the reason and the remedy.
    Refused(String),
    /// The function may be async, but a plain function can have the same code.
    MaybeAsync,
}

/// GCC and Clang append these to the names of a coroutine's steps.
const STEPS: [&[u8]; 4] = [b".actor", b".destroy", b".resume", b".cleanup"];
/// The body of an async function calls this if it is polled after it has finished. Before Rust 1.79
/// it passed [`RESUMED_TEXT`] to a panic instead.
const RESUMED: &[u8] = b"panic_const_async_fn_resumed";
const RESUMED_TEXT: &[u8; 18] = b"`async fn` resumed";

/// A function that only moves its arguments into a future, and perhaps boxes that, calls nothing
/// but these helpers.
const IMPORTED_HELPERS: [&str; 4] = ["memcpy", "memmove", "memset", "_Unwind_Resume"];
const OWN_HELPERS: [&str; 7] = [
    "alloc::alloc::",
    "alloc::boxed::",
    "core::pin::",
    "core::panicking::",
    "core::ptr::drop_in_place",
    "__rustc::__rust_",
    "__rust_",
];

#[derive(Default)]
pub(crate) struct Coroutines {
    /// The mangled names of the C++ functions that start a coroutine, which compilers call ramps.
    ramps: HashSet<Vec<u8>>,
    /// Rust's closures and async bodies, which are named alike, keyed by the function that contains
    /// them.
    closures: HashMap<String, Vec<Range<u64>>>,
    /// The addresses of the functions named [`RESUMED`].
    resumed: Vec<u64>,
    /// The GOT slots of [`IMPORTED_HELPERS`].
    helper_slots: Vec<u64>,
}

fn is_rust(raw: &[u8]) -> bool {
    let hash = strip_clone_suffix(raw).strip_suffix(b"E").and_then(|rest| rest.last_chunk::<19>());
    raw.starts_with(b"_R")
        || raw.starts_with(b"_ZN") && hash.is_some_and(|it| it.starts_with(b"17h"))
}

/// Returns `f` for `f::{{closure}}` and for `f::{closure#0}`.
fn closure_owner(name: &str) -> Option<&str> {
    let (owner, last) = name.rsplit_once("::{")?;
    (last.ends_with('}') && !last.contains("::")).then_some(owner)
}

fn without_step(raw: &[u8]) -> Option<&[u8]> {
    STEPS
        .iter()
        .find_map(|step| strip_clone_suffix(raw).strip_suffix(*step))
        .filter(|_| raw.starts_with(b"_Z"))
}

impl Coroutines {
    pub(crate) fn find(image: &Image) -> Self {
        let mut found = Self::default();
        for (symbol, raw) in image.symbols.iter().filter(|(symbol, _)| symbol.defined) {
            if let Some(stem) = without_step(raw) {
                // From GCC 11 on, only the type of the step's parameter has the whole name.
                let named = memmem::rfind(stem, b".Frame").map_or(stem, |end| &stem[..end]);
                found.ramps.extend(memmem::find_iter(named, b"_Z").map(|at| named[at..].to_vec()));
            } else if is_rust(raw) && memmem::find(raw, RESUMED).is_some() {
                found.resumed.push(symbol.address);
            } else if is_rust(raw)
                && (raw.starts_with(b"_RNC")
                    || memmem::find(raw, b"closure$u7d$$u7d$17h").is_some())
                && let Some(owner) = closure_owner(&demangle(raw))
            {
                found.closures.entry(owner.into()).or_default().push(symbol.extent());
            }
        }
        if found.has_async() || !found.closures.is_empty() {
            found.helper_slots = dynamic::slots(image.file, &image.elf, &IMPORTED_HELPERS);
        }
        found
    }

    /// Returns whether the binary is known to have async functions.
    pub(crate) fn has_async(&self) -> bool {
        !self.resumed.is_empty()
    }

    /// Returns why the time from the function's entry to its exit is not that of a whole call, or
    /// `None` for a plain function.
    pub(crate) fn check(
        &self,
        image: &Image,
        raw: &[u8],
        extent: &Range<u64>,
    ) -> Option<AsyncVerdict> {
        let (what, part) = if without_step(raw).is_some() {
            ("it is one step of a coroutine, which ends at each co_await", "the single steps")
        } else if self.ramps.contains(strip_clone_suffix(raw)) {
            ("it is a coroutine, which returns at its first co_await", "that much")
        } else if !is_rust(raw) {
            return None;
        } else if closure_owner(&demangle(raw)).is_some() {
            let what = "it is the body of an async fn or block, which returns at each .await";
            self.is_async_body(image, extent).then_some((what, "the single polls"))?
        } else {
            let bodies = self.closures.get(&demangle(raw));
            let code = self.constructor_code(image, extent, bodies.is_some())?;
            let Some(bodies) = bodies else {
                return only_fills_in(&code).then_some(AsyncVerdict::MaybeAsync);
            };
            let is_async = bodies.iter().any(|body| self.is_async_body(image, body));
            is_async
                .then_some(("it is an async fn, whose call only makes a future", "that much"))?
        };
        let offset = image.code_offset(extent).ok()?.0;
        Some(AsyncVerdict::Refused(format!("{what}; {REMEDY}. BINARY:{offset:#x} times {part}")))
    }

    fn is_async_body(&self, image: &Image, extent: &Range<u64>) -> bool {
        image.decode(extent).iter().flatten().any(|each| {
            callee(image, each).is_some_and(|callee| self.resumed.contains(&callee))
                || each.reference.and_then(|at| image.data(at)).as_ref() == Some(RESUMED_TEXT)
        })
    }

    /// Returns the function's code, if it calls nothing but the helpers that creating a future
    /// needs.
    fn constructor_code(
        &self,
        image: &Image,
        extent: &Range<u64>,
        has_bodies: bool,
    ) -> Option<Vec<Instruction>> {
        let code = (has_bodies || self.has_async()).then(|| image.decode(extent).ok())??;
        let leaves = |each: &&Instruction| match each.flow {
            Flow::Call(_) | Flow::Pointer => true,
            _ => each.flow.target().is_some_and(|target| !extent.contains(&target)),
        };
        // A helper that is called twice is called through a register.
        let own = if has_bodies { &OWN_HELPERS[..] } else { &[] };
        let loads_helper =
            code.iter().any(|it| it.flow == Flow::Next && self.is_helper(image, it, own));
        let is_harmless = |call: &Instruction| {
            self.is_helper(image, call, own)
                || loads_helper && call.flow == Flow::Call(None) && call.reference.is_none()
        };
        code.iter().filter(leaves).all(is_harmless).then_some(code)
    }

    fn is_helper(&self, image: &Image, each: &Instruction, own: &[&str]) -> bool {
        let uses_slot =
            |it: &Instruction| it.reference.is_some_and(|at| self.helper_slots.contains(&at));
        if uses_slot(each) {
            return true;
        }
        let Some(callee) = callee(image, each) else { return false };
        if image.is_stub(callee) {
            let stub = (1..=16)
                .rev()
                .find_map(|len| image.decode(&(callee..callee.saturating_add(len))).ok());
            return stub.iter().flatten().find(|it| it.reference.is_some()).is_some_and(uses_slot);
        }
        image.symbols_at(callee).any(|(_, raw)| {
            let name = demangle(raw);
            let is_own = own.iter().any(|it| name.trim_start_matches('<').starts_with(it));
            is_own || IMPORTED_HELPERS.contains(&&*name)
        })
    }
}

/// Returns whether the code only fills in a value. An async fn whose body was inlined into the code
/// that polls it looks like that: it stores a zero byte, since a future begins in state 0.
fn only_fills_in(code: &[Instruction]) -> bool {
    let is_straight = code.iter().all(|each| each.flow.target().is_none());
    let is_constructing = code.iter().any(|each| each.clears_byte)
        || code.iter().all(|each| {
            each.only_moves || !matches!(each.flow, Flow::Next | Flow::Call(_) | Flow::Pointer)
        });
    is_straight && is_constructing
}

/// Returns the function that an instruction calls or jumps to, directly or through a GOT slot, or
/// whose slot it loads.
fn callee(image: &Image, each: &Instruction) -> Option<u64> {
    match each.flow {
        Flow::Call(Some(target)) => Some(target),
        _ => each.flow.target().or_else(|| image.pointer(each.reference?)),
    }
}
