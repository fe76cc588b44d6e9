//! Parses where a static probe's arguments are: a size, `@`, and an operand for the assembler.

use tracer_common::probes::Operand;

#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    X86,
    Arm64,
}

/// The registers in the order of `pt_regs`, each with its names for 8, 4, 2 and 1 bytes.
const X86_REGISTERS: [[&str; 4]; 20] = [
    ["r15", "r15d", "r15w", "r15b"],
    ["r14", "r14d", "r14w", "r14b"],
    ["r13", "r13d", "r13w", "r13b"],
    ["r12", "r12d", "r12w", "r12b"],
    ["rbp", "ebp", "bp", "bpl"],
    ["rbx", "ebx", "bx", "bl"],
    ["r11", "r11d", "r11w", "r11b"],
    ["r10", "r10d", "r10w", "r10b"],
    ["r9", "r9d", "r9w", "r9b"],
    ["r8", "r8d", "r8w", "r8b"],
    ["rax", "eax", "ax", "al"],
    ["rcx", "ecx", "cx", "cl"],
    ["rdx", "edx", "dx", "dl"],
    ["rsi", "esi", "si", "sil"],
    ["rdi", "edi", "di", "dil"],
    [""; 4],
    [""; 4],
    [""; 4],
    [""; 4],
    ["rsp", "esp", "sp", "spl"],
];
const X86_IP: u8 = 16;
const ARM64_SP: u8 = 31;

/// A function that returns the address of a named variable.
type Variables<'a> = &'a dyn Fn(&str) -> Option<u64>;

/// Splits a note's arguments at spaces, except those within brackets.
pub(crate) fn split(arguments: &str) -> Vec<&str> {
    let mut inside = false;
    let parts = arguments.split(|letter| {
        inside = matches!(letter, '[' | '(') || (inside && !matches!(letter, ']' | ')'));
        letter == ' ' && !inside
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// Parses one argument of the probe at the address `site`. Returns `None` for what a probe cannot
/// read, such as a vector register or a thread-local variable.
pub(crate) fn parse(
    text: &str,
    syntax: Syntax,
    site: u64,
    variables: Variables,
) -> Option<Operand> {
    // The oldest notes give no size. A float has an `f` after its size, and is recorded as its
    // bits.
    let (size, place) = text.split_once('@').unwrap_or(("-8", text));
    let size: i8 = size.strip_suffix('f').unwrap_or(size).parse().ok()?;
    let operand = match syntax {
        Syntax::X86 => x86(place, site, variables)?,
        Syntax::Arm64 => arm64(place, variables)?,
    };
    let (size, signed) = (size.unsigned_abs(), (size < 0).into());
    matches!(size, 1 | 2 | 4 | 8).then_some(Operand { size, signed, ..operand })
}

fn x86(place: &str, site: u64, variables: Variables) -> Option<Operand> {
    let register = |name: &str, widths: usize| {
        let name = name.trim().strip_prefix('%').filter(|name| !name.is_empty())?;
        X86_REGISTERS.iter().position(|names| names[..widths].contains(&name)).map(|at| at as u8)
    };
    if let Some(value) = place.strip_prefix('$') {
        return sum(value, variables).map(|(value, _)| Operand::constant(value));
    }
    if let &[b'%', letter @ b'a'..=b'd', b'h'] = place.as_bytes() {
        let whole = register(&format!("%r{}x", char::from(letter)), 1)?;
        return Some(Operand { shift: 8, ..Operand::register(whole) });
    }
    if place.starts_with('%') {
        return register(place, 4).map(Operand::register);
    }
    let (displacement, registers) = match place.split_once('(') {
        Some((displacement, rest)) => (displacement, rest.strip_suffix(')')?),
        None => (place, ""),
    };
    let (displacement, named) =
        if displacement.is_empty() { (0, false) } else { sum(displacement, variables)? };
    if registers == "%rip" {
        return named.then(|| Operand::memory(X86_IP, displacement.wrapping_sub(site as i64)));
    }
    let mut parts = registers.split(',').map(str::trim);
    let mut next = || match parts.next() {
        None | Some("") => Some(Operand::NO_REGISTER),
        Some(name) => register(name, 1),
    };
    let base = next()?;
    let index = next()?;
    let scale = parts
        .next()
        .map_or(Some(0), |scale| ["1", "2", "4", "8"].iter().position(|&known| known == scale))?;
    let operand = Operand { index, scale: scale as u8, ..Operand::memory(base, displacement) };
    parts.next().is_none().then_some(operand)
}

fn arm64(place: &str, variables: Variables) -> Option<Operand> {
    let register = |name: &str, prefixes: &[char]| match name {
        "sp" => Some(ARM64_SP),
        _ => name.strip_prefix(prefixes)?.parse().ok().filter(|&number| number < ARM64_SP),
    };
    let immediate = |text: &str| {
        let text = text.strip_prefix('#').unwrap_or(text);
        match text.strip_prefix(":lo12:") {
            Some(address) => sum(address, variables).map(|(address, _)| address & 0xfff),
            None => number(text),
        }
    };
    let Some(inside) = place.strip_prefix('[') else {
        return match place {
            "xzr" | "wzr" => Some(Operand::constant(0)),
            _ => (register(place, &['x', 'w']).map(Operand::register))
                .or_else(|| immediate(place).map(Operand::constant)),
        };
    };
    let parts: Vec<_> = inside.strip_suffix(']')?.split(',').map(str::trim).collect();
    let base = register(parts.first()?, &['x'])?;
    let indexed = |index, scale| {
        Some(Operand { index: register(index, &['x'])?, scale, ..Operand::memory(base, 0) })
    };
    match parts[1..] {
        [] => Some(Operand::memory(base, 0)),
        [offset] => indexed(offset, 0).or_else(|| Some(Operand::memory(base, immediate(offset)?))),
        [index, shift] => match immediate(shift.strip_prefix("lsl")?.trim())? {
            scale @ 0..=3 => indexed(index, scale as u8),
            _ => None,
        },
        _ => None,
    }
}

/// Evaluates a sum of numbers and at most one variable, such as `16+table`. Also returns whether it
/// had a variable.
fn sum(text: &str, variables: Variables) -> Option<(i64, bool)> {
    let mut total = 0i64;
    let mut named = false;
    for term in text.replace('-', "+-").trim_start_matches('+').split('+') {
        let value = match number(term) {
            Some(value) => value,
            None if std::mem::replace(&mut named, true) => return None,
            None => variables(term)? as i64,
        };
        total = total.wrapping_add(value);
    }
    Some((total, named))
}

fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let value = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        None => digits.parse(),
    };
    Some((value.ok()? as i64).wrapping_mul(sign))
}
