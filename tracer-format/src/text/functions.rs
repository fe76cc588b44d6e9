//! Matches the name of a function against the ways in which people write it.

use super::pattern::Pattern;

/// The suffixes that compilers give to an optimized clone, which they call in place of the
/// function.
const CLONE_SUFFIXES: [&[u8]; 6] =
    [b"constprop", b"isra", b"lto_priv", b"llvm", b"specialized", b"__uniq"];

/// Strips the suffixes of compiler clones from a symbol: `f.constprop.0.isra.0` becomes `f`.
pub fn strip_clone_suffix(mut raw: &[u8]) -> &[u8] {
    loop {
        let mut parts = raw.rsplitn(3, |&byte| byte == b'.');
        match (parts.next(), parts.next(), parts.next()) {
            (Some(number), Some(kind), Some(rest))
                if CLONE_SUFFIXES.contains(&kind) && number.iter().all(u8::is_ascii_digit) =>
            {
                raw = rest;
            }
            _ => return raw,
        }
    }
}

/// Returns the form in which two spellings are compared, which ignores spaces.
pub fn key(spelling: &str) -> String {
    spelling.replace(' ', "")
}

/// Rewrites Rust's `<a::Type>::f` as `a::Type::f`. Returns `None` for any other name.
pub fn inherent_method_name(name: &str) -> Option<String> {
    let (owner, method) = name.strip_prefix('<')?.split_once(">::")?;
    let balanced = owner.matches('<').count() == owner.matches('>').count();
    (balanced && !owner.contains(" as ")).then(|| format!("{owner}::{method}"))
}

/// Drops `<int>`, `::<u8>`, `[abi:cxx11]` and Go's `[...]`, but not `<T as Trait>` or `operator<`.
pub fn without_arguments(name: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0usize;
    let mut previous = ' ';
    for (at, letter) in name.char_indices() {
        match letter {
            '<' | '[' if depth > 0 => depth += 1,
            '>' | ']' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth > 0 => {}
            '<' | '[' if kept.ends_with("::") && !name[at..].starts_with("<impl ") => {
                kept.truncate(kept.len() - 2);
                depth = 1;
            }
            '<' | '['
                if kept.ends_with(|last: char| last.is_alphanumeric() || last == '_')
                    && !kept.ends_with("operator") =>
            {
                depth = 1;
            }
            _ => kept.push(letter),
        }
        previous = letter;
    }
    kept
}

/// Strips a C++ function's parameters, and a template's return type.
fn without_signature(name: &str) -> &str {
    let is_qualifier = |word| matches!(word, "const" | "volatile" | "&" | "&&");
    let Some((head, _)) =
        name.rsplit_once(')').filter(|it| it.1.split_whitespace().all(is_qualifier))
    else {
        return name;
    };
    // This finds the last occurrence of a character outside brackets.
    let last = |text: &str, wanted: char| {
        let mut depth = 0;
        text.rfind(|letter| {
            let found = depth == 0 && letter == wanted;
            depth +=
                i32::from(matches!(letter, ')' | '>')) - i32::from(matches!(letter, '(' | '<'));
            found
        })
    };
    let name = last(head, '(').map_or(name, |at| &head[..at]);
    let has_type = name.ends_with('>') && !name.contains("operator");
    last(name, ' ').filter(|_| has_type).map_or(name, |at| &name[at + 1..])
}

/// Strips the mark of a compiler clone from a demangled name: `f(int) [clone .isra.0]` becomes
/// `f(int)`.
fn without_clone_suffix(name: &str) -> &str {
    let clone = name.split_once(" [clone ").filter(|(_, kinds)| !kinds.contains(".part."));
    clone.map_or_else(|| &name[..strip_clone_suffix(name.as_bytes()).len()], |(name, _)| name)
}

/// A function's name as a user typed it. It matches names in a trace by every spelling that
/// `--probe` accepts.
pub struct Function {
    key: String,
    pattern: Pattern,
}

impl Function {
    pub fn new(typed: &str) -> Self {
        Self { key: key(typed), pattern: Pattern::new(typed) }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.closeness(name).is_some()
    }

    /// Returns 0 if `name` is exactly this function or a compiler's clone of it, 1 if it matches by
    /// a shorter spelling, and 2 if it matches as a glob.
    fn closeness(&self, name: &str) -> Option<u8> {
        let bare = without_signature(without_clone_suffix(name));
        let bare = inherent_method_name(bare).unwrap_or_else(|| bare.into());
        // A span is named `PROVIDER:BEGIN` after its first USDT probe, and also matches without the
        // provider.
        let span = name.split_once(':').map(|it| it.1).filter(|begin| !begin.contains(':'));
        let spellings = [
            name,
            without_clone_suffix(name),
            &bare,
            &without_arguments(&bare),
            span.unwrap_or(name),
        ];
        let spelled = spellings.iter().position(|spelling| key(spelling) == self.key);
        let globbed = || spellings.iter().any(|it| self.pattern.matches(it)).then_some(2);
        spelled.map(|place| u8::from(place > 1)).or_else(globbed)
    }

    /// Returns the names in `all` that match most closely.
    pub fn among<'a, T: AsRef<str>>(&self, all: impl Iterator<Item = &'a T>) -> Vec<&'a T> {
        let found = Vec::from_iter(all.filter_map(|it| Some((self.closeness(it.as_ref())?, it))));
        let closest = found.iter().map(|(closeness, _)| *closeness).min();
        found.into_iter().filter(|it| Some(it.0) == closest).map(|(_, name)| name).collect()
    }
}

#[test]
fn a_name_in_a_trace_matches_what_was_probed() {
    for (typed, name) in [
        ("handle", "handle(int, void (*)(char))"),
        ("app::twice", "long app::twice<long>(long)"),
        ("app::Cache::get", "app::Cache::get(std::pair<int, int>) const"),
        ("app::F::operator()", "app::F::operator()(int)"),
        ("scale", "scale.constprop.0"),
        ("scale", "scale(int) [clone .isra.0]"),
        ("app::Cache::get", "<app::Cache>::get"),
        ("query__start", "postgresql:query__start"),
        ("main.Larger", "main.Larger[go.shape.int]"),
        ("main.F[*]", "main.F[go.shape.int]"),
        ("main.(*T).serve", "main.(*T).serve"),
    ] {
        assert!(Function::new(typed).matches(name), "{typed} is {name}");
    }
    for (typed, name) in [("f", "f.part.0"), ("main.", "main.(*T).serve"), ("f", "f(int)::g(int)")]
    {
        assert!(!Function::new(typed).matches(name), "{typed} is not {name}");
    }
    let names = ["parse", "parse.constprop.0", "parse(int)", "parser"];
    let among = |typed| Function::new(typed).among(names.iter()).len();
    assert_eq!(["parse", "parse(int)", "parse*", "lex"].map(among), [2, 1, 4, 0]);
}
