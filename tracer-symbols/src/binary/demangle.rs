//! Turns C++ and Rust symbols into the names in their source.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use tracer_format::text;

/// Back-references let a short symbol expand without end, so a name that grows past this size stays
/// mangled.
const MAX_BYTES: usize = 16 << 10;

/// Returns the demangled name, or `raw` itself if it is not mangled.
pub(crate) fn demangle(raw: &[u8]) -> String {
    let name = rust(raw, false).or_else(|| cpp(raw, DemangleOptions::new()));
    name.unwrap_or_else(|| text::from_bytes(raw))
}

/// Returns the demangled name without its parameters or return type.
pub(crate) fn bare(raw: &[u8]) -> Option<String> {
    rust(raw, false).or_else(|| cpp(raw, DemangleOptions::new().no_params().no_return_type()))
}

/// Returns a Rust name with the hash that tells it from others of the same path.
pub(crate) fn with_hash(raw: &[u8]) -> Option<String> {
    rust(raw, true)
}

fn rust(raw: &[u8], hash: bool) -> Option<String> {
    // `rustc_demangle` also accepts these prefixes without the underscore, but in an ELF file such
    // names belong to C.
    if !raw.starts_with(b"_R") && !raw.starts_with(b"_ZN") {
        return None;
    }
    let symbol = rustc_demangle::try_demangle(str::from_utf8(raw).ok()?).ok()?;
    let mut name = Bounded::default();
    if hash { write!(name, "{symbol}") } else { write!(name, "{symbol:#}") }.ok()?;
    Some(name.0)
}

fn cpp(raw: &[u8], options: DemangleOptions) -> Option<String> {
    // `cpp_demangle` also accepts bare types, and would turn a C function `f` into `float`.
    if !raw.starts_with(b"_Z") {
        return None;
    }
    let mut name = Bounded::default();
    cpp_demangle::Symbol::new(raw).ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// A string that refuses to grow past [`MAX_BYTES`].
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        assert_eq!(demangle(b"_ZN5space3fooEib"), "space::foo(int, bool)");
        assert_eq!(demangle(b"_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(
            demangle(b"_ZN4core3fmt5write17h0123456789abcdefE.llvm.123"),
            "core::fmt::write"
        );
        assert_eq!(demangle(b"_RNvCs1234_7mycrate3foo"), "mycrate::foo");
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_Z\xff"), "_Z\\xff");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_mangled() {
        let steps = ('0'..='9').chain('A'..='Z').map(|step| format!("S_IS{step}_S{step}_E"));
        let raw = format!("_Z1f1pIiiE{}", steps.collect::<String>());
        assert_eq!(demangle(raw.as_bytes()), raw);
    }
}
