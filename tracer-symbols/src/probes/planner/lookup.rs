//! Finds the functions that a name or a glob matches, or explains why there are none.

use std::cell::OnceCell;
use std::collections::HashMap;

use anyhow::{Result, bail};
use object::elf::STT_GNU_IFUNC;

use crate::binary::symbol_table::alias_rank;
use crate::probes::hazards::coroutines::{self, Coroutines};
use crate::probes::image::Image;
use crate::probes::image::go::OLD_GO;
use crate::probes::image::symbols::NamedSymbol;
use crate::probes::{spelling, usdt};
use tracer_format::text;
use tracer_format::text::{Pattern, functions, is_glob};

pub(crate) struct FunctionIndex<'a> {
    image: &'a Image<'a>,
    /// All functions, except cold parts and Go's wrappers.
    functions: Vec<&'a NamedSymbol>,
    raw: HashMap<&'a [u8], Vec<&'a NamedSymbol>>,
    /// These two need every name demangled, so they are built only when a lookup by mangled name
    /// fails.
    spellings: OnceCell<Vec<Vec<String>>>,
    spelled: OnceCell<HashMap<String, Vec<&'a NamedSymbol>>>,
}

pub(crate) struct Matches<'a> {
    /// There is one symbol for each address. Static functions, overloads and versions can share a
    /// name.
    pub functions: Vec<&'a NamedSymbol>,
    pub by_glob: bool,
}

impl<'a> FunctionIndex<'a> {
    pub(crate) fn new(image: &'a Image<'a>) -> Self {
        let is_wrapper = |address| image.go.as_ref().is_some_and(|go| go.is_wrapper(address));
        let mut functions: Vec<_> = (image.symbols.iter())
            .filter(|(symbol, _)| symbol.defined && !is_wrapper(symbol.address))
            .collect();
        let mut raw = HashMap::<_, Vec<_>>::new();
        for &named in &functions {
            let name = named.1.as_slice();
            let original = functions::strip_clone_suffix(&named.1);
            raw.entry(name).or_default().push(named);
            if original != name {
                raw.entry(original).or_default().push(named);
            }
        }
        functions.retain(|(symbol, name)| image.cold_owner(symbol, name).is_none());
        Self { image, functions, raw, spellings: OnceCell::new(), spelled: OnceCell::new() }
    }

