//! Lines, of which only the beginning is kept.

use std::borrow::Cow;

use super::{Input, prefix};
use crate::session::Stop;

#[derive(Default)]
pub struct Lines {
    held: Vec<u8>,
}

impl Lines {
    pub fn is_between(&self) -> bool {
        self.held.is_empty()
    }

    /// Returns the beginning of the line that has not ended yet.
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Returns the first `wanted` bytes of a line, without its ending, once it has ended.
    #[inline]
    pub fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        wanted: usize,
    ) -> Result<Option<Cow<'a, [u8]>>, Stop> {
        if input.skipped > 0 {
            return Err(Stop::Hole);
        }
        let end = memchr::memchr(b'\n', input.bytes);
        let part = prefix(input.take(end.unwrap_or(usize::MAX)), wanted);
        input.skip(1);
        if end.is_some() && self.held.is_empty() {
            return Ok(Some(part.strip_suffix(b"\r").unwrap_or(part).into()));
        }
        self.held.extend_from_slice(prefix(part, wanted.saturating_sub(self.held.len())));
        Ok(end.map(|_| {
            self.held.pop_if(|byte| *byte == b'\r');
            std::mem::take(&mut self.held).into()
        }))
    }

    pub fn heap_bytes(&self) -> usize {
        self.held.capacity()
    }
}
