//! Reads the stacks that a profile uses, and stores each distinct frame once.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::kind::Kind;
use crate::Selection;
use tracer_format::schema::{Frame, FrameKind, Name, Stack, StackId};

/// The index of the location that is the only frame of time without a stack.
pub const NO_STACK: u32 = 0;
/// The index of the location that is the root of a stack whose outermost frames are missing.
const TRUNCATED: u32 = 1;

pub struct Location {
    pub function: Name,
    pub kind: Kind,
    /// The row of `frames` with its address, source line and binary, if the trace has one.
    pub frame: Option<Frame>,
}

pub struct Stacks {
    pub locations: Vec<Location>,
    /// Each stack as indexes into `locations`, root first.
    stacks: FxHashMap<StackId, Rc<[u32]>>,
    no_stack: Rc<[u32]>,
}

impl Stacks {
    pub fn read(selection: &Selection, wanted: impl Iterator<Item = StackId>) -> Result<Self> {
        let no_stack = Rc::<[u32]>::from([NO_STACK]);
        let mut stacks: FxHashMap<_, _> = wanted.map(|id| (id, no_stack.clone())).collect();
        let missing =
            |name: &str| Location { function: name.into(), kind: Kind::Missing, frame: None };
        let mut locations = vec![missing("[no stack]"), missing("[truncated]")];
        let mut indexes = FxHashMap::default();
        for stack in selection.trace.rows::<Stack>(None) {
            let Stack { stack_id, functions, frame_ids, complete, .. } = stack?;
            let Some(slot) = stacks.get_mut(&stack_id).filter(|_| !functions.is_empty()) else {
                continue;
            };
            let frames = functions.into_iter().enumerate().rev().map(|(depth, function)| {
                *indexes.entry((frame_ids.get(depth).copied(), function)).or_insert_with_key(
                    |key| {
                        locations.push(Location {
                            function: key.1.clone(),
                            kind: Kind::User,
                            frame: None,
                        });
                        locations.len() as u32 - 1
                    },
                )
            });
            *slot = (!complete).then_some(TRUNCATED).into_iter().chain(frames).collect();
        }
        let by_frame: FxHashMap<_, _> =
            indexes.into_iter().filter_map(|((id, _), index)| Some((id?, index))).collect();
        for frame in selection.trace.rows::<Frame>(None) {
            let frame = frame?;
            if let Some(&index) = by_frame.get(&frame.frame_id) {
                let location = &mut locations[index as usize];
                if frame.kind == FrameKind::Kernel {
                    location.kind = Kind::Kernel;
                }
                location.frame = Some(frame);
            }
        }
        Ok(Self { locations, stacks, no_stack })
    }

    /// Returns `[NO_STACK]` for a stack that is absent or empty.
    pub fn get(&self, id: Option<StackId>) -> Rc<[u32]> {
        id.and_then(|id| self.stacks.get(&id)).unwrap_or(&self.no_stack).clone()
    }
}
