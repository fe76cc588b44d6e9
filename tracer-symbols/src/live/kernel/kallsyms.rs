//! The kernel's functions at one moment, from `/proc/kallsyms` and `/proc/modules`.

use std::io::BufRead;
use std::ops::Range;

use crate::binary::symbol_table::alias_rank;
use tracer_format::schema::Name;
use tracer_format::text;

/// kallsyms gives no sizes, and a BPF program or a trampoline may be followed by code that it does
/// not list, such as seccomp filters. So an address within this distance of one is named only by
/// its owner, such as `[bpf]`.
const MAX_GENERATED_SIZE: u64 = 4096;
/// The kernel gives a module's code whole pages, which are at least this large.
const PAGE: u64 = 4096;

/// A line of `/proc/modules`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct KernelModule {
    /// The name is in brackets, as in kallsyms.
    name: Name,
    /// This begins with the module's code. Since Linux 6.4 its data lies elsewhere and is counted in
    /// the size all the same, so the end can lie in a neighbor.
    extent: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFrame {
    pub function: Name,
    /// This is `[kernel]`, or a kernel module's name in brackets.
    pub module: Name,
}

#[derive(Default)]
pub(crate) struct Kallsyms {
    entries: Vec<Entry>,
    names: Vec<u8>,
    /// The kernel itself is first.
    owners: Vec<(Name, Owner)>,
}

enum Owner {
    /// These are the addresses of the kernel's own code.
    Kernel(Range<u64>),
    /// The code is known to reach as far as `code_end`.
    Module { module: KernelModule, code_end: u64 },
    /// BPF programs and trampolines have no known size.
    Generated,
    /// This is a module that has gone, or whose addresses are not known.
    Unknown,
}

struct Entry {
    address: u64,
    name: u32,
    /// The length of the name. It is zero for a symbol that is not a function, which only marks the
    /// end of the function before it.
    length: u16,
    owner: u16,
}

impl Kallsyms {
    pub(crate) fn parse(mut kallsyms: impl BufRead, modules: &[KernelModule]) -> Self {
        let owners = vec![("[kernel]".into(), Owner::Kernel(0..0))];
        let mut table = Self { owners, ..Self::default() };
        let mut line = Vec::new();
        while kallsyms.read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            table.add(&line, modules);
            line.clear();
        }
        let Self { entries, names, .. } = &mut table;
        let rank = |entry: &Entry| (entry.length == 0, alias_rank(entry.name(names)));
        entries.sort_by(|a, b| a.address.cmp(&b.address).then_with(|| rank(a).cmp(&rank(b))));
        entries.dedup_by(|next, kept| {
            next.address == kept.address || (next.length, kept.length) == (0, 0)
        });
        entries.shrink_to_fit();
        names.shrink_to_fit();
        table
    }

    fn add(&mut self, line: &[u8], modules: &[KernelModule]) -> Option<()> {
        let mut fields = line.split(u8::is_ascii_whitespace);
        // Addresses that the kernel hides from this user read as zero.
        let address = u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16)
            .ok()
            .filter(|&at| at != 0)?;
        let kind = fields.next()?;
        let mut name = fields.next()?;
        let owner = fields
            .next()
            .filter(|owner| !owner.is_empty())
            .map_or(0, |owner| self.owner(owner, modules));
        match (name, self.owners.first_mut()) {
            (b"_stext", Some((_, Owner::Kernel(text)))) => text.start = address,
            (b"_etext", Some((_, Owner::Kernel(text)))) => text.end = address,
            // These mark the padding before each function, and code and data on arm64.
            _ if name.starts_with(b"__pfx_") || name.starts_with(b"$") => return None,
            _ => {}
        }
        if !matches!(kind, b"t" | b"T" | b"w" | b"W") {
            name = b"";
        } else if let Some((_, Owner::Module { module, code_end })) = self.owners.get_mut(owner)
            && module.extent.contains(&address)
        {
            // Where the last function ends is not known, only that the rest of its page is the module's.
            *code_end = (address | (PAGE - 1)).saturating_add(1).max(*code_end);
        }
        let length = name.len().try_into().ok()?;
        let owner = owner.try_into().ok()?;
        self.entries.push(Entry {
            address,
            name: self.names.len().try_into().ok()?,
            length,
            owner,
        });
        self.names.extend_from_slice(name);
        Some(())
    }

    fn owner(&mut self, name: &[u8], modules: &[KernelModule]) -> usize {
        self.owners.iter().rposition(|(known, _)| known.as_bytes() == name).unwrap_or_else(|| {
            let name = Name::from(text::from_bytes(name));
            let owner = match modules.iter().find(|module| module.name == name) {
                Some(module) => Owner::Module { module: module.clone(), code_end: 0 },
                None if &*name == "[bpf]" || name.starts_with("[__builtin__") => Owner::Generated,
                None => Owner::Unknown,
            };
            self.owners.push((name, owner));
            self.owners.len() - 1
        })
    }

    pub(crate) fn function(&self, address: u64) -> Option<KernelFrame> {
        let before = self.entries.partition_point(|entry| entry.address <= address);
        let entry = self.entries.get(before.checked_sub(1)?).filter(|entry| entry.length > 0)?;
        let (name, owner) = self.owners.get(usize::from(entry.owner))?;
        let own_name = || text::from_bytes(entry.name(&self.names)).into();
        let function = match owner {
            Owner::Kernel(code) if code.contains(&address) => own_name(),
            Owner::Module { module, code_end }
                if module.extent.contains(&address) && address < *code_end =>
            {
                own_name()
            }
            Owner::Generated if address - entry.address < MAX_GENERATED_SIZE => name.clone(),
            _ => return None,
        };
        Some(KernelFrame { function, module: name.clone() })
    }

    /// Returns whether `address` is in the kernel's own code, which never changes.
    pub(crate) fn is_fixed(&self, address: u64) -> bool {
        matches!(self.owners.first(), Some((_, Owner::Kernel(code))) if code.contains(&address))
    }

    /// Stops naming the modules that are not among `loaded`.
    pub(crate) fn keep_modules(&mut self, loaded: &[KernelModule]) {
        for (_, owner) in &mut self.owners {
            if matches!(owner, Owner::Module { module, .. } if !loaded.contains(module)) {
                *owner = Owner::Unknown;
            }
        }
    }

    /// Stops naming the generated code that began in `range`.
    pub(crate) fn forget_generated(&mut self, range: &Range<u64>) {
        let first = self.entries.partition_point(|entry| entry.address < range.start);
        let entries = self.entries.iter_mut().skip(first);
        for entry in entries.take_while(|entry| entry.address < range.end) {
            if matches!(self.owners.get(usize::from(entry.owner)), Some((_, Owner::Generated))) {
                entry.length = 0;
            }
        }
    }
}

