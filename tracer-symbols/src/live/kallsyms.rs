//! Names the kernel's functions, from `/proc/kallsyms`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::thread::{self, JoinHandle};

use crate::address::Address;
use crate::binary::symbol_table::alias_rank;
use tracer_format::schema::Name;
use tracer_format::text;

/// kallsyms gives no sizes, and a BPF program or a trampoline may be followed by code that it does
/// not list, such as seccomp filters. So an address within this distance of one is named only by
/// its owner, such as `[bpf]`.
const MAX_GENERATED_SIZE: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFrame {
    pub function: Name,
    /// This is `[kernel]`, or a kernel module's name in brackets.
    pub module: Name,
}

/// The kernel's symbols, which are read once: in the background, or else when first needed.
#[derive(Default)]
pub(crate) struct KernelSymbols {
    loading: Option<JoinHandle<Kallsyms>>,
    table: Option<Kallsyms>,
}

impl KernelSymbols {
    pub(crate) fn preload(&mut self) {
        if self.table.is_none() && self.loading.is_none() {
            self.loading =
                thread::Builder::new().name("kallsyms".into()).spawn(Kallsyms::load).ok();
        }
    }

    pub(crate) fn function(&mut self, address: Address) -> Option<KernelFrame> {
        let load = || {
            self.loading.take().and_then(|thread| thread.join().ok()).unwrap_or_else(Kallsyms::load)
        };
        self.table.get_or_insert_with(load).function(address.0)
    }
}

#[derive(Default)]
pub(crate) struct Kallsyms {
    entries: Vec<Entry>,
    names: Vec<u8>,
    /// Each owner of symbols, such as a kernel module, with its addresses if they are known. The
    /// kernel itself is first.
    owners: Vec<(Name, Option<Range<u64>>)>,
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
    fn load() -> Self {
        let Ok(file) = File::open("/proc/kallsyms") else { return Self::default() };
        Self::parse(
            BufReader::with_capacity(64 << 10, file),
            &fs::read_to_string("/proc/modules").unwrap_or_default(),
        )
    }

    pub(crate) fn parse(mut kallsyms: impl BufRead, modules: &str) -> Self {
        let mut table = Self { owners: vec![("[kernel]".into(), Some(0..0))], ..Self::default() };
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

    fn add(&mut self, line: &[u8], modules: &str) -> Option<()> {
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
            (b"_stext", Some((_, Some(text)))) => text.start = address,
            (b"_etext", Some((_, Some(text)))) => text.end = address,
            // These mark the padding before each function, and code and data on arm64.
            _ if name.starts_with(b"__pfx_") || name.starts_with(b"$") => return None,
            _ => {}
        }
        if !matches!(kind, b"t" | b"T" | b"w" | b"W") {
            name = b"";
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

    fn owner(&mut self, name: &[u8], modules: &str) -> usize {
        self.owners.iter().rposition(|(known, _)| known.as_bytes() == name).unwrap_or_else(|| {
            let name = text::from_bytes(name);
            let extent =
                modules.lines().find_map(|line| module_extent(line, name.trim_matches(['[', ']'])));
            self.owners.push((name.into(), extent));
            self.owners.len() - 1
        })
    }

    pub(crate) fn function(&self, address: u64) -> Option<KernelFrame> {
        let entry = self
            .entries
            .get(self.entries.partition_point(|entry| entry.address <= address).checked_sub(1)?)?;
        let (module, extent) = self.owners.get(usize::from(entry.owner))?;
        let inside = extent
            .as_ref()
            .map_or(address - entry.address < MAX_GENERATED_SIZE, |all| all.contains(&address));
        (inside && entry.length > 0).then(|| KernelFrame {
            function: match extent {
                Some(_) => text::from_bytes(entry.name(&self.names)).into(),
                None => module.clone(),
            },
            module: module.clone(),
        })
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

/// Parses a line of `/proc/modules`, whose fields are the name, size, users, dependents, state and
/// address.
fn module_extent(line: &str, name: &str) -> Option<Range<u64>> {
    let mut fields = line.strip_prefix(name)?.strip_prefix(' ')?.split(' ');
    let size = fields.next()?.parse().ok()?;
    let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
    Some(start..start.checked_add(size)?)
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
        let table = Kallsyms::parse(kallsyms.as_bytes(), modules);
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
            "",
        );
        assert_eq!(table.function(0x10), None);
    }

    #[test]
    fn the_running_kernel_has_its_scheduler() {
        let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap();
        let address = kallsyms.lines().find_map(|line| line.strip_suffix(" T schedule")).unwrap();
        let address = u64::from_str_radix(address, 16).unwrap();
        let mut kernel = KernelSymbols::default();
        kernel.preload();
        let expected = (address != 0)
            .then(|| KernelFrame { function: "schedule".into(), module: "[kernel]".into() });
        assert_eq!(kernel.function(Address(address + 4)), expected);
    }
}
