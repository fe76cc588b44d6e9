//! Go's own table of functions, which stripping leaves: `pclntab`, as Go 1.18 and later write it.

use std::fs::File;
use std::ops::Range;

use super::elf::{self, Elf};
use super::unwind::{ARM64, Layout, Register, Rule, Saved};
use tracer_format::text::until_nul;

pub const MAX_BYTES: u64 = 128 << 20;
const MAX_NAME: usize = 16 << 10;
/// Of one function's table of stack sizes.
const MAX_STEPS: usize = 1 << 16;
const TOP_FRAME: u8 = 1;
const SP_WRITE: u8 = 2;
const ASSEMBLY: u8 = 4;

/// Where goroutines and threads begin. `mcall` starts the scheduler on an empty stack.
const OUTERMOST: [&[u8]; 4] =
    [b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go", b"runtime.mcall"];

pub struct GoTable {
    bytes: Vec<u8>,
    /// The address that entries count from.
    pub text: u64,
    /// The size of the shortest instruction.
    quantum: u32,
    count: usize,
    names: usize,
    values: usize,
    functions: usize,
    /// Where in a function's record its flags are.
    flags: usize,
}

pub struct Function<'a> {
    pub name: &'a [u8],
    /// With the padding after it.
    pub extent: Range<u64>,
    table: &'a GoTable,
    record: usize,
    /// From its entry to the address that it was found by.
    offset: u32,
}

impl GoTable {
    pub fn read(file: &File, elf: &Elf) -> Option<Self> {
        let section = elf.sections_named(file, |name| name.ends_with(b".gopclntab")).pop();
        let section = section.filter(|section| section.size <= MAX_BYTES)?;
        let mut table = Self::parse(elf::read_at(file, section.offset, section.size)?)?;
        if table.text == 0 {
            // It is left to a relocation. The section starts there too, unless C code comes first.
            table.text = elf.sections_named(file, |name| name == b".text").pop()?.address;
            table.function(elf.entry).filter(|entry| entry.name.starts_with(b"_rt0_"))?;
        }
        Some(table)
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let &[version, 0xff, 0xff, 0xff, 0, 0, quantum, 8] = bytes.first_chunk()? else {
            return None;
        };
        let word = |index: usize| Some(u64::from_le_bytes(*bytes.get(index * 8..)?.first_chunk()?));
        let within = |index| usize::try_from(word(index)?).ok().filter(|&at| at < bytes.len());
        Some(Self {
            text: word(3)?,
            quantum: quantum.into(),
            count: within(1)?,
            names: within(4)?,
            values: within(7)?,
            functions: within(8)?,
            flags: match version {
                0xf0 => 37,
                0xf1 => 41,
                _ => return None,
            },
            bytes,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn number(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub fn function(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // Pairs of an entry and a record, and then where the last function ends.
        let pairs = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..self.count)?;
        let entry = |&[a, b, c, d, ..]: &[u8; 8]| u32::from_le_bytes([a, b, c, d]);
        let index = pairs.partition_point(|pair| entry(pair) <= offset).checked_sub(1)?;
        let function = self.nth(index).filter(|function| function.extent.contains(&address))?;
        Some(Function { offset: (address - function.extent.start) as u32, ..function })
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.count).map_while(|index| self.nth(index))
    }

    /// The names of all functions, and of those that were inlined, each ended by a zero.
    pub fn names(&self) -> &[u8] {
        self.bytes.get(self.names..self.values).unwrap_or_default()
    }

    fn nth(&self, index: usize) -> Option<Function<'_>> {
        let pair = self.functions + index * 8;
        let address = |at| self.text.checked_add(self.number(at)?.into());
        let record = self.functions + self.number(pair + 4)? as usize;
        let name = self.bytes.get(self.names + self.number(record + 4)? as usize..)?;
        let name = until_nul(name.get(..MAX_NAME).unwrap_or(name));
        let extent = address(pair)?..address(pair + 8)?;
        Some(Function { name, extent, table: self, record, offset: 0 })
    }
}

impl Function<'_> {
    pub fn is_assembly(&self) -> bool {
        let flags = self.table.bytes.get(self.record + self.table.flags);
        flags.is_none_or(|flags| flags & ASSEMBLY != 0)
    }

    /// Zero unless the runtime treats it specially. The numbers differ between releases.
    pub fn role(&self) -> u8 {
        self.table.bytes.get(self.record + self.table.flags - 1).copied().unwrap_or(0)
    }

    /// Where it goes on after one of its deferred calls has recovered from a panic.
    pub fn recovery(&self) -> Option<u64> {
        let offset = self.table.number(self.record + 12).filter(|&offset| offset != 0)?;
        self.extent.start.checked_add(offset.into())
    }

    /// `None` for C code that Go's linker took in.
    pub fn rule(&self) -> Option<Rule> {
        if OUTERMOST.contains(&self.name) {
            return Some(Rule::Outermost);
        }
        let flags = self.table.bytes.get(self.record + self.table.flags)?;
        // The signal handler, which the kernel starts on a stack of its own.
        if flags & TOP_FRAME != 0 || self.name == b"runtime.sigtramp" {
            return Some(Rule::Stop);
        }
        if flags & SP_WRITE != 0 {
            return Some(Rule::SwitchesStacks);
        }
        let size = self.frame_size()?;
        // The signal handler makes it look as if these had been called.
        let interrupted = matches!(self.name, b"runtime.asyncPreempt" | b"runtime.sigpanic");
        let (size, return_address) = match (ARM64, size) {
            (false, _) => (size.checked_add(8)?, Saved::InFrame(-8)),
            (true, _) if interrupted => return Some(Rule::Stop),
            (true, 0) => (0, Saved::Unchanged),
            (true, _) => (size, Saved::At(Register::Sp, 0)),
        };
        Some(Rule::Layout(Layout {
            frame: (Register::Sp, size),
            indirect: None,
            return_address,
            fp: Saved::Lost,
            bx: Saved::Lost,
            interrupted,
        }))
    }

    /// As `runtime.pcvalue` reads the `pcsp` table.
    pub fn frame_size(&self) -> Option<i32> {
        let table = self.table;
        let start = table.number(self.record + 16).filter(|&start| start != 0)?;
        let mut bytes = table.bytes.get(table.values + start as usize..)?.iter();
        let mut varint = || {
            let mut value = 0u32;
            for shift in (0..32).step_by(7) {
                let byte = bytes.next()?;
                value |= u32::from(byte & 0x7f) << shift;
                if byte & 0x80 == 0 {
                    return Some(value);
                }
            }
            None
        };
        let (mut size, mut end) = (-1i32, 0u32);
        for step in 0..MAX_STEPS {
            let change = varint().filter(|&change| change != 0 || step == 0)?;
            size = size.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            end = end.checked_add(varint()?.checked_mul(table.quantum)?)?;
            if self.offset < end {
                return Some(size);
            }
        }
        None
    }
}
