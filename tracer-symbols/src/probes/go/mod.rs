//! What is different about Go: where its names are, how a call begins, and what cannot be probed.

mod runtime;
mod unwinding;

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use memchr::memmem;
use object::elf::STT_FUNC;

pub use self::unwinding::unwinding_sites;
use super::body::Body;
use super::image::{Image, MAX_NAME_BYTES, Named};
use super::instruction::{Flow, Instruction, PROLOGUE};
use crate::elf::Symbol;
use crate::go::{Function, GoTable};
use tracer_format::text;
use tracer_format::text::functions;

/// To save and restore every register that can hold an argument, and a few more.
const MAX_GROWTH_INSTRUCTIONS: usize = 80;

/// `mov r14, fs:[-8]` and `mov r14, fs:[r14]`: the goroutine is fetched, since it was not passed.
const LOADS_OF_G: [&[u8]; 2] = [b"\x64\x4c\x8b\x34\x25", b"\x64\x4d\x8b\x36"];

pub struct Go {
    table: GoTable,
    /// Functions that only pass a call on to another of the same name.
    wrappers: BTreeSet<u64>,
    /// Those that the symbol table says take their arguments on the stack.
    abi0: BTreeSet<u64>,
    goid_offset: OnceCell<Option<u32>>,
}

/// Whether only Go's linker makes a section of this name.
pub fn is_section(name: &[u8]) -> bool {
    name.ends_with(b".gopclntab") || matches!(name, b".go.buildinfo" | b".note.go.buildid")
}

impl Go {
    pub fn read(image: &Image) -> Option<Self> {
        let table = runtime::table(image)?;
        let mut bytes = 0;
        let bounded = |function: Function| {
            bytes += function.name.len() + size_of::<Named>();
            bytes <= MAX_NAME_BYTES
        };
        if !table.functions().all(bounded) {
            return None;
        }
        let abi0 = image.symbols.iter().filter(|(_, name)| name.ends_with(b".abi0"));
        Some(Self {
            wrappers: wrappers(&table),
            abi0: abi0.map(|(symbol, _)| symbol.address).collect(),
            goid_offset: OnceCell::new(),
            table,
        })
    }

    /// `None` for C code that Go's linker took in.
    pub fn function(&self, address: u64) -> Option<Function<'_>> {
        let function = self.table.function(address)?;
        self.table.function(function.extent.start)?.frame_size().map(|_| function)
    }

    /// Go's functions get the names that its own tracebacks use, stripped or not.
    pub fn replace_symbols(&self, symbols: &mut Vec<Named>) -> Result<()> {
        symbols.retain(|(symbol, _)| self.function(symbol.address).is_none());
        for function in self.table.functions().filter(|each| each.frame_size().is_some()) {
            let address = function.extent.start;
            let size = function.extent.end.saturating_sub(address).try_into()?;
            let symbol =
                Symbol { address, name: 0, size, kind: STT_FUNC, local: false, defined: true };
            symbols.push((symbol, function.name.to_vec()));
        }
        Ok(())
    }

    pub fn is_wrapper(&self, address: u64) -> bool {
        self.wrappers.contains(&address)
    }

    /// The table also names the functions that have no code of their own.
    pub fn mentions(&self, name: &str) -> bool {
        self.table.names().split(|&byte| byte == 0).any(|other| other == name.as_bytes())
    }

    pub fn goid_offset(&self, image: &Image) -> Option<u32> {
        *self.goid_offset.get_or_init(|| runtime::goid_offset(image))
    }

    /// Fails unless `function` gets its goroutine and its arguments in registers.
    pub fn check_convention(&self, image: &Image, function: &Function) -> Result<()> {
        ensure!(
            !function.is_assembly(),
            "it is written in Go's assembly, which need not keep the goroutine in its register; \
             probe its caller"
        );
        let is_cgo = [&b"._Cfunc_"[..], b"._C2func_"]
            .iter()
            .any(|mark| memmem::find(function.name, mark).is_some());
        ensure!(
            !(is_cgo || self.abi0.contains(&function.extent.start) || fetches_g(image, function)?),
            "it follows Go's old convention (ABI0), as the glue to C and assembly does; \
             probe its caller, or the function that it calls"
        );
        Ok(())
    }
}

/// Other functions fetch the goroutine only after a call to one that may have lost it.
fn fetches_g(image: &Image, function: &Function) -> Result<bool> {
    let code = image.code(&function.extent)?;
    let load = LOADS_OF_G.iter().filter_map(|load| memmem::find(&code, load)).min();
    let Some(load) = load.filter(|_| image.is_x86()) else { return Ok(false) };
    let before = image.decode(&(function.extent.start..function.extent.start + load as u64));
    Ok(before.is_ok_and(|before| !before.iter().any(|each| matches!(each.flow, Flow::Call(_)))))
}

fn wrappers(table: &GoTable) -> BTreeSet<u64> {
    // Every other special role belongs to one function.
    let mut counts = [0usize; 256];
    table.functions().for_each(|function| counts[usize::from(function.role())] += 1);
    let wrapper = (1..=u8::MAX).max_by_key(|&role| counts[usize::from(role)]);
    let (wrappers, others): (Vec<_>, Vec<_>) =
        table.functions().partition(|function| Some(function.role()) == wrapper);
    // `F[int]` passes the call on to `F[go.shape.int]`.
    let general =
        |function: &Function| functions::without_arguments(&text::from_bytes(function.name));
    let names: HashSet<_> = others.iter().map(general).collect();
    let namesakes = wrappers.iter().filter(|function| names.contains(&general(function)));
    namesakes.map(|function| function.extent.start).collect()
}

/// Where a function is once it has enough stack. To get more, or to yield, it calls `morestack`
/// and starts again, so its first instruction may run many times in one call.
pub fn after_stack_check(image: &Image, body: &Body) -> Result<u64> {
    let from = |address| body.instructions.range(address..).map(|(_, each)| each);
    let grows = |each: &Instruction| match each.flow {
        Flow::Call(Some(target)) => image
            .go_function(target)
            .is_some_and(|function| function.name.starts_with(b"runtime.morestack")),
        _ => false,
    };
    let straight = |each: &&Instruction| matches!(each.flow, Flow::Next | Flow::Nothing);
    let leads_to_growth = |target| {
        let mut block = from(target).take(MAX_GROWTH_INSTRUCTIONS);
        block.find(|each| !straight(each)).is_some_and(grows)
    };
    let mut start = None;
    for each in from(body.entry).take(PROLOGUE).take_while(|each| !image.has_frame(each.address)) {
        match each.flow {
            Flow::Branch(target) if leads_to_growth(target) => start = Some(each.end),
            _ if straight(&each) => {}
            _ => break,
        }
    }
    match start {
        Some(start) if !image.has_frame(start) => Ok(start),
        None if !body.instructions.values().any(grows) => Ok(body.entry),
        _ => {
            bail!("its check for stack space is not one that is known, so a call could count twice")
        }
    }
}

/// Where a function may go on once one of its deferred calls has recovered from a panic.
pub fn recoveries(image: &Image, body: &Body) -> Vec<u64> {
    let Some(known) = image.go_function(body.entry).and_then(|function| function.recovery()) else {
        return Vec::new();
    };
    // The table names one call to `deferreturn`. Which of several is resumed is up to the runtime.
    let call = body.instructions.get(&known).map(|each| &each.flow);
    let alike =
        |each: &&Instruction| matches!(each.flow, Flow::Call(_)) && Some(&each.flow) == call;
    body.instructions.values().filter(alike).map(|each| each.address).chain([known]).collect()
}
