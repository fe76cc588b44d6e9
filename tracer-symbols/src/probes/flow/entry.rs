//! Chooses the instruction that gets a function's entry probe.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::body::Body;
use super::go;
use crate::probes::decode::instruction::Flow;
use crate::probes::image::Image;

/// Returns the address of an instruction near the start that runs once in each call, while the
/// stack pointer and the arguments are as the caller left them.
pub(crate) fn find(image: &Image, body: &Body, reached: &BTreeSet<u64>) -> Result<u64> {
    ensure!(
        !image.has_frame(body.entry),
        "it starts with a frame already on the stack, so it is jumped to and not called"
    );
    let is_go = image.go_function(body.entry).is_some();
    let start = if is_go { go::after_stack_check(image, body)? } else { body.entry };
    let running = body.instructions.values().filter(|each| reached.contains(&each.address));
    let joins: BTreeSet<u64> = running.flat_map(|each| body.targets(each)).collect();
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
            // The kernel must single-step this marker, while the next instruction is often a
            // `push`, which it emulates more cheaply.
            Flow::Landing => landing = landing.or(Some(each.address)),
            _ if each.probeable => return Ok(each.address),
            Flow::Nop => {}
            // `keeps_call` is about C's argument registers, and Go uses others.
            Flow::Next if each.keeps_call && !is_go => {}
            _ => break,
        }
    }
    landing.context("the kernel cannot probe the instruction that it starts with")
}