impl Entry {
    fn name<'a>(&self, names: &'a [u8]) -> &'a [u8] {
        names
            .get(self.name as usize..)
            .and_then(|rest| rest.get(..self.length.into()))
            .unwrap_or_default()
    }
}

impl KernelModule {
    /// Parses `/proc/modules`, whose fields are the name, size, users, dependents, state and address.
    /// A module that is loading or unloading is left out, since it is about to free some of its code.
    pub(crate) fn parse_all(text: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let [name, size, _, _, state, start, ..] = *Vec::from_iter(line.split(' ')) else {
                return None;
            };
            let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
            let extent = start..start.checked_add(size.parse().ok()?)?;
            (state == "Live").then(|| Self { name: format!("[{name}]").into(), extent })
        };
        text.lines().filter_map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_is_named() {
        let kallsyms = "1000 T _stext\n1000 T start\n1100 t __pfx_work\n1110 t work\n1200 T _etext\n1300 D data\n\
            9000 t mount\t[xfs]\n9100 d table\t[xfs]\n8000 t probe\t[nvme]\n20000 t bpf_prog_1\t[bpf]\n";
        let modules =
            "nvme_core 9 1 - Live 0x7000\nnvme 256 0 - Live 0x8000\nxfs 4096 1 - Live 0x9000 (E)\n";
        let table = Kallsyms::parse(kallsyms.as_bytes(), &KernelModule::parse_all(modules));
        let name = |address| {
            table.function(address).map(|frame| format!("{} {}", frame.function, frame.module))
        };
        for (address, expected) in [
            (0x1000, "start [kernel]"),
            (0x11ff, "work [kernel]"),
            (0x80ff, "probe [nvme]"),
            (0x9001, "mount [xfs]"),
            (0x20010, "[bpf] [bpf]"),
        ] {
            assert_eq!(name(address).as_deref(), Some(expected));
        }
        for address in [0, 0xfff, 0x1200, 0x1301, 0x8100, 0x9100, 0x30000, u64::MAX] {
            assert_eq!(name(address), None, "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let table = Kallsyms::parse(
            &b"0000 T _stext\n0000 T work\n0000 T _etext\n0000 t mount\t[xfs]\n"[..],
            &[],
        );
        assert_eq!(table.function(0x10), None);
    }

    #[test]
    fn a_module_s_last_function_does_not_reach_into_a_neighbor() {
        let kallsyms = "9000 t mount\t[xfs]\na010 t last\t[xfs]\n40000 d table\t[xfs]\n\
                        20000 t init\t[nvme]\n30000 t unlisted\t[loop]\n";
        let modules = "xfs 65536 1 - Live 0x9000\nnvme 4096 1 - Loading 0x20000\n";
        let table = Kallsyms::parse(kallsyms.as_bytes(), &KernelModule::parse_all(modules));
        let names = [0xa00f, 0xafff, 0xb000, 0x20000, 0x30000].map(|at| table.function(at));
        let names = names.each_ref().map(|frame| frame.as_ref().map(|frame| &*frame.function));
        assert_eq!(names, [Some("mount"), Some("last"), None, None, None]);
    }
}
