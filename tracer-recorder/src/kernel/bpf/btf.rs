//! Looks up field offsets and other facts in the running kernel's type information (BTF). The
//! format is described in the kernel's `Documentation/bpf/btf.rst`.
//!
//! No library does this job: aya keeps its parsed BTF private, and `btf-rs` is under the LGPL and
//! reads all types for each name.

use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::{FxBuildHasher, FxHashMap};

use tracer_format::text::{from_bytes, until_nul};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Types {
    bytes: Vec<u8>,
    names: Range<usize>,
    /// The byte offset of each type, in the order of their ids, which begin at 1.
    starts: Vec<u32>,
    /// The first id for each kind and hash of a name. Only the kinds that are looked up by name are
    /// included.
    ids: FxHashMap<(u32, u64), u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// In a structure, this means that the members' offsets also hold the widths of bit fields.
    flag: bool,
    /// The type's size, or for some kinds the id of the type that it refers to.
    size: u32,
    /// The type's members, values, parameters or variables.
    items: &'a [[u8; 4]],
}

impl<'a> Type<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.as_chunks().0.split_first_chunk()?;
        let [name, info, size] = head.map(u32::from_ne_bytes);
        let kind = info >> 24 & 0x7f;
        let count = info as usize & 0xff_ffff;
        let words = match kind {
            kind::INT | kind::VARIABLE | kind::DECL_TAG => 1,
            kind::ARRAY => 3,
            kind::ENUM | kind::PROTOTYPE => 2 * count,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * count,
            ..=kind::TYPE_TAG => 0,
            _ => return None,
        };
        Some(Self { name, kind, flag: info >> 31 != 0, size, items: rest.get(..words)? })
    }

    fn items<const WORDS: usize>(self) -> impl Iterator<Item = [u32; WORDS]> + use<'a, WORDS> {
        self.items.as_chunks().0.iter().map(|item| item.map(u32::from_ne_bytes))
    }
}

impl Types {
    pub fn read() -> Result<Self> {
        Self::parse(std::fs::read(PATH)?).context("it is damaged, or of a newer kind")
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        const BTF_MAGIC: u16 = 0xeb9f;
        let header = bytes.as_chunks().0.first_chunk()?.map(|it| u32::from_ne_bytes(it) as usize);
        let [magic, length, types_at, types_length, names_at, names_length] = header;
        let section = |at: usize, bytes: usize| length + at..length + at + bytes;
        let mut left = section(types_at, types_length);
        let names = section(names_at, names_length);
        if magic as u16 != BTF_MAGIC || bytes.get(names.clone()).is_none() {
            return None;
        }
        let mut types = Self { bytes, names, starts: Vec::new(), ids: FxHashMap::default() };
        while !left.is_empty() {
            let Type { name, kind, items, .. } = Type::parse(types.bytes.get(left.clone())?)?;
            types.starts.push(left.start as u32);
            left.start += 12 + 4 * items.len();
            if [kind::STRUCT, kind::ENUM, kind::TYPEDEF, kind::SECTION].contains(&kind) {
                let key = (kind, hash(types.name(name)));
                types.ids.entry(key).or_insert(types.starts.len() as u32);
            }
        }
        Some(types)
    }

    fn name(&self, offset: u32) -> &[u8] {
        until_nul(self.bytes[self.names.clone()].get(offset as usize..).unwrap_or_default())
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        Type::parse(&self.bytes[*self.starts.get(id.checked_sub(1)? as usize)? as usize..])
    }

