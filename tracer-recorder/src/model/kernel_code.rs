//! Follows the code that the kernel adds and removes, so that no frame keeps a name that has gone.

use tracer_format::text::from_bytes;
use tracer_symbols::{KernelChange, KernelFrame};

use super::Model;
use crate::records::KernelCode;

impl Model {
    pub(super) fn kernel_code(&mut self, code: &KernelCode, name: &[u8]) {
        let range = code.start..code.start.saturating_add(code.size.into());
        let module = if code.is_bpf != 0 { "[bpf]" } else { "[kernel]" };
        let frame = KernelFrame { function: from_bytes(name).into(), module: module.into() };
        self.host.kernel_changed(match code.is_removed {
            0 => KernelChange::Added(range, frame),
            _ => KernelChange::Removed(range),
        });
    }

    /// This comes before each stack with kernel frames, since frames are cached by address.
    pub(super) fn refresh_kernel_names(&mut self) {
        if self.host.advance_kernel(self.now) {
            self.stacks.forget();
        }
    }
}
