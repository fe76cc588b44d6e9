//! Spells the names of methods and of the JVM's stubs.

use tracer_format::schema::Name;

/// Returns `com.shop.Cart.total` for the class `com/shop/Cart` and the method `total`.
pub(super) fn of_method(class: &str, method: &str) -> Name {
    format!("{}.{method}", without_identity(class).replace('/', ".")).into()
}

/// A hidden class's name ends with its address, and a lambda's with a serial number before that.
/// Both differ from run to run.
fn without_identity(class: &str) -> &str {
    let class = match class.rsplit_once("+0x") {
        Some((name, address)) if address.bytes().all(|it| it.is_ascii_hexdigit()) => name,
        _ => class,
    };
    let unnumbered = class.trim_end_matches(|it: char| it.is_ascii_digit()).strip_suffix('$');
    unnumbered.filter(|name| name.ends_with("$$Lambda")).unwrap_or(class)
}

/// Returns the name of a frame in a stub or a codelet. It is the same in each release and compiler.
pub(super) fn of_stub(name: &str) -> Name {
    let prefixes = ["C1 Runtime ", "C2 Runtime ", "Shared Runtime ", "_"];
    let suffixes = [" Runtime1 stub", "_Java", "_blob", "_stub"];
    let name = prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let name = suffixes.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name);
    let is_allocation =
        ["new_", "fast_new_", "multianewarray"].iter().any(|it| name.starts_with(it));
    let name = match name {
        "monitorenter_nofpu" | "complete_monitor_locking" => "monitorenter",
        "monitorexit_nofpu" => "monitorexit",
        "SafepointBlob" | "safepoint entry points" => "safepoint",
        "DeoptimizationBlob" | "UncommonTrapBlob" => "deoptimize",
        "ExceptionBlob" => "exception",
        "I2C/C2I adapters" => "adapter",
        "vtable chunks" => "vtable",
        "new" | "newarray" | "anewarray" => "allocation",
        _ if is_allocation => "allocation",
        _ if name.starts_with("StubRoutines") => "intrinsic",
        _ if name.starts_with("upcall") => "upcall",
        _ => name,
    };
    format!("[jvm {name}]").into()
}

/// Decodes the modified UTF-8 of class files, which encodes each UTF-16 unit by itself. Returns `None`
/// if the bytes are not that.
pub(super) fn decode(mut bytes: &[u8]) -> Option<String> {
    let mut units = Vec::with_capacity(bytes.len());
    while let Some(&first) = bytes.split_off_first() {
        let (bits, more) = match first {
            0x01..0x80 => (first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            0xe0..0xf0 => (first & 0x0f, 2),
            _ => return None,
        };
        let append = |unit: u16, byte: &u8| {
            (byte & 0xc0 == 0x80).then_some(unit << 6 | u16::from(byte & 0x3f))
        };
        units.push(bytes.split_off(..more)?.iter().try_fold(bits.into(), append)?);
    }
    Some(String::from_utf16_lossy(&units))
}
