//! Finds a JVM's version in its file.

use std::fmt;
use std::ops::RangeInclusive;

use memchr::memmem;
use tracer_format::text;

use crate::binary::elf;
use crate::runtimes::Binary;

/// The JVM's table gives offsets, but not what they mean, and that changes between releases.
const KNOWN: RangeInclusive<u32> = 8..=25;
const MAX_SEARCHED_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    /// The feature release, such as 17.
    pub major: u32,
    /// The digits and dots of the whole version.
    pub number: String,
    /// Whether this is the interpreter in C++ that generates no code.
    pub is_zero: bool,
}

impl Version {
    pub(super) fn of(binary: &Binary) -> Option<Self> {
        let sections = binary.elf.sections_named(binary.file, |name| name == b".rodata");
        let data = sections.first()?;
        Self::find(&elf::read_at(binary.file, data.offset, data.size.min(MAX_SEARCHED_BYTES))?)
    }

    /// Looks for the line of `java -Xinternalversion`, which begins like
    /// `OpenJDK 64-Bit Server VM (17.0.15+6) for linux-amd64 JRE (17.0.15+6)`.
    pub(super) fn find(data: &[u8]) -> Option<Self> {
        let middle = memmem::find(data, b") for linux-")?;
        let start = memchr::memrchr(0, &data[..middle]).map_or(0, |nul| nul + 1);
        let line = std::str::from_utf8(text::until_nul(&data[start..])).ok()?;
        let (product, rest) = line.split_once(" VM (")?;
        // Java 8's JVM has a version of its own, which is 25.
        let release = rest.find("(1.8.0").map_or(rest, |at| &rest[at + 1..]);
        let is_part = |it: &char| it.is_ascii_digit() || matches!(it, '.' | '_');
        let number = String::from_iter(release.chars().take_while(is_part).take(32));
        let major = number.strip_prefix("1.").unwrap_or(&number).split('.').next()?.parse().ok()?;
        Some(Self { major, number, is_zero: product.ends_with("Zero") })
    }

    pub(super) fn check(&self, binary: &Binary) -> Result<(), String> {
        let (oldest, newest) = KNOWN.into_inner();
        let reason = if !KNOWN.contains(&self.major) {
            format!("only versions {oldest} to {newest} are known")
        } else if self.is_zero || !binary.elf.is_64 {
            "32-bit and Zero builds are not supported".into()
        } else {
            return Ok(());
        };
        Err(self.refusal(&reason))
    }

    pub(super) fn refusal(&self, reason: &str) -> String {
        format!("{self} has no Java frames: {reason}")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "HotSpot {}", self.number)
    }
}
