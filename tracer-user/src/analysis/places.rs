//! Where in its code a thread waited, in a few words.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::schema::{Frame, FrameId, FrameKind, Name, Stack, StackId};
use crate::store::Trace;

const FRAMES: usize = 3;
/// Every wait passes through these, so their frames tell nothing apart.
const SYSTEM_LIBRARIES: [&str; 5] = ["libc.so", "libc-", "libpthread", "ld-", "[vdso]"];

/// Whose code a frame is. The most telling comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Kernel,
    System,
    Program,
}

/// Without stacks, every wait is in one place.
#[derive(Default)]
pub struct Places {
    by_stack: FxHashMap<StackId, usize>,
    /// The first is for waits without a stack.
    names: Vec<Name>,
}

impl Places {
    pub fn read(trace: &Trace) -> Result<Self> {
        let mut layers = FxHashMap::<FrameId, Layer>::default();
        for frame in trace.rows::<Frame>(None) {
            let frame = frame?;
            layers.insert(frame.frame_id, layer(&frame));
        }
        let mut places = Self { names: vec!["[no stack]".into()], ..Self::default() };
        let mut by_name = FxHashMap::<Name, usize>::default();
        for stack in trace.rows::<Stack>(None) {
            let stack = stack?;
            let layers = stack.frame_ids.iter().map(|id| layers.get(id).copied());
            let Some(best) = layers.clone().max() else { continue };
            let frames = layers.zip(&stack.functions).skip_while(|(layer, _)| *layer != best);
            let frames = frames.take_while(|(layer, _)| *layer == best).take(FRAMES);
            let name = frames.map(|(_, function)| &**function).collect::<Vec<_>>().join(" < ");
            let place = by_name.entry(name.into()).or_insert_with_key(|name| {
                places.names.push(name.clone());
                places.names.len() - 1
            });
            places.by_stack.insert(stack.stack_id, *place);
        }
        Ok(places)
    }

    pub fn of(&self, stack: Option<StackId>) -> usize {
        stack.and_then(|stack| self.by_stack.get(&stack)).copied().unwrap_or(0)
    }

    pub fn name(&self, place: usize) -> Option<Name> {
        self.names.get(place).cloned()
    }
}

fn layer(frame: &Frame) -> Layer {
    let file = frame.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    match frame.kind {
        FrameKind::Kernel => Layer::Kernel,
        _ if SYSTEM_LIBRARIES.iter().any(|library| file.starts_with(library)) => Layer::System,
        _ => Layer::Program,
    }
}
