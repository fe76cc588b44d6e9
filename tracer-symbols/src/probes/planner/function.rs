//! Decides how the calls of one function are timed, or why they cannot be.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::elf::STT_GNU_IFUNC;

use super::ifunc;
use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::binary::symbol_table::alias_rank;
use crate::live::mapping::Region;
use crate::probes::flow::sites;
use crate::probes::hazards::coroutines::{AsyncVerdict, Coroutines, MAYBE_ASYNC};
use crate::probes::hazards::go_abi;
use crate::probes::hazards::self_reading::SelfReads;
use crate::probes::image::Image;
use crate::probes::image::go::OLD_GO;
use crate::probes::image::symbols::NamedSymbol;
use crate::probes::site::{Kind, Site};
use crate::untrusted::Pid;

const NO_SIZE: &str =
    "its symbol has no size, so its end is unknown; in assembly, add a .size directive";

/// These functions return twice or on another stack, or look at who called them, so a uretprobe
/// would break them. They are listed without leading underscores.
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

/// One function's code, and the sites that time its calls.
pub(crate) struct PlannedCode {
    pub start: u64,
    pub kind: Kind,
    pub sites: Vec<Site>,
}

pub(crate) struct FunctionPlanner<'a> {
    pub image: &'a Image<'a>,
    uretprobe: bool,
    /// Returns the processes that have the file mapped. Only IFUNCs need that, so it is computed on
    /// demand.
    mapped_by: &'a dyn Fn() -> Vec<(Pid, Region)>,
    /// These two take a scan of the whole file, so they are found when first needed.
    coroutines: OnceCell<Coroutines>,
    self_reads: OnceCell<SelfReads>,
}

impl<'a> FunctionPlanner<'a> {
    pub(crate) fn new(
        image: &'a Image<'a>,
        uretprobe: bool,
        mapped_by: &'a dyn Fn() -> Vec<(Pid, Region)>,
    ) -> Self {
        Self {
            image,
            uretprobe,
            mapped_by,
            coroutines: OnceCell::new(),
            self_reads: OnceCell::new(),
        }
    }

    /// Plans the code that runs for a symbol. Also returns a warning, if the user should know how
    /// that code was chosen.
    pub(crate) fn symbol(
        &self,
        (symbol, raw): &NamedSymbol,
    ) -> Result<(Vec<PlannedCode>, Option<String>)> {
        ensure!(
            self.image.cold_owner(symbol, raw).is_none(),
            "it is a part of another function, and is never called; probe that one"
        );
        let extent = Some(symbol.extent()).filter(|extent| !extent.is_empty());
        let extent = extent.or_else(|| self.image.extent_from(symbol.address));
        let extent = extent.context(NO_SIZE)?;
        if symbol.kind == STT_GNU_IFUNC {
            return self.ifunc(&extent);
        }
        let coroutines = self.coroutines.get_or_init(|| Coroutines::find(self.image));
        let warning = match coroutines.check(self.image, raw, &extent) {
            Some(AsyncVerdict::Refused(why)) => bail!(why),
            Some(AsyncVerdict::MaybeAsync) => Some(MAYBE_ASYNC.into()),
            None => None,
        };
        Ok((vec![self.extent(extent)?], warning))
    }

    fn ifunc(&self, resolver: &Range<u64>) -> Result<(Vec<PlannedCode>, Option<String>)> {
        let plan = |start: u64| {
            let extent = self.image.extent_from(start).context("it has no known end")?;
            let offset = self.image.code_offset(&extent)?.0;
            self.extent(extent)
                .with_context(|| format!("it is an IFUNC for the code at {offset:#x}"))
        };
        let (starts, warning) = ifunc::implementations(self.image, resolver, &(self.mapped_by)())?;
        Ok((starts.into_iter().map(plan).collect::<Result<_>>()?, warning))
    }

    /// Plans the function at these addresses.
    pub(crate) fn extent(&self, extent: Range<u64>) -> Result<PlannedCode> {
        let image = self.image;
        let start = extent.start;
        ensure!(!image.is_go || image.go.is_some(), OLD_GO);
        let self_reads = self.self_reads.get_or_init(|| SelfReads::find(image));
        if let Some(reason) = self_reads.refusal(image, &extent) {
            bail!(reason);
        }
        if let Some((go, function)) = image.go.as_ref().zip(image.go_function(start)) {
            ensure!(
                !self.uretprobe,
                "a uretprobe crashes a Go program as soon as its stack moves; leave out --uretprobe"
            );
            go_abi::check(image, go, &function)?;
            let sites = sites::find(image, extent)?;
            return Ok(PlannedCode {
                start,
                kind: Kind::Go { goid_offset: image.goid_offset() },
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
        Ok(PlannedCode { start, kind: Kind::Native, sites })
    }

    fn by_uretprobe(&self, extent: Range<u64>) -> Result<Site> {
        ensure!(
            extent.start != self.image.elf.entry,
            "the program starts there, with no return address for a uretprobe to rewrite"
        );
        let is_listed = |(_, raw): &NamedSymbol| {
            let name = str::from_utf8(raw).unwrap_or_default().trim_start_matches('_');
            USE_THEIR_RETURN_ADDRESS.contains(&name)
        };
        ensure!(
            !self.image.symbols_at(extent.start).any(is_listed),
            "it uses its return address, which a uretprobe rewrites; leave out --uretprobe"
        );
        sites::for_uretprobe(self.image, extent)
    }

    /// Plans the function that starts at `offset` in the file, and returns its name if it has one.
    pub(crate) fn offset(&self, offset: u64) -> Result<(PlannedCode, Option<String>)> {
        let image = self.image;
        let address = image.elf.code_address(FileOffset(offset));
        let name = |address| {
            let named = image.symbols_at(address).filter(|(symbol, _)| symbol.address == address);
            named.min_by_key(|(symbol, name)| (symbol.local, alias_rank(name)))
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