    fn named(&self, kind: u32, name: &str) -> Option<Type<'_>> {
        let found = self.get(*self.ids.get(&(kind, hash(name.as_bytes())))?)?;
        (self.name(found.name) == name.as_bytes()).then_some(found)
    }

    /// Returns the type with any typedefs, qualifiers and tags removed.
    fn plain(&self, id: u32) -> Option<Type<'_>> {
        let chain = std::iter::successors(self.get(id), |it| self.get(it.size));
        chain
            .take(32)
            .find(|it| !matches!(it.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG))
    }

    pub fn size(&self, structure: &str) -> Option<u32> {
        Some(self.named(kind::STRUCT, structure)?.size)
    }

    /// Returns the offset in bits and the type of a field, given a path such as
    /// `task_struct.se.cfs_rq`.
    fn locate(&self, path: &str) -> Option<(u32, Type<'_>)> {
        let mut names = path.split('.');
        let outermost = (0, self.named(kind::STRUCT, names.next()?)?);
        names.try_fold(outermost, |(before, outer), name| {
            self.member(outer, name).map(|(offset, field)| (before + offset, field))
        })
    }

    /// Finds a member by name, also inside anonymous structures and unions.
    fn member(&self, outer: Type, name: &str) -> Option<(u32, Type<'_>)> {
        let mut members =
            matches!(outer.kind, kind::STRUCT | kind::UNION).then(|| outer.items())?;
        members.find_map(|[own_name, id, offset]| {
            let (within, field) = match self.name(own_name) {
                [] => self.member(self.plain(id)?, name)?,
                own_name if own_name == name.as_bytes() => (0, self.plain(id)?),
                _ => return None,
            };
            Some((within + if outer.flag { offset & 0xff_ffff } else { offset }, field))
        })
    }

    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        Some(self.locate(path)?.0)
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        Some(self.bit_offset(path)? / 8)
    }

    pub fn array_len(&self, path: &str) -> Option<usize> {
        let array = self.locate(path).filter(|(_, field)| field.kind == kind::ARRAY)?.1;
        array.items().next().map(|[_, _, length]| length as usize)
    }

    pub fn enum_value(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut values = self.named(kind::ENUM, enumeration)?.items();
        values
            .find_map(|[own_name, value]| (self.name(own_name) == name.as_bytes()).then_some(value))
    }

    /// Returns a variable's offset in the per-CPU area.
    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        self.named(kind::SECTION, ".data..percpu")?.items().find_map(|[id, offset, _]| {
            (self.name(self.get(id)?.name) == variable.as_bytes()).then_some(offset)
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = String> {
        let all = (1..=self.starts.len() as u32).filter_map(|id| self.get(id));
        all.filter(|it| it.kind == kind::FUNCTION).map(|it| from_bytes(self.name(it.name)))
    }

    /// Returns how many arguments a tracepoint has, or `None` if there is no such tracepoint.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let pointer = self.plain(self.named(kind::TYPEDEF, &format!("btf_trace_{name}"))?.size)?;
        let function = self.plain(pointer.size).filter(|_| pointer.kind == kind::POINTER)?;
        // The first parameter is the tracepoint's private data, and not an argument.
        function.items::<2>().count().checked_sub(1)
    }
}

fn hash(name: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&FxBuildHasher, name)
}

/// The expected values come from the kernel's user-space ABI, which never changes.
#[test]
fn types_are_as_the_kernels_headers_say() {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_attr;

    let types = Types::read().unwrap();
    assert_eq!(types.size("rusage"), Some(size_of::<libc::rusage>() as u32));
    let in_a_union = offset_of!(perf_event_attr, __bindgen_anon_1) as u32;
    assert_eq!(types.offset("perf_event_attr.sample_freq"), Some(in_a_union));
    assert_eq!(types.bit_offset("perf_event_attr.inherit"), Some(40 * 8 + 1));
    assert_eq!(types.offset("rusage.ru_stime.tv_usec"), Some(24));
    assert_eq!(types.array_len("new_utsname.release"), Some(65));
    assert_eq!(types.enum_value("bpf_map_type", "BPF_MAP_TYPE_RINGBUF"), Some(27));
    assert_eq!(types.tracepoint_arguments("sched_process_exec"), Some(3));
    assert!(types.per_cpu_offset("runqueues").is_some());
    assert_eq!((types.offset("rusage.nothing"), types.tracepoint_arguments("no")), (None, None));
    for length in [0, 23, 24, 4097] {
        assert!(Types::parse(types.bytes[..length].to_vec()).is_none());
    }
}
