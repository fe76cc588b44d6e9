//! A Rust program's functions: what they are called, and which others they call.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};
use memchr::memmem;
use tracer_format::text::functions::{inherent_method_name, without_arguments};

use crate::binary::demangle::demangle;
use crate::probes::decode::instruction::{Flow, Instruction};
use crate::probes::image::Image;

/// A search of the calls gives up after so many functions.
const MAX_REACHED: usize = 256;

pub(super) struct Code<'a> {
    pub image: &'a Image<'a>,
    /// The paths of the functions that may have to do with tokio or with waking, by address. One
    /// has several if the compiler has merged identical functions.
    pub paths: BTreeMap<u64, Vec<String>>,
    references: RefCell<HashMap<u64, Rc<References>>>,
}

/// What a function's instructions refer to.
#[derive(Default)]
pub(super) struct References {
    /// The functions that it calls, jumps to or takes the address of, in order.
    pub callees: Vec<u64>,
    pub data: Vec<u64>,
}

impl<'a> Code<'a> {
    pub(super) fn new(image: &'a Image<'a>) -> Self {
        let words = ["tokio", "wake", "call_once"].map(memmem::Finder::new);
        let symbols = image.symbols.iter().filter(|(symbol, raw)| {
            symbol.defined && words.iter().any(|word| word.find(raw).is_some())
        });
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for (symbol, raw) in symbols {
            paths.entry(symbol.address).or_default().push(path(&demangle(raw)));
        }
        Self { image, paths, references: RefCell::default() }
    }

    /// Returns a function's whole name, which is empty if it has none.
    pub(super) fn name(&self, function: u64) -> String {
        let mut symbols = self.image.symbols_at(function);
        symbols.next().map(|(_, raw)| demangle(raw)).unwrap_or_default()
    }

    /// Returns the functions with this path. A generic function has many.
    pub(super) fn named(&self, wanted: &str) -> Vec<u64> {
        let named = self.paths.iter().filter(|(_, paths)| paths.iter().any(|path| path == wanted));
        named.map(|(&start, _)| start).collect()
    }

    pub(super) fn decode(&self, function: u64) -> Result<(Range<u64>, Vec<Instruction>)> {
        let extent = self.image.extent_from(function);
        let extent = extent.with_context(|| format!("no function starts at {function:#x}"))?;
        Ok((extent.clone(), self.image.decode(&extent)?))
    }

    /// Returns the first instruction of a function that can be probed while the stack and the
    /// arguments are as the caller left them.
    pub(super) fn entry_site(&self, function: u64) -> Result<u64> {
        let (_, instructions) = self.decode(function)?;
        let can_pass = |it: &&Instruction| {
            it.flow == Flow::Landing || !it.probeable && it.keeps_call && it.flow.falls_through()
        };
        let site = instructions.iter().find(|it| !can_pass(it)).filter(|it| it.probeable);
        Ok(site.with_context(|| format!("the kernel cannot probe {function:#x}"))?.address)
    }

    /// Returns the function that an instruction leads to. rustc calls other crates through the GOT.
    pub(super) fn callee(&self, instruction: &Instruction) -> Option<u64> {
        let target = match instruction.flow {
            Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) => target,
            _ => self.image.pointer(instruction.reference?)?,
        };
        self.is_function(target).then_some(target)
    }

    pub(super) fn is_function(&self, address: u64) -> bool {
        self.image.eh_frame.fde(address).is_some_and(|fde| fde.extent.start == address)
            || self.paths.contains_key(&address)
    }

    pub(super) fn references(&self, function: u64) -> Rc<References> {
        let read = || {
            let instructions = self.decode(function).map(|(_, all)| all).unwrap_or_default();
            Rc::new(References {
                callees: instructions.iter().filter_map(|it| self.callee(it)).collect(),
                data: instructions.iter().filter_map(|it| it.reference).collect(),
            })
        };
        self.references.borrow_mut().entry(function).or_insert_with(read).clone()
    }

    /// Returns `start` and the functions that it leads to within `depth` calls, the nearest first.
    /// The search only goes on through those that `passes` accepts.
    pub(super) fn reach(&self, start: u64, depth: usize, passes: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut reached, mut seen) = (vec![(start, 0)], HashSet::from([start]));
        for index in 0..MAX_REACHED {
            let Some(&(function, distance)) = reached.get(index) else { break };
            if distance < depth && (index == 0 || passes(function)) {
                let references = self.references(function);
                let new = references.callees.iter().filter(|&&callee| seen.insert(callee));
                reached.extend(new.map(|&callee| (callee, distance + 1)));
            }
        }
        reached.into_iter().take(MAX_REACHED).map(|(function, _)| function).collect()
    }

    /// Returns whether a function uses one of these constants, itself or within `depth` calls.
    pub(super) fn uses(&self, function: u64, depth: usize, constants: &[u64]) -> bool {
        let has = |&it: &u64| self.references(it).data.iter().any(|at| constants.contains(at));
        (0..=depth).any(|depth| self.reach(function, depth, |_| true).iter().any(has))
    }

    /// Returns whether one of a function's paths begins with `start`.
    pub(super) fn is_in(&self, function: u64, start: &str) -> bool {
        self.paths.get(&function).into_iter().flatten().any(|path| path.starts_with(start))
    }

    pub(super) fn has_any_in(&self, start: &str) -> bool {
        self.paths.values().flatten().any(|path| path.starts_with(start))
    }
}

/// Returns a name without its generic arguments, spelled alike for both of rustc's manglings. A
/// trait's method begins with its type, and so does a type's destructor.
fn path(name: &str) -> String {
    let dropped = name.strip_prefix("core::ptr::drop_in_place").map(|it| it.trim_matches(':'));
    if let Some(dropped) = dropped {
        return without_arguments(dropped.trim_start_matches('<')) + "::drop_in_place";
    }
    let name = without_arguments(name);
    inherent_method_name(&name).unwrap_or(name).trim_start_matches('<').into()
}

#[cfg(test)]
mod tests {
    use super::path;

    #[test]
    fn both_manglings_give_one_path() {
        for name in
            ["a::List<S>::bind", "<a::List<b::Arc<c::Handle>>>::bind", "a::List::bind::<u8>"]
        {
            assert_eq!(path(name), "a::List::bind");
        }
        for name in
            ["core::ptr::drop_in_place<a::Guard<u8>>", "core::ptr::drop_in_place::<a::Guard>"]
        {
            assert!(path(name).starts_with("a::Guard"), "{name}");
        }
        assert!(path("<a::Guard<T> as core::ops::Drop>::drop").starts_with("a::Guard"));
    }
}
