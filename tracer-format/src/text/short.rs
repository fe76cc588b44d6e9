//! Shortens a function's name by dropping its signature. `store/views/places.sql` does the same in
//! SQL.

/// These operators hold an unpaired bracket or a space, so each is replaced by a [`placeholder`]
/// while brackets are removed.
pub(crate) const PROTECTED: [&str; 8] = [
    "operator()",
    "operator[]",
    "operator<=>",
    "operator<<",
    "operator>>",
    "operator<",
    "operator>",
    "operator ",
];
/// The placeholder for the `->` of an operator or a function type.
pub(crate) const ARROW: char = '\u{e000}';

/// Returns the private-use character that replaces the entry of [`PROTECTED`] at `index`.
pub(crate) fn placeholder(index: usize) -> char {
    char::from_u32(u32::from(ARROW) + 1 + index as u32).unwrap_or(ARROW)
}

/// Returns the name without types. Both `int app::Cache<long>::get<char>(char const*) const` and
/// `<app::Cache<u8> as core::ops::Index>::get` become `app::Cache::get`.
pub fn shorten(name: &str) -> String {
    // In Go's `main.(*T).serve`, the brackets hold the most informative part.
    if !name.contains(['<', '(', '[']) || name.contains(".(*") || has_bracketed_word(name) {
        return name.into();
    }
    let mut text = name.replace("->", ARROW.encode_utf8(&mut [0; 4]));
    let has_operator = text.contains("operator");
    let protected = || PROTECTED.iter().enumerate().filter(|_| has_operator);
    for (index, word) in protected() {
        text = text.replace(word, placeholder(index).encode_utf8(&mut [0; 4]));
    }
    text = without_brackets(text.trim_start_matches('<'));
    // An unpaired `>` is what is left of Rust's `<Type as Trait>::method`.
    if let Some((owner, _)) = text.split_once('>')
        && let Some((_, method)) = text.rsplit_once('>')
    {
        text = format!("{}{method}", owner.split(" as ").next().unwrap_or(owner));
    }
    // A return type comes before the name, and qualifiers after it or amid it.
    let text = text.replace(" const::", "::");
    let is_name = |word: &&str| !matches!(*word, "" | "const" | "volatile" | "&" | "&&");
    let word = text.rsplit(' ').find(is_name).unwrap_or_default();
    let parts = Vec::from_iter(word.split("::").filter(|part| !part.is_empty()));
    let mut short = parts.join("::").replace(ARROW, "->");
    for (index, word) in protected() {
        short = short.replace(placeholder(index), word);
    }
    if short.is_empty() { name.into() } else { short }
}

/// Returns whether the brackets are those of Python's `<module>` and `f.<locals>.g`, or of Java's
/// `Cart.<init>`.
fn has_bracketed_word(name: &str) -> bool {
    let word = name.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    name.contains(".<") || word.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// Drops each pair of brackets with what it holds.
fn without_brackets(text: &str) -> String {
    let mut kept = String::new();
    let mut open = Vec::new();
    for letter in text.chars() {
        if matches!(letter, '<' | '(' | '[') {
            open.push(kept.len());
        }
        match matches!(letter, '>' | ')' | ']').then(|| open.pop()).flatten() {
            Some(start) => kept.truncate(start),
            None => kept.push(letter),
        }
    }
    kept
}

/// Names with their short forms, against which both this code and the SQL are tested.
#[doc(hidden)]
pub const EXAMPLES: [(&str, &str); 20] = [
    ("lookup", "lookup"),
    ("inner(std::map<int, std::less<int> >&, void (*)(char))", "inner"),
    ("long app::twice<long>(long)", "app::twice"),
    ("app::Cache<int>::get[abi:cxx11](int) const &", "app::Cache::get"),
    ("(anonymous namespace)::scale(int) [clone .isra.0]", "scale"),
    (
        "app::run(int) const::{lambda(int)#1}::operator()(int) const",
        "app::run::{lambda#1}::operator()",
    ),
    ("bool app::operator< <int>(app::T<int>, int)", "app::operator<"),
    ("app::Ptr<int>::operator->() const", "app::Ptr::operator->"),
    ("operator new(unsigned long)", "operator new"),
    ("<app::Cache<u8> as core::ops::Index<usize>>::index", "app::Cache::index"),
    ("<<app::A as app::B>::C as app::D>::get", "app::A::get"),
    ("<app::Cache>::get::<fn(u8) -> u8>::{closure#0}", "app::Cache::get::{closure#0}"),
    ("core::slice::<impl [T]>::sort", "core::slice::sort"),
    ("app::serve::{{closure}}", "app::serve::{{closure}}"),
    ("main.Larger[go.shape.int]", "main.Larger"),
    ("net/http.(*conn).serve", "net/http.(*conn).serve"),
    ("[bpf]", "[bpf]"),
    ("<module>", "<module>"),
    ("total.<locals>.<genexpr>", "total.<locals>.<genexpr>"),
    ("(anonymous)", "(anonymous)"),
];

#[test]
fn a_short_name_keeps_the_path_and_drops_the_types() {
    for (name, short) in EXAMPLES {
        assert_eq!(shorten(name), short);
    }
}
