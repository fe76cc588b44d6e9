//! A Go program's functions, which are named from its own table and not from its symbols.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use object::elf::STT_FUNC;

use super::symbols::{MAX_NAME_BYTES, NamedSymbol};
use crate::binary::elf::Symbol;
use crate::binary::go_runtime;
use crate::binary::go_table::{GoFunction, GoTable};
use crate::binary::static_data::StaticData;
use tracer_format::text;
use tracer_format::text::functions;

pub(crate) const OLD_GO: &str = "it is a Go program whose table of functions cannot be read; \
                          those built by Go 1.18 or later can be probed";

pub(crate) struct Go {
    table: GoTable,
    /// The entries of the functions that only pass a call on to another of the same name.
    wrappers: BTreeSet<u64>,
    /// The entries of the functions that take their arguments on the stack, according to the symbol
    /// table.
    abi0: BTreeSet<u64>,
    goid_offset: OnceCell<Option<u32>>,
}

impl Go {
    pub(crate) fn read(data: StaticData, symbols: &[NamedSymbol]) -> Option<Self> {
        let table = go_runtime::table(data)?;
        let mut bytes = 0;
        let bounded = |function: GoFunction| {
            bytes += function.name.len() + size_of::<NamedSymbol>();
            bytes <= MAX_NAME_BYTES
        };
        if !table.functions().all(bounded) {
            return None;
        }
        let abi0 = symbols.iter().filter(|(_, name)| name.ends_with(b".abi0"));
        Some(Self {
            wrappers: wrappers(&table),
            abi0: abi0.map(|(symbol, _)| symbol.address).collect(),
            goid_offset: OnceCell::new(),
            table,
        })
    }

    /// Returns the Go function that contains `address`, or `None` for C code that Go's linker
    /// included.
    pub(crate) fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let function = self.table.function(address)?;
        let has_frame_size = self.table.function(function.extent.start)?.frame_size().is_some();
        has_frame_size.then_some(function)
    }

    /// Replaces the symbols of Go's functions, so that they have the names that Go's tracebacks use
    /// whether the binary is stripped or not.
    pub(crate) fn replace_symbols(&self, symbols: &mut Vec<NamedSymbol>) -> Result<()> {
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

    pub(crate) fn is_abi0(&self, address: u64) -> bool {
        self.abi0.contains(&address)
    }

    pub(crate) fn is_wrapper(&self, address: u64) -> bool {
        self.wrappers.contains(&address)
    }

    /// Returns whether the table has this name. It also names functions that were inlined
    /// everywhere, and so have no code of their own.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.table.names().split(|&byte| byte == 0).any(|other| other == name.as_bytes())
    }

    pub(crate) fn goid_offset(&self, data: StaticData) -> Option<u32> {
        *self.goid_offset.get_or_init(|| go_runtime::goid_offset(data))
    }
}

fn wrappers(table: &GoTable) -> BTreeSet<u64> {
    // The `funcID` of wrappers differs between releases. It is the most common one, since every
    // other nonzero `funcID` belongs to a single function.
    let mut counts = [0usize; 256];
    table.functions().for_each(|function| counts[usize::from(function.func_id())] += 1);
    let wrapper = (1..=u8::MAX).max_by_key(|&func_id| counts[usize::from(func_id)]);
    let (wrappers, others): (Vec<_>, Vec<_>) =
        table.functions().partition(|function| Some(function.func_id()) == wrapper);
    // `F[int]` passes the call on to `F[go.shape.int]`.
    let general =
        |function: &GoFunction| functions::without_arguments(&text::from_bytes(function.name));
    let names: HashSet<_> = others.iter().map(general).collect();
    let namesakes = wrappers.iter().filter(|function| names.contains(&general(function)));
    namesakes.map(|function| function.extent.start).collect()
}
