//! Finds the sites at which a goroutine can leave its calls without a return. A parked goroutine is
//! on no thread's stack, so only these sites tell a call that hangs from one that a panic has
//! ended.

use anyhow::{Context, Result};

use super::sites;
use crate::probes::image::Image;
use crate::probes::site::{Exit, Site};

/// The linker drops `runtime.Goexit` from a program that never calls it.
const FUNCTIONS: [&[u8]; 2] = [b"runtime.gopanic", b"runtime.Goexit"];

pub(crate) fn unwinding_sites(image: &Image) -> Result<Vec<Site>> {
    let found = image.symbols.iter().filter(|(_, raw)| FUNCTIONS.contains(&raw.as_slice()));
    let site = |extent| {
        Ok(Site { entry: false, exit: Some(Exit::Unwinds), ..sites::entry_alone(image, extent)? })
    };
    let sites: Result<_> = found.map(|(symbol, _)| site(symbol.extent())).collect();
    sites.context("its runtime cannot be watched for panics")
}