    /// Looks up `wanted` as a name, mangled or demangled, or else as a glob.
    pub(crate) fn find(&self, wanted: &str) -> Result<Matches<'a>> {
        let mut functions = self.named(wanted);
        let by_glob = functions.is_empty() && is_glob(wanted);
        if by_glob {
            functions = self.matching(&Pattern::new(wanted));
        }
        if functions.is_empty() {
            bail!(self.explain_absence(wanted));
        }
        functions.sort_by_key(|(symbol, name)| {
            (
                symbol.address,
                symbol.kind != STT_GNU_IFUNC,
                symbol.size == 0,
                symbol.local,
                alias_rank(name),
            )
        });
        // An IFUNC's resolver may have a symbol of its own at the same address.
        functions.dedup_by_key(|(symbol, _)| (symbol.address, symbol.kind == STT_GNU_IFUNC));
        Ok(Matches { functions, by_glob })
    }

    pub(crate) fn all(&self) -> &[&'a NamedSymbol] {
        &self.functions
    }

    /// Matches as `find` does, but returns every alias of each address, and nothing if there is no
    /// match.
    pub(crate) fn every(&self, wanted: &str) -> Vec<&'a NamedSymbol> {
        let named = self.named(wanted);
        if named.is_empty() { self.matching(&Pattern::new(wanted)) } else { named }
    }

    /// Returns every symbol with that name. `name@VERSION` selects one version.
    fn named(&self, wanted: &str) -> Vec<&'a NamedSymbol> {
        if let Some((name, version)) = wanted.split_once('@') {
            let version = version.trim_start_matches('@');
            let mut found = self.spelled(name);
            found.retain(|(symbol, _)| self.image.versions(symbol).iter().any(|v| v == version));
            return found;
        }
        self.spelled(wanted)
    }

    fn spelled(&self, wanted: &str) -> Vec<&'a NamedSymbol> {
        let by_spelling = || {
            let mut all = HashMap::<_, Vec<_>>::new();
            for (named, spellings) in self.with_spellings() {
                spellings
                    .iter()
                    .for_each(|name| all.entry(functions::key(name)).or_default().push(named));
            }
            all
        };
        let found = (self.raw.get(wanted.as_bytes()))
            .or_else(|| self.spelled.get_or_init(by_spelling).get(&functions::key(wanted)));
        found.cloned().unwrap_or_default()
    }

    fn matching(&self, pattern: &Pattern) -> Vec<&'a NamedSymbol> {
        let found = self.with_spellings().filter(|((_, raw), spellings)| {
            spellings.iter().any(|name| pattern.matches(name))
                || pattern.matches(&text::from_bytes(raw))
        });
        found.map(|(named, _)| named).collect()
    }

    fn with_spellings(&self) -> impl Iterator<Item = (&'a NamedSymbol, &Vec<String>)> {
        let spell = || self.functions.iter().map(|(_, raw)| spelling::spellings(raw)).collect();
        self.functions.iter().copied().zip(self.spellings.get_or_init(spell))
    }

    /// Returns why nothing matches `wanted`, and what the user may have meant.
    pub(crate) fn explain_absence(&self, wanted: &str) -> String {
        let image = self.image;
        if let Some((name, _)) = wanted.split_once('@') {
            let found = self.spelled(name);
            let versions: Vec<_> =
                found.iter().flat_map(|(symbol, _)| image.versions(symbol)).cloned().collect();
            return match (found.is_empty(), versions.is_empty()) {
                (true, _) => self.explain_absence(name),
                (_, true) => format!("it has no versions; name it {name}"),
                _ => format!("it has no such version, only {}", versions.join(", ")),
            };
        }
        let is_wanted = |raw: &[u8]| {
            raw == wanted.as_bytes() || spelling::spellings(raw).iter().any(|name| name == wanted)
        };
        if image.symbols.iter().any(|(symbol, raw)| !symbol.defined && is_wanted(raw)) {
            return "it is only imported there; probe it in the library that defines it, which ldd lists".into();
        }
        if let Some((name, _)) = wanted.split_once('+')
            && !self.spelled(name).is_empty()
        {
            return format!("only a whole function can be timed; name it {name}");
        }
        let notes = usdt::notes(image);
        if let Some(note) =
            notes.iter().find(|note| [&note.name, &note.full_name()].contains(&&wanted.into()))
        {
            return format!(
                "it is a static probe; mark its hits with --probe usdt:BINARY:{0}, or time from it to \
                 another with --span usdt:BINARY:{0},END",
                note.full_name()
            );
        }
        let reason = if image.go.as_ref().is_some_and(|go| go.mentions(wanted)) {
            "it was inlined into all its callers; probe one of them, or mark it //go:noinline"
        } else if image.is_go && image.go.is_none() {
            return OLD_GO.into();
        } else if image.variable(wanted).is_some() {
            "it is a variable, not a function"
        } else if image.is_stripped {
            "there is no such function; the binary is stripped, so only those that it exports have \
             names until its debug symbols are installed"
        } else if is_glob(wanted) && !wanted.contains('(') {
            "no function matches"
        } else {
            "there is no such function; if the name is right, it may have been inlined, which \
             `noinline` prevents"
        };
        let names = self.with_spellings().filter_map(|(_, spellings)| {
            Some((spellings.last()?.clone(), spellings.first()?.clone()))
        });
        let instead = notes.first().filter(|_| image.is_stripped).map(|note| {
            format!(
                ". It has static probes, which --span can time; see `tracer list functions BINARY '{}:*'`",
                note.provider
            )
        });
        let if_async =
            (wanted.contains("::") && !is_glob(wanted) && Coroutines::find(image).has_async())
                .then(|| format!(". An async fn cannot be timed even so: {}", coroutines::REMEDY));
        let if_async = if_async.unwrap_or_default();
        let instead = instead.unwrap_or_default();
        format!("{reason}{if_async}{}{instead}", spelling::nearest(wanted, names))
    }
}
