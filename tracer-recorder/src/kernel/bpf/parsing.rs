//! aya's two readings of the kernel's types, on a thread while the recorder makes its own.

use aya::{Btf, EbpfLoader};
use crossbeam_channel::{Receiver, bounded};

/// Nothing comes if there is no thread to be had.
pub struct Parsing {
    pub(super) loader: Receiver<EbpfLoader<'static>>,
    pub(super) types: Receiver<Btf>,
}

impl Parsing {
    pub fn start() -> Self {
        let ((made, loader), (parsed, types)) = (bounded(1), bounded(1));
        let _ = std::thread::Builder::new().name("tracer-btf".into()).spawn(move || {
            // A new loader reads them whether it needs them or not, and does not give them away.
            let mut loader = EbpfLoader::new();
            loader.btf(None);
            if made.send(loader).is_ok() {
                let _ = Btf::from_sys_fs().map(|types| parsed.send(types));
            }
        });
        Self { loader, types }
    }
}
