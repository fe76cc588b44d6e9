//! Matches what a user types against the names of requests.

use tracer_format::schema::Name;
use tracer_format::text::Pattern;

/// The ways in which a name can match, with the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// Only the case of a command or a method differs, or the method was left out.
    Loose,
    /// The text is a glob, or a name that was cut at `…`.
    Glob,
    /// The text is a path or a URL, and the name a route with this many placeholders.
    Route(usize),
}

pub struct WantedName<'a> {
    text: &'a str,
    method: Option<&'a str>,
    /// The path, with its query, if the text is a path or a URL.
    target: Option<&'a str>,
    /// The text and its target, as globs.
    globs: [Pattern; 2],
}

impl<'a> WantedName<'a> {
    pub fn new(text: &'a str) -> Self {
        let (method, rest) = split_method(text.trim());
        // An access log's line goes on with the version of the protocol.
        let rest = rest.split_once(" HTTP/").map_or(rest, |(target, _)| target);
        let target = match rest.split_once("://").filter(|(scheme, _)| is_word(scheme)) {
            Some((_, address)) => Some(address.find('/').map_or("/", |slash| &address[slash..])),
            None => Some(rest).filter(|it| it.starts_with('/')),
        };
        Self { text, method, target, globs: [text, target.unwrap_or(text)].map(Pattern::new) }
    }

    /// Returns whether the text is more likely a request's name than a function's.
    pub fn looks_like_a_request(&self) -> bool {
        let first = self.method.unwrap_or(self.text);
        self.target.is_some() || (is_word(first) && !first.contains(char::is_lowercase))
    }

    pub fn fit(&self, name: &str) -> Option<Fit> {
        if name == self.text {
            return Some(Fit::Exact);
        }
        let (method, path) = split_method(name);
        let has_method =
            self.method.is_none_or(|it| method.is_some_and(|own| own.eq_ignore_ascii_case(it)));
        let target = self.target.filter(|_| has_method && path.starts_with('/'));
        let is_cut = self.text.strip_suffix('…').is_some_and(|start| name.starts_with(start));
        if target == Some(path) || (self.target.is_none() && name.eq_ignore_ascii_case(self.text)) {
            Some(Fit::Loose)
        } else if is_cut
            || self.globs[0].matches(name)
            || (target.is_some() && self.globs[1].matches(path))
        {
            Some(Fit::Glob)
        } else {
            placeholders(path, target?.split(['?', '#']).next()?).map(Fit::Route)
        }
    }

    /// Returns the names that fit best. A function such as `select` is no loose match for a command.
    pub fn among<'n>(&self, names: impl Iterator<Item = &'n Name>) -> Vec<&'n Name> {
        let fits = names.filter_map(|name| Some((self.fit(name)?, name)));
        let fits = Vec::from_iter(fits.filter(|it| it.0 != Fit::Loose || self.target.is_some()));
        let best = fits.iter().map(|(fit, _)| *fit).min();
        fits.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, name)| name).collect()
    }

    /// Returns from 0 to 1 how much the name is like the text.
    pub fn similarity(&self, name: &str) -> f64 {
        match self.target {
            Some(target) => strsim::jaro_winkler(target, split_method(name).1),
            None => strsim::jaro_winkler(&self.text.to_lowercase(), &name.to_lowercase()),
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphabetic())
}

fn split_method(text: &str) -> (Option<&str>, &str) {
    match text.split_once(' ') {
        Some((method, rest)) if is_word(method) => (Some(method), rest.trim_start()),
        _ => (None, text),
    }
}

/// Returns how many placeholders of the route it takes to match the path.
fn placeholders(route: &str, path: &str) -> Option<usize> {
    let [route, path] = [route, path].map(|it| Vec::from_iter(it.trim_end_matches('/').split('/')));
    let count = |(own, given): (&&str, &&str)| {
        if own == given {
            return Some(0);
        }
        let (start, end) = (own.split_once('{')?.0, own.rsplit_once('}')?.1);
        let value = given.strip_prefix(start)?.strip_suffix(end)?;
        (!value.is_empty() && !value.contains('*')).then_some(1)
    };
    route.iter().zip(&path).map(count).sum::<Option<_>>().filter(|_| route.len() == path.len())
}

#[cfg(test)]
mod tests {
    use super::Fit::*;
    use super::*;

    #[test]
    fn what_people_type_matches_a_name() {
        for (text, name, fit) in [
            ("SELECT * FROM t WHERE id = ?", "SELECT * FROM t WHERE id = ?", Some(Exact)),
            ("SELECT * FROM t WHERE id = ?", "SELECT a FROM t WHERE id = ?", Some(Glob)),
            ("SELECT * FROM…", "SELECT * FROM t", Some(Glob)),
            ("hget", "HGET", Some(Loose)),
            ("/checkout", "POST /checkout", Some(Loose)),
            ("get /checkout", "GET /checkout", Some(Loose)),
            ("GET /checkout HTTP/1.1", "GET /checkout", Some(Loose)),
            ("GET /checkout", "POST /checkout", None),
            ("GET /Checkout", "GET /checkout", None),
            ("/users/*", "GET /users/{id}/cart", Some(Glob)),
            ("get /users/*", "GET /users/{id}", Some(Glob)),
            ("GET /users/42?x=1", "GET /users/{id}", Some(Route(1))),
            ("/cart/?x=1", "GET /cart", Some(Route(0))),
            ("https://shop.test:8443/img/7.png#top", "GET /img/{id}.png", Some(Route(1))),
            ("http://shop.test", "GET /", Some(Loose)),
            ("/go?to=http://shop.test/cart", "GET /cart", None),
            ("/users/42/cart", "GET /users/{id}", None),
            ("/users/", "GET /users/{id}", None),
            ("/shop.Cart/*", "/shop.Cart/Total", Some(Glob)),
            ("", "GET /", None),
        ] {
            assert_eq!(WantedName::new(text).fit(name), fit, "{text} and {name}");
        }
    }
}
