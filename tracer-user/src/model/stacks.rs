//! Gives each distinct frame and stack one row.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::Host;
use super::space::Space;
use crate::schema::{Frame, FrameId, FrameKind, Name, Rows, Stack, StackId};
use crate::symbols::{Address, FileOffset, ModuleId};

/// Past this many of either, all are forgotten and get new rows as they recur. Nothing is lost.
const REMEMBERED: usize = 200_000;

/// Where threads begin. A chain of frame pointers that ends anywhere else has broken off.
const OUTERMOST: [&str; 9] = [
    "_start",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "thread_start",
    "runtime.goexit",
    "ret_from_fork",
    "ret_from_fork_asm",
];

/// A frame's row, and how it is written in `stacks.functions`.
type Known = (FrameId, Name);

#[derive(Default)]
pub struct Stacks {
    user: FxHashMap<(ModuleId, FileOffset), Known>,
    kernel: FxHashMap<Address, Known>,
    /// Kernel frames have no offset, so one row serves a whole function.
    kernel_functions: FxHashMap<(Option<Name>, Name), Known>,
    /// By a keyed hash of the frames: at this many stacks, two in a billion tables hold a collision.
    stacks: FxHashMap<u64, StackId>,
    hasher: RandomState,
    last_frame: i64,
    last_stack: i64,
    frame_ids: Vec<FrameId>,
    functions: Vec<Name>,
}

impl Stacks {
    /// Both chains are leaf first. The user's ends at the first address that is in no mapping.
    pub fn intern(
        &mut self,
        [kernel, user]: [&[u64]; 2],
        space: Option<&Space>,
        host: &mut dyn Host,
        rows: &mut Rows,
    ) -> Option<StackId> {
        if self.stacks.len().max(self.user.len() + self.kernel.len()) >= REMEMBERED {
            *self = Self {
                last_frame: self.last_frame,
                last_stack: self.last_stack,
                ..Self::default()
            };
        }
        self.frame_ids.clear();
        self.functions.clear();
        for address in call_sites(kernel) {
            let (id, function) = self.kernel_frame(address, host, rows);
            self.frame_ids.push(id);
            self.functions.push(function);
        }
        for (mapping, offset) in call_sites(user).map_while(|address| space?.find(address)) {
            let (id, function) = self.user.entry((mapping.module, offset)).or_insert_with(|| {
                let (function, path) = (host.function(mapping.module, offset), &mapping.info.path);
                let file_name = path.rsplit('/').next().unwrap_or(path);
                let shown = function
                    .clone()
                    .unwrap_or_else(|| format!("{file_name}+{:#x}", offset.0).into());
                let row = Frame {
                    build_id: mapping.info.build_id.clone(),
                    file_offset: i64::try_from(offset.0).ok().filter(|&offset| offset <= 1 << 53),
                    ..frame(&mut self.last_frame, function, path.clone(), FrameKind::User)
                };
                rows.frames.push(row);
                (FrameId(self.last_frame), shown)
            });
            self.frame_ids.push(*id);
            self.functions.push(function.clone());
        }

        let outermost = self.functions.last()?;
        // A process's kernel stack can begin at `ret_from_fork` too, on its way to user code.
        let complete = OUTERMOST.contains(&&**outermost)
            && (user.is_empty() || self.functions.len() > kernel.len());
        let hash = self.hasher.hash_one((&self.frame_ids, complete));
        Some(*self.stacks.entry(hash).or_insert_with(|| {
            self.last_stack += 1;
            let stack_id = StackId(self.last_stack);
            let (functions, frame_ids) = (self.functions.clone(), self.frame_ids.clone());
            rows.stacks.push(Stack { stack_id, functions, frame_ids, complete });
            stack_id
        }))
    }

    fn kernel_frame(&mut self, address: Address, host: &mut dyn Host, rows: &mut Rows) -> Known {
        let look_up = || {
            let (function, module) = match host.kernel_function(address) {
                Some(found) => (Some(found.function), found.module),
                None => (None, "[kernel]".into()),
            };
            let new = |(function, module): &(Option<Name>, Name)| {
                let row = frame(
                    &mut self.last_frame,
                    function.clone(),
                    module.clone(),
                    FrameKind::Kernel,
                );
                rows.frames.push(row);
                // Its address would give away where the kernel lies.
                (FrameId(self.last_frame), function.as_ref().unwrap_or(module).clone())
            };
            self.kernel_functions.entry((function, module)).or_insert_with_key(new).clone()
        };
        self.kernel.entry(address).or_insert_with(look_up).clone()
    }
}

/// A return address can lie in the next function, so callers are looked up one byte earlier.
fn call_sites(chain: &[u64]) -> impl Iterator<Item = Address> {
    chain
        .iter()
        .enumerate()
        .map(|(depth, address)| Address(address.saturating_sub(u64::from(depth > 0))))
}

fn frame(last: &mut i64, function: Option<Name>, module: Name, kind: FrameKind) -> Frame {
    *last += 1;
    let (frame_id, module) = (FrameId(*last), Some(module));
    Frame {
        frame_id,
        function,
        module,
        build_id: None,
        file_offset: None,
        file: None,
        line: None,
        kind,
    }
}
