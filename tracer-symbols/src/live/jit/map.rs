//! Parses a perf map, whose lines are `START SIZE name` with the numbers in hexadecimal. A later
//! line replaces those that it overlaps.

use std::collections::BTreeMap;

use tracer_format::schema::Name;
use tracer_format::text;

/// The memory that an entry takes besides its name.
const ENTRY_BYTES: usize = 96;

pub(crate) struct Function {
    pub start: u64,
    pub end: u64,
    pub name: Name,
    /// An earlier line gave some of these addresses to another function.
    pub has_replaced: bool,
}

#[derive(Default)]
pub(crate) struct PerfMap {
    /// The functions, keyed by their start addresses.
    functions: BTreeMap<u64, Function>,
    bytes: usize,
}

impl PerfMap {
    /// Adds the complete lines of `text`, and returns how many bytes they take.
    pub(crate) fn extend(&mut self, text: &[u8]) -> usize {
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for (start, end, name) in text[..whole].split(|&byte| byte == b'\n').filter_map(parse) {
            let mut has_replaced = false;
            while let Some((&key, old)) =
                self.functions.range(..end).next_back().filter(|(_, old)| old.end > start)
            {
                has_replaced |= old.has_replaced || old.name != name;
                self.bytes -= ENTRY_BYTES + old.name.len();
                self.functions.remove(&key);
            }
            self.bytes += ENTRY_BYTES + name.len();
            self.functions.insert(start, Function { start, end, name, has_replaced });
        }
        whole
    }

    pub(crate) fn find(&self, address: u64) -> Option<&Function> {
        let (_, function) = self.functions.range(..=address).next_back()?;
        (address < function.end).then_some(function)
    }

    pub(crate) fn function(&self, address: u64) -> Option<Name> {
        Some(self.find(address)?.name.clone())
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

fn parse(line: &[u8]) -> Option<(u64, u64, Name)> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let start = number()?;
    let size = number().filter(|&size| size > 0)?;
    let name = Some(fields.next()?.trim_ascii()).filter(|name| !name.is_empty())?;
    let name = text::from_bytes(name.get(..4096).unwrap_or(name));
    Some((start, start.checked_add(size)?, name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_win_and_a_partial_line_is_not_consumed() {
        let mut map = PerfMap::default();
        let text = b"100 20 old\n0x0200 0x10 int Kept.run(int, int)\nnoise\n110 8 new\n300 8 hal";
        assert_eq!(map.extend(text), text.len() - "300 8 hal".len());
        let names = [0x100, 0x117, 0x118, 0x20f, 0x210, 0x300].map(|at| map.function(at));
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [None, Some("new"), None, Some("int Kept.run(int, int)"), None, None]
        );
    }
}
