//! `--debug`: writes the log of the recorder, of aya and of the eBPF programs to standard error.

use std::io::Write;

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        // `aya_obj` is left out, since it logs every instruction that it relocates.
        !metadata.target().starts_with("aya_obj")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let _ = writeln!(
                std::io::stderr(),
                "tracer: debug: {}: {}",
                record.target(),
                record.args()
            );
        }
    }

    fn flush(&self) {}
}

pub fn enable() {
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}
