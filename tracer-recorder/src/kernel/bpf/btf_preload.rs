//! Has aya parse the kernel's BTF on another thread, while the recorder parses it for its own
//! lookups. aya does so twice: once in its loader, and once for attaching programs.

use aya::{Btf, EbpfLoader};
use crossbeam_channel::{Receiver, bounded};

/// The results of that thread. If it could not be started, the channels are closed and the caller
/// does the parsing.
pub struct BtfPreload {
    pub(super) loader: Receiver<EbpfLoader<'static>>,
    pub(super) types: Receiver<Btf>,
}

impl BtfPreload {
    pub fn start() -> Self {
        let ((created, loader), (parsed, types)) = (bounded(1), bounded(1));
        let _ = std::thread::Builder::new().name("tracer-btf".into()).spawn(move || {
            // A new loader parses the BTF whether it needs it or not, and keeps the result private.
            let mut loader = EbpfLoader::new();
            loader.btf(None);
            if created.send(loader).is_ok() {
                let _ = Btf::from_sys_fs().map(|types| parsed.send(types));
            }
        });
        Self { loader, types }
    }
}
