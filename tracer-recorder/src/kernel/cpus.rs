//! The machine's CPUs, as sysfs lists them.

use anyhow::{Context, Result};

/// Returns the CPUs that can ever come online.
pub fn possible() -> Result<Vec<u32>> {
    read("possible")
}

/// Returns the CPUs that are plugged in, whether online or not.
pub fn present() -> Result<Vec<u32>> {
    read("present")
}

pub fn online() -> Result<Vec<u32>> {
    read("online")
}

fn read(set: &str) -> Result<Vec<u32>> {
    let path = format!("/sys/devices/system/cpu/{set}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    parse(&text).with_context(|| format!("{path} holds {text:?}, which is not a list of CPUs"))
}

pub(super) fn parse(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_have_holes() {
        assert_eq!(super::parse("0,2-4,7\n"), Some(vec![0, 2, 3, 4, 7]));
        assert_eq!(super::parse("0-"), None);
    }
}
