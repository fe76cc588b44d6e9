//! Examines a binary that holds V8.

use std::sync::Arc;

use super::builtins::Builtins;
use super::layout::Layout;
use super::process::{V8Build, V8Process, notice};
use crate::binary::elf::{self, Symbol};
use crate::runtimes::{Binary, Build, Runtime};

const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
const MAX_BYTECODE_SIZES: u32 = 3 * 256;
const MAX_NAME_BYTES: u64 = 64 << 20;

pub(super) fn examine(binary: &Binary) -> Result<Arc<dyn Build>, String> {
    match read(binary) {
        Ok(build) => Ok(Arc::new(build)),
        Err(reason) => Err(notice(&reason)),
    }
}

fn read(binary: &Binary) -> Result<V8Build, String> {
    let integer = |name: &str| {
        let address = binary.symbol(name)?.address;
        // A constant that is 0 can lie in `.bss`, which is not in the file.
        Some(binary.elf.read_loaded(binary.file, address).map_or(0, i32::from_le_bytes))
    };
    let part = |name| Some(integer(&format!("_ZN2v88internal7Version6{name}_E"))? as u32);
    let number = part("major").zip(part("minor"));
    let (major, minor) =
        number.ok_or("this build of V8 does not export its version, as Node does")?;
    let name = format!("V8 {major}.{minor}");
    let layout = Layout::new((major, minor), &|name| integer(&format!("v8dbg_{name}")));
    let mut layout = layout.map_err(|reason| format!("{name} {reason}"))?;
    let builtins = Builtins::find(binary, layout.version.builtins_alignment);
    let builtins =
        builtins.ok_or_else(|| format!("{name} has its builtins in an unknown place"))?;
    layout.bytecode_sizes = bytecode_sizes(binary).unwrap_or_default();
    Ok(V8Build { name, layout, builtins })
}

fn bytecode_sizes(binary: &Binary) -> Option<Vec<u8>> {
    let symbol = binary.symbol(BYTECODE_SIZES).or_else(|| unexported(binary, BYTECODE_SIZES));
    let symbol = symbol.filter(|symbol| symbol.size <= MAX_BYTECODE_SIZES)?;
    let (offset, _) = binary.elf.locate(&symbol.extent())?;
    elf::read_at(binary.file, offset.0, symbol.size.into())
}

fn unexported(binary: &Binary, name: &str) -> Option<Symbol> {
    let (table, names) = binary.elf.symbol_tables().last()?;
    let strings = elf::read_at(binary.file, names.offset, names.size.min(MAX_NAME_BYTES))?;
    let at = names.offset + memchr::memmem::find(&strings, format!("{name}\0").as_bytes())? as u64;
    let mut found = None;
    binary.elf.symbols_of(binary.file, table, names, &mut |symbol| {
        if symbol.name == at {
            found = Some(symbol);
        }
    });
    found
}

impl Build for V8Build {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(V8Process::new(self, bias))
    }
}
