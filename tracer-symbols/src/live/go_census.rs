//! Lists the goroutines of a running process that are parked, from its `allgs`.
//!
//! The process is not stopped. So a goroutine's entry is only true if it did not run between the
//! call and [`Census::ended_at`], which the caller must find out.

use std::collections::HashSet;
use std::sync::Arc;

use tracer_common::async_tasks::park_reason;
use tracer_common::goroutines::{
    GoLayout, MAX_PARK_FRAMES, MAX_WAIT_REASONS, MUTEX_FRAME, STACK_TOP, detail, status,
};
use tracer_format::schema::Nanos;

use super::clock;
use super::mapping::Target;
use crate::untrusted::Pid;

/// A census looks at so many goroutines, at about a microsecond for each read, and stops early if it
/// has taken this many nanoseconds.
const MAX_GOROUTINES: u64 = 200_000;
const MAX_TIME: u64 = 1_500_000_000;
/// The goroutines with further stacks get none.
const MAX_STACKS: usize = 10_000;
/// A stack is read in pieces of this size. Most parked goroutines need one.
const WINDOW: u64 = 4096;

pub struct Census {
    pub parked: Vec<ParkedGoroutine>,
    pub ended_at: Nanos,
    /// It has looked at every goroutine.
    pub is_whole: bool,
}

pub struct ParkedGoroutine {
    pub id: u64,
    pub entry: u64,
    /// These two are as in an `AsyncEvent`.
    pub reason: u8,
    pub detail: u8,
    /// Its return addresses, leaf first.
    pub frames: Option<Arc<[u64]>>,
}

struct Reader<'a> {
    pid: Pid,
    layout: &'a GoLayout,
    /// The address of the program's entry point.
    origin: u64,
    stacks: HashSet<Arc<[u64]>>,
}

/// Returns `None` if the process does not run the program that has this layout, or has not yet
/// started its first goroutine.
pub(crate) fn take(target: Target, layout: &GoLayout) -> Option<Census> {
    let (pid, began) = (target.live_thread, clock::now());
    let mut reader = Reader { pid, layout, origin: entry_point(pid)?, stacks: HashSet::new() };
    let all = layout.goroutine_lists.iter().find_map(|&distance| reader.list(distance))?;
    let in_time = all.iter().copied().take_while(|_| clock::now() - began < MAX_TIME);
    let parked = Vec::from_iter(in_time.filter_map(|address| reader.parked(address)));
    let ended_at = clock::now();
    let is_whole = (all.len() as u64) < MAX_GOROUTINES && ended_at - began < MAX_TIME;
    let is_same_image = pid.start_stack() == Some(target.start_stack);
    is_same_image.then_some(Census { parked, ended_at: ended_at as Nanos, is_whole })
}

fn entry_point(Pid(pid): Pid) -> Option<u64> {
    const AT_ENTRY: u64 = 9;
    let pairs = std::fs::read(format!("/proc/{pid}/auxv")).ok()?;
    word(pairs.as_chunks::<16>().0.iter().find(|pair| word(*pair, 0) == Some(AT_ENTRY))?, 8)
}

fn word(bytes: &[u8], offset: u16) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset.into()..)?.first_chunk()?))
}

impl Reader<'_> {
    fn bytes(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.pid.read_memory(address, &mut bytes).ok().map(|()| bytes)
    }

    /// Returns the goroutines, if this variable is a slice that begins with the main one.
    fn list(&self, distance: i32) -> Option<Vec<u64>> {
        let slice = self.bytes(self.origin.wrapping_add_signed(distance.into()), 24)?;
        let (start, len, capacity) = (word(&slice, 0)?, word(&slice, 8)?, word(&slice, 16)?);
        let first = self.goroutine(word(&self.bytes(start, 8)?, 0)?)?;
        if word(&first, self.layout.g_id)? != 1 || len == 0 || len > capacity || capacity >> 32 != 0
        {
            return None;
        }
        let pointers = self.bytes(start, 8 * len.min(MAX_GOROUTINES))?;
        Some(pointers.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    /// Reads a `runtime.g` up to `startpc`, the last field that is needed.
    fn goroutine(&self, address: u64) -> Option<Vec<u8>> {
        self.bytes(address, u64::from(self.layout.g_entry) + 8)
    }

    fn parked(&mut self, address: u64) -> Option<ParkedGoroutine> {
        let (layout, g) = (self.layout, self.goroutine(address)?);
        // One that has a thread only lets the collector read its stack.
        if word(&g, layout.g_status)? as u32 & !status::SCAN != status::WAITING
            || word(&g, layout.g_thread)? != 0
        {
            return None;
        }
        let number = word(&g, layout.g_wait_reason)? as usize % MAX_WAIT_REASONS;
        let (mut reason, words) = (layout.reasons[number], layout.details[number]);
        let frames = self.frames(&g);
        if words == const { detail("semacquire") } && layout.mutex_len != 0 {
            let start = self.origin.wrapping_add_signed(layout.mutex_from_entry.into());
            reason = match frames.as_ref().and_then(|frames| frames.get(MUTEX_FRAME)) {
                Some(it) if it.wrapping_sub(start) < u64::from(layout.mutex_len) => {
                    park_reason::MUTEX
                }
                Some(_) => reason,
                None => park_reason::UNKNOWN,
            };
        }
        let frames = frames.and_then(|frames| self.shared(address, &g, frames));
        let (id, entry) = (word(&g, layout.g_id)?, word(&g, layout.g_entry)?);
        Some(ParkedGoroutine { id, entry, reason, detail: words, frames })
    }

    /// Returns the one copy of a stack. The collector can move a parked goroutine's stack, so one that
    /// is new must still be in its place.
    fn shared(&mut self, address: u64, g: &[u8], frames: Vec<u64>) -> Option<Arc<[u64]>> {
        if let Some(known) = self.stacks.get(&*frames) {
            return Some(known.clone());
        }
        let has_room = self.stacks.len() < MAX_STACKS;
        (has_room && word(&self.goroutine(address)?, STACK_TOP) == word(g, STACK_TOP)).then(|| {
            let frames = Arc::<[u64]>::from(frames);
            self.stacks.insert(frames.clone());
            frames
        })
    }

    /// Follows the frame pointers for as long as they stay in the goroutine's stack.
    fn frames(&self, g: &[u8]) -> Option<Vec<u64>> {
        let (mut link, top) = (word(g, self.layout.g_saved_fp)?, word(g, STACK_TOP)?);
        let mut frames = vec![word(g, self.layout.g_saved_ip)?];
        let (mut start, mut window) = (link, Vec::new());
        while frames.len() < MAX_PARK_FRAMES && link < top {
            if link - start + 16 > window.len() as u64 {
                (start, window) = (link, self.bytes(link, (top - link).min(WINDOW))?);
            }
            let offset = (link - start) as u16;
            frames.push(word(&window, offset + 8)?);
            match word(&window, offset)? {
                next if next > link => link = next,
                _ => break,
            }
        }
        Some(frames)
    }
}
