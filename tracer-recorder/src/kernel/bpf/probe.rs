//! Loads the eBPF program for uprobes. aya cannot, because the program must be loaded with the
//! attach type of `uprobe_multi` links.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_obj::Object;

use super::maps::map_data;
use super::sys;

const LOG_BYTES: usize = 4 << 20;

/// Loads the program so that it shares the maps of `loaded`, which must come from the same
/// `object`.
pub fn load(object: &[u8], loaded: &Ebpf, multi: bool) -> Result<OwnedFd> {
    let mut object = Object::parse(object)?;
    let text = object.functions.keys().map(|(section, _)| *section).collect();
    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions.iter().map(|(name, definition)| {
        // A map that has been taken out of `loaded` is only used by other programs.
        let fd = map_data(loaded, name).map_or(-1, |data| data.fd().as_fd().as_raw_fd());
        (name.as_str(), fd, definition)
    });
    object.relocate_maps(maps, &text)?;
    object.programs.retain(|name, _| name == "probe");
    object.relocate_calls(&text)?;
    let program = object.programs.get("probe").context("the eBPF object has no program probe")?;
    let function = object.functions.get(&program.function_key()).context("it has no code")?;

    let load =
        |log: &mut [u8]| sys::load_uprobe(&function.instructions, &program.license, multi, log);
    let outcome = load(&mut []);
    if outcome.is_err() && log::log_enabled!(log::Level::Debug) {
        let mut log = vec![0; LOG_BYTES];
        let _ = load(&mut log);
        log::debug!("{}", String::from_utf8_lossy(tracer_format::text::until_nul(&log)));
    }
    outcome.context("the kernel refused the program for probes")
}
