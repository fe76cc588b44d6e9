//! Makes the stack of a parked goroutine, which comes as a list of return addresses.

use std::hash::BuildHasher;

use tracer_format::schema::{CutReason, StackId};
use tracer_symbols::Address;

use super::{MAX_CACHED, ProcessCode, Stacks};
use crate::model::Model;
use crate::records::ProcessKey;
use tracer_common::goroutines::MAX_PARK_FRAMES;

impl Model {
    /// `image` is a number that only this image of the process has.
    pub(in crate::model) fn parked_stack(
        &mut self,
        process: ProcessKey,
        image: u32,
        addresses: &[u64],
    ) -> Option<StackId> {
        // Every switch asks, and a program parks in few places.
        let key = self.stacks.hasher.hash_one((image, addresses));
        if let Some(&known) = self.stacks.parked.get(&key) {
            return Some(known);
        }
        self.stacks.begin();
        let Stacks { frames, frame_ids, .. } = &mut self.stacks;
        let process = self.registry.processes.get_mut(&process)?;
        let code = ProcessCode::of(&mut *self.host, process, self.now, &mut self.rows)?;
        let is_full = addresses.len() == MAX_PARK_FRAMES;
        let mut cut = Some(if is_full { CutReason::TooDeep } else { CutReason::NotCopied });
        let mut is_final = true;
        for address in addresses {
            let Some(place) = code.space.find(Address(address.saturating_sub(1))) else {
                (cut, is_final) = (Some(CutReason::Unmapped), false);
                break;
            };
            let frame = frames.user(place, true, code.host, &mut self.rows);
            frame_ids.push(frame.id);
            is_final &= frame.rule.is_some();
            if &**frames.text(frame.id) == "runtime.goexit" {
                cut = None;
                break;
            }
        }
        let stack = self.stacks.end(cut, &mut self.rows)?;
        if is_final && self.stacks.parked.len() < MAX_CACHED {
            self.stacks.parked.insert(key, stack);
        }
        Some(stack)
    }
}
