//! Generates the macros behind the columns `place` and `primitive`, from the same lists that
//! reports use.

use super::sql::quoted;
use crate::text::libraries::{
    ANONYMOUS, LIBRARY_FILES, LIBRARY_FUNCTIONS, LIBRARY_PREFIXES, PRIMITIVES, SUFFIXES,
};
use crate::text::runtimes::{
    CALLED, DECISIVE, JDK_PACKAGES, LAMBDA, PYTHON_LIBRARY, PYTHON_PACKAGES, PYTHON_POOLS, Rule,
};
use crate::text::short::{ARROW, PROTECTED, placeholder};

pub(crate) fn macros() -> String {
    let [files, prefixes, functions, suffixes, anonymous] =
        [LIBRARY_FILES, LIBRARY_PREFIXES, LIBRARY_FUNCTIONS, SUFFIXES, ANONYMOUS].map(any_of);
    let mut protect = "function".to_owned();
    let mut restore = "path".to_owned();
    let words = PROTECTED.iter().enumerate().map(|(index, &word)| (word, placeholder(index)));
    for (word, placeholder) in [("->", ARROW)].into_iter().chain(words) {
        let word = quoted(word);
        let placeholder = u32::from(placeholder);
        protect = format!("replace({protect}, {word}, chr({placeholder}))");
        restore = format!("replace({restore}, chr({placeholder}), {word})");
    }
    let parts = [
        ("{PROTECT}", protect),
        ("{RESTORE}", restore),
        ("{LIBRARY_FILE}", quoted(&format!("^{files}"))),
        ("{LIBRARY_FUNCTION}", quoted(&format!("^(_*{prefixes}|{functions}($|{suffixes}))"))),
        ("{ANONYMOUS}", quoted(&format!("^{anonymous}"))),
        ("{PRIMITIVES}", listed(PRIMITIVES)),
        ("{DECISIVE}", listed(DECISIVE)),
        ("{CALLED}", listed(CALLED)),
        ("{JDK_PACKAGE}", quoted(&format!("^{}", any_of(JDK_PACKAGES)))),
        ("{LAMBDA}", quoted(LAMBDA)),
        ("{PYTHON_LIBRARY}", quoted(&any_of(PYTHON_LIBRARY))),
        ("{PYTHON_PACKAGES}", quoted(PYTHON_PACKAGES)),
        ("{PYTHON_POOL}", quoted(&any_of(PYTHON_POOLS))),
    ];
    parts
        .iter()
        .fold(include_str!("places.sql").into(), |sql, (name, text)| sql.replace(name, text))
}

/// Returns the rules as one string, which DuckDB reads faster than a list.
fn listed(rules: &[Rule]) -> String {
    let rules = rules.iter().map(|(part, name, kind)| format!("{part}|{name}|{}", kind.as_str()));
    quoted(&Vec::from_iter(rules).join(","))
}

/// Returns a regular expression that matches any of these texts.
fn any_of(texts: &[&str]) -> String {
    let escape = |text: &&str| text.replace('.', r"\.").replace('[', r"\[").replace('+', r"\+");
    format!("({})", Vec::from_iter(texts.iter().map(escape)).join("|"))
}
