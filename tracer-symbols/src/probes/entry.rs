//! Chooses the instruction at which a call is seen to begin.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::body::Body;
use super::image::Image;
use super::instruction::Flow;
use super::{go, sites};

/// An instruction at the start that runs once a call, with the stack pointer and the arguments as
/// the caller left them.
pub fn find(image: &Image, body: &Body, reached: &BTreeSet<u64>) -> Result<u64> {
    ensure!(
        !image.has_frame(body.entry),
        "it starts with a frame already on the stack, so it is jumped to and not called"
    );
    let is_go = image.go_function(body.entry).is_some();
    let start = if is_go { go::after_stack_check(image, body)? } else { body.entry };
    let running = body.instructions.values().filter(|each| reached.contains(&each.address));
    let joins: BTreeSet<u64> = running.flat_map(|each| sites::targets(body, each)).collect();
    ensure!(
        !joins.contains(&start),
        "a loop jumps back to its first instruction, so each turn would count as a call; \
         probe its caller{}",
        if is_go { "" } else { ", or build it with -fpatchable-function-entry=1" }
    );
    let mut landing = None;
    for each in body.instructions.range(start..).map(|(_, each)| each) {
        if joins.contains(&each.address) || !reached.contains(&each.address) {
            break;
        }
        match each.flow {
            // The kernel single-steps this, while what follows is often a `push`, which it emulates.
            Flow::Landing => landing = landing.or(Some(each.address)),
            _ if each.probeable => return Ok(each.address),
            Flow::Nothing => {}
            // Go has its arguments in other registers.
            Flow::Next if each.keeps_call && !is_go => {}
            _ => break,
        }
    }
    landing.context("the kernel cannot probe the instruction that it starts with")
}
