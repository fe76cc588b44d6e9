//! Parses and prints the argument of `--args`: a count, or a list of types.

use std::fmt;
use std::str::FromStr;

use tracer_common::probes::{MAX_ARGUMENTS, MAX_TEXTS, TextArgument};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ArgType {
    Int,
    /// The language's own string: up to a NUL in C, and a pointer and a length in Go.
    Str,
    /// A pointer, and a length in the next argument.
    StrLen,
}

const NAMES: [(ArgType, &str); 3] =
    [(ArgType::Int, "int"), (ArgType::Str, "str"), (ArgType::StrLen, "str+len")];

/// The types of the first arguments of whatever is probed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArgTypes(Vec<ArgType>);

impl ArgTypes {
    fn widths(&self, is_go: bool) -> impl Iterator<Item = (ArgType, u8)> {
        self.0.iter().map(move |&it| match it {
            ArgType::StrLen => (it, 2),
            ArgType::Str if is_go => (it, 2),
            _ => (it, 1),
        })
    }

    /// Returns how many registers and stack slots the arguments take.
    pub fn words(&self, is_go: bool) -> usize {
        self.widths(is_go).map(|(_, words)| usize::from(words)).sum()
    }

    /// Returns where the strings are among those words.
    pub fn texts(&self, is_go: bool) -> impl Iterator<Item = TextArgument> {
        let mut next = 0;
        self.widths(is_go).filter_map(move |(kind, words)| {
            next += words;
            (kind != ArgType::Int).then_some(TextArgument { first: next - words, words })
        })
    }
}

impl FromStr for ArgTypes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let too_many = || format!("at most {MAX_ARGUMENTS} arguments can be kept");
        let digits = text.strip_prefix('+').unwrap_or(text);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let count = digits.parse().ok().filter(|&count| count <= MAX_ARGUMENTS);
            return Ok(Self(vec![ArgType::Int; count.ok_or_else(too_many)?]));
        }
        let parse = |word: &str| {
            let known = NAMES.iter().find(|(_, name)| *name == word.trim());
            known.map(|(kind, _)| *kind).ok_or_else(|| {
                format!(
                    "{word:?} is not a type; give a count, or one of int, str and str+len for \
                     each argument, such as int,str"
                )
            })
        };
        let types = Self(text.split(',').map(parse).collect::<Result<_, _>>()?);
        if types.words(false) > MAX_ARGUMENTS {
            return Err(too_many() + ", and str+len is two");
        }
        if types.texts(false).count() > MAX_TEXTS {
            return Err(format!("at most {MAX_TEXTS} strings can be kept; say int for the others"));
        }
        Ok(types)
    }
}

impl fmt::Display for ArgTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |kind| NAMES.iter().find(|(it, _)| it == kind).map(|(_, name)| *name);
        f.write_str(&Vec::from_iter(self.0.iter().filter_map(name)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_takes_two_words_in_go_and_with_a_length() {
        let types: ArgTypes = "str, int,str+len,str".parse().unwrap();
        let places = |is_go| Vec::from_iter(types.texts(is_go).map(|it| (it.first, it.words)));
        assert_eq!((types.words(false), places(false)), (5, vec![(0, 1), (2, 2), (4, 1)]));
        assert_eq!((types.words(true), places(true)), (7, vec![(0, 2), (3, 2), (5, 2)]));
        assert_eq!(types.to_string(), "str,int,str+len,str");
    }

    #[test]
    fn a_count_means_integers() {
        assert_eq!("2".parse::<ArgTypes>(), "int,int".parse());
        assert_eq!("0".parse(), Ok(ArgTypes::default()));
    }

    #[test]
    fn a_wrong_list_says_what_is_wrong() {
        for (text, said) in [
            ("int,string", "\"string\" is not a type"),
            ("int,", "\"\" is not a type"),
            ("-1", "\"-1\" is not a type"),
            ("13", "at most 12"),
            ("99999999999999999999", "at most 12"),
            ("int,int,int,int,int,str+len,str+len,str+len,str+len", "str+len is two"),
            ("str,str,str,str,str", "at most 4 strings"),
        ] {
            let error = text.parse::<ArgTypes>().unwrap_err();
            assert!(error.contains(said), "{text}: {error}");
        }
    }
}
