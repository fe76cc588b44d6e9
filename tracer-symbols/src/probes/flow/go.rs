//! Finds where a Go function's call begins, and where it can resume after a panic.

use anyhow::{Result, bail};

use super::body::Body;
use crate::probes::decode::instruction::{Flow, Instruction, PROLOGUE};
use crate::probes::image::Image;

/// The code before a call to `morestack` saves every register that can hold an argument. This
/// allows for that, and a few more instructions.
const MAX_GROWTH_INSTRUCTIONS: usize = 80;

/// Returns the address at which a function is known to have enough stack. To get more stack, or to
/// yield, it calls `morestack` and starts again, so its first instruction may run many times in one
/// call.
pub(crate) fn after_stack_check(image: &Image, body: &Body) -> Result<u64> {
    let from = |address| body.instructions.range(address..).map(|(_, each)| each);
    let grows = |each: &Instruction| match each.flow {
        Flow::Call(Some(target)) => image
            .go_function(target)
            .is_some_and(|function| function.name.starts_with(b"runtime.morestack")),
        _ => false,
    };
    let straight = |each: &&Instruction| matches!(each.flow, Flow::Next | Flow::Nop);
    let leads_to_growth = |target| {
        let mut block = from(target).take(MAX_GROWTH_INSTRUCTIONS);
        block.find(|each| !straight(each)).is_some_and(grows)
    };
    let mut start = None;
    for each in from(body.entry).take(PROLOGUE).take_while(|each| !image.has_frame(each.address)) {
        match each.flow {
            Flow::Branch(target) if leads_to_growth(target) => start = Some(each.end),
            _ if straight(&each) => {}
            _ => break,
        }
    }
    match start {
        Some(start) if !image.has_frame(start) => Ok(start),
        None if !body.instructions.values().any(grows) => Ok(body.entry),
        _ => {
            bail!("its check for stack space is not one that is known, so a call could count twice")
        }
    }
}

/// Returns the addresses at which a function may resume after one of its deferred calls has
/// recovered from a panic.
pub(crate) fn recoveries(image: &Image, body: &Body) -> Vec<u64> {
    let Some(known) =
        image.go_function(body.entry).and_then(|function| function.recovery_address())
    else {
        return Vec::new();
    };
    // The table names one call to `deferreturn`. Which of several is resumed is up to the runtime.
    let call = body.instructions.get(&known).map(|each| &each.flow);
    let alike =
        |each: &&Instruction| matches!(each.flow, Flow::Call(_)) && Some(&each.flow) == call;
    body.instructions.values().filter(alike).map(|each| each.address).chain([known]).collect()
}
