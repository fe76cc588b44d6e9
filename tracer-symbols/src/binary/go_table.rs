//! Parses `pclntab`, Go's own table of functions, as Go 1.18 and later write it. Stripping does not
//! remove it.

use std::ops::Range;

use tracer_format::text::until_nul;

pub(crate) const MAX_BYTES: u64 = 128 << 20;
const MAX_NAME: usize = 16 << 10;
/// At most this many entries are read of one function's table of frame sizes, lines or the like.
const MAX_STEPS: usize = 1 << 16;
/// These are the bits of `runtime._func.flag`.
pub(crate) const TOP_FRAME: u8 = 1;
pub(crate) const SP_WRITE: u8 = 2;
const ASSEMBLY: u8 = 4;

pub(crate) struct GoTable {
    bytes: Vec<u8>,
    /// The address that function entries are relative to.
    pub text: u64,
    /// The size of the shortest instruction, which is the unit of distances in `pcsp` tables.
    quantum: u32,
    count: usize,
    /// These three are the offsets in `bytes` of `funcnametab`, `pctab` and `functab`.
    names: usize,
    values: usize,
    functions: usize,
    /// The offset of the flags within a function's record, which depends on the Go release.
    flags: usize,
}

pub(crate) struct GoFunction<'a> {
    pub name: &'a [u8],
    /// The function's addresses, including the padding after it.
    pub extent: Range<u64>,
    table: &'a GoTable,
    /// The offset of its `runtime._func` in the table.
    record: usize,
    /// The distance from the function's entry to the address by which it was looked up.
    offset: u32,
}

impl GoTable {
    pub(crate) fn parse(bytes: Vec<u8>) -> Option<Self> {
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

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn u32_at(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub(crate) fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // `functab` holds pairs of an entry and a record's offset, followed by the end of the last
        // function.
        let pairs = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..self.count)?;
        let entry = |&[a, b, c, d, ..]: &[u8; 8]| u32::from_le_bytes([a, b, c, d]);
        let index = pairs.partition_point(|pair| entry(pair) <= offset).checked_sub(1)?;
        let function = self.nth(index).filter(|function| function.extent.contains(&address))?;
        Some(GoFunction { offset: (address - function.extent.start) as u32, ..function })
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).map_while(|index| self.nth(index))
    }

    /// Returns the names of all functions, including inlined ones, each ended by a zero byte.
    pub(crate) fn names(&self) -> &[u8] {
        self.bytes.get(self.names..self.values).unwrap_or_default()
    }

    fn nth(&self, index: usize) -> Option<GoFunction<'_>> {
        let pair = self.functions + index * 8;
        let address = |at| self.text.checked_add(self.u32_at(at)?.into());
        let record = self.functions + self.u32_at(pair + 4)? as usize;
        let name = self.bytes.get(self.names + self.u32_at(record + 4)? as usize..)?;
        let name = until_nul(name.get(..MAX_NAME).unwrap_or(name));
        let extent = address(pair)?..address(pair + 8)?;
        Some(GoFunction { name, extent, table: self, record, offset: 0 })
    }
}

impl GoFunction<'_> {
    pub(crate) fn flags(&self) -> Option<u8> {
        self.table.bytes.get(self.record + self.table.flags).copied()
    }

    pub(crate) fn is_assembly(&self) -> bool {
        self.flags().is_none_or(|flags| flags & ASSEMBLY != 0)
    }

    /// Returns Go's `funcID`, which is zero unless the runtime treats the function specially. The
    /// values differ between releases.
    pub(crate) fn func_id(&self) -> u8 {
        self.table.bytes.get(self.record + self.table.flags - 1).copied().unwrap_or(0)
    }

    /// Returns the address at which the function resumes after one of its deferred calls has
    /// recovered from a panic.
    pub(crate) fn recovery_address(&self) -> Option<u64> {
        let offset = self.table.u32_at(self.record + 12).filter(|&offset| offset != 0)?;
        self.extent.start.checked_add(offset.into())
    }

    /// Returns the size of the frame at the address that was looked up, from the `pcsp` table.
    pub(crate) fn frame_size(&self) -> Option<i32> {
        self.value(self.field(16)?)
    }

    /// Returns what the table at the offset `start` of `pctab` holds for the address that was looked
    /// up, as `runtime.pcvalue` does.
    pub(crate) fn value(&self, start: u32) -> Option<i32> {
        let table = self.table;
        let start = Some(start).filter(|&start| start != 0)?;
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
        let mut current = -1i32;
        let mut end = 0u32;
        for step in 0..MAX_STEPS {
            let change = varint().filter(|&change| change != 0 || step == 0)?;
            current = current.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            end =
                end.checked_add(varint()?.checked_mul(table.quantum).filter(|&bytes| bytes != 0)?)?;
            if self.offset < end {
                return Some(current);
            }
        }
        None
    }

    /// Returns the 32 bits at this offset of `runtime._func`.
    pub(crate) fn field(&self, offset: usize) -> Option<u32> {
        self.table.u32_at(self.record + offset)
    }

    /// Returns the offset in `pctab` of one of the function's `PCDATA` tables.
    pub(crate) fn pcdata(&self, index: usize) -> Option<u32> {
        (index < self.field(28)? as usize).then_some(())?;
        self.field(self.table.flags + 3 + 4 * index).filter(|&start| start != 0)
    }

    /// Returns the offset from `moduledata.gofunc` of one of the function's `FUNCDATA`.
    pub(crate) fn funcdata(&self, index: usize) -> Option<u32> {
        let count = *self.table.bytes.get(self.record + self.table.flags + 2)?;
        (index < count.into()).then_some(())?;
        let index = self.field(28)? as usize + index;
        self.field(self.table.flags + 3 + 4 * index).filter(|&offset| offset != u32::MAX)
    }
}

impl GoTable {
    pub(crate) fn is_before_go_1_20(&self) -> bool {
        self.bytes.first() == Some(&0xf0)
    }

    /// Returns the name at this offset of `funcnametab`, if one begins there.
    pub(crate) fn function_name(&self, offset: u32) -> Option<&[u8]> {
        let at = self.names + offset as usize;
        (at < self.values && self.bytes.get(at.checked_sub(1)?) == Some(&0)).then_some(())?;
        self.string_at(at)
    }

    /// Returns the file that has this index in `cutab`, which leads to `filetab`.
    pub(crate) fn file_name(&self, index: u32) -> Option<&[u8]> {
        let start = |word: usize| Some(self.u32_at(8 * word)? as usize);
        let offset = self.u32_at(start(5)? + 4 * index as usize)?;
        self.string_at(start(6)? + offset as usize)
    }

    fn string_at(&self, at: usize) -> Option<&[u8]> {
        let rest = self.bytes.get(at..)?;
        Some(until_nul(rest.get(..MAX_NAME).unwrap_or(rest))).filter(|text| !text.is_empty())
    }
}
