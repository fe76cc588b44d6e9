//! Decides how the calls of one function are timed, or why they cannot be.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::elf::STT_GNU_IFUNC;

use super::coroutines::{MAYBE_ASYNC, Objection};
use super::image::{Image, Named};
use super::{Kind, Site, ifunc, sites};
use crate::demangle::demangle;
use crate::table::obscurity;
use crate::untrusted::Pid;
use crate::{FileOffset, Region};

pub const OLD_GO: &str = "it is a Go program whose table of functions cannot be read; \
                          those built by Go 1.18 or later can be probed";

/// Without leading underscores. They return twice or on another stack, or ask who called them.
const USE_THEIR_RETURN_ADDRESS: [&str; 15] = [
    "setjmp",
    "sigsetjmp",
    "vfork",
    "getcontext",
    "swapcontext",
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "mcount",
    "fentry__",
    "Unwind_RaiseException",
    "Unwind_Resume",
    "cxa_throw",
    "cxa_rethrow",
];

/// One stretch of code that is called.
pub struct Timed {
    pub start: u64,
    pub kind: Kind,
    pub sites: Vec<Site>,
}

pub struct Timer<'a> {
    pub image: &'a Image<'a>,
    pub uretprobe: bool,
    /// Gives the processes that have the file mapped.
    pub users: &'a dyn Fn() -> Vec<(Pid, Region)>,
}

impl Timer<'_> {
    /// The code that runs for a symbol, and what the user should know of how it was chosen.
    pub fn symbol(&self, (symbol, raw): &Named) -> Result<(Vec<Timed>, Option<String>)> {
        ensure!(
            self.image.cold_owner(symbol, raw).is_none(),
            "it is a part of another function, and is never called; probe that one"
        );
        let extent = Some(symbol.extent()).filter(|extent| !extent.is_empty());
        let extent = extent.or_else(|| self.image.extent_from(symbol.address));
        if symbol.kind == STT_GNU_IFUNC {
            return ifunc::implementations(self, extent.context(NO_SIZE)?);
        }
        let extent = extent.context(NO_SIZE)?;
        let warning = match self.image.coroutines().objection(self.image, raw, &extent) {
            Some(Objection::Certain(why)) => bail!(why),
            Some(Objection::MaybeAsync) => Some(MAYBE_ASYNC.into()),
            None => None,
        };
        Ok((vec![self.extent(extent)?], warning))
    }

    pub fn extent(&self, extent: Range<u64>) -> Result<Timed> {
        let (image, start) = (self.image, extent.start);
        ensure!(!image.is_go || image.go.is_some(), OLD_GO);
        if let Some(objection) = image.objection(&extent) {
            bail!(objection);
        }
        if let Some((go, function)) = image.go.as_ref().zip(image.go_function(start)) {
            ensure!(
                !self.uretprobe,
                "a uretprobe crashes a Go program as soon as its stack moves; leave out --uretprobe"
            );
            go.check_convention(image, &function)?;
            let sites = sites::find(image, extent)?;
            return Ok(Timed {
                start,
                kind: Kind::Go { goid_offset: go.goid_offset(image) },
                sites,
            });
        }
        let sites = match self.uretprobe {
            true => vec![self.by_uretprobe(extent)?],
            false => sites::find(image, extent.clone()).map_err(|error| {
                match self.by_uretprobe(extent) {
                    Ok(_) => {
                        anyhow!("{error}; --uretprobe can time it, if nothing throws through it")
                    }
                    Err(_) => error,
                }
            })?,
        };
        Ok(Timed { start, kind: Kind::Native, sites })
    }

    fn by_uretprobe(&self, extent: Range<u64>) -> Result<Site> {
        ensure!(
            extent.start != self.image.elf.entry,
            "the program starts there, with no return address for a uretprobe to rewrite"
        );
        let is_listed = |(_, raw): &Named| {
            let name = str::from_utf8(raw).unwrap_or_default().trim_start_matches('_');
            USE_THEIR_RETURN_ADDRESS.contains(&name)
        };
        ensure!(
            !self.image.symbols_at(extent.start).any(is_listed),
            "it uses its return address, which a uretprobe rewrites; leave out --uretprobe"
        );
        sites::for_uretprobe(self.image, extent)
    }

    /// The function that starts at `offset` in the file, and its name if it has one.
    pub fn offset(&self, offset: u64) -> Result<(Timed, Option<String>)> {
        let image = self.image;
        let address = image.elf.code_address(FileOffset(offset));
        let name = |address| {
            let named = image.symbols_at(address).filter(|(symbol, _)| symbol.address == address);
            named.min_by_key(|(symbol, name)| (symbol.local, obscurity(name)))
        };
        if let Some(extent) = address.and_then(|address| image.extent_from(address)) {
            let named = name(extent.start);
            ensure!(
                named.is_none_or(|(symbol, raw)| image.cold_owner(symbol, raw).is_none()),
                "it is a part of another function, and is never called; probe that one"
            );
            return Ok((self.extent(extent)?, named.map(|(_, raw)| demangle(raw))));
        }
        if let Some(extent) = image.extent_from(offset) {
            let FileOffset(right) = image.code_offset(&extent)?;
            bail!("that is a function's address; its offset in the file is {right:#x}");
        }
        let address = address.context("that offset is not in the file's executable code")?;
        let around = image.extent_around(address);
        let around = around.filter(|around| around.start != address).context(
            "no symbol or unwind table says that a function starts there, and a probe within an \
             instruction would corrupt the program",
        )?;
        let name = name(around.start).map_or("a function".into(), |(_, raw)| demangle(raw));
        bail!("that is inside {name}, which starts at {:#x}", image.code_offset(&around)?.0)
    }
}

const NO_SIZE: &str =
    "its symbol has no size, so its end is unknown; in assembly, add a .size directive";
