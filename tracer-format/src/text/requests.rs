//! Matches what a user types against the names of requests.

use super::Pattern;

/// The ways in which a name can match, with the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// The method was left out, or only its case differs. Or it is a command or a query, and only its
    /// case, spaces and literals differ.
    Loose,
    /// The text is a glob, or a name that was cut at `…`.
    Glob,
    /// The text is a path or a URL, and the name a route with this many placeholders.
    Route(usize),
}

pub struct WantedName {
    text: String,
    method: Option<String>,
    /// The path, with its query, if the text is a path or a URL.
    target: Option<String>,
    /// The text as a glob, and then its target, or for lack of one the text in lower case.
    globs: [Pattern; 2],
    outline: String,
}

impl WantedName {
    pub fn new(text: &str) -> Self {
        let (method, rest) = split_method(text.trim());
        // An access log's line goes on with the version of the protocol.
        let rest = rest.split_once(" HTTP/").map_or(rest, |(target, _)| target);
        let target = match rest.split_once("://").filter(|(scheme, _)| is_word(scheme)) {
            Some((_, address)) => Some(address.find('/').map_or("/", |slash| &address[slash..])),
            None => rest.find('/').filter(|&at| is_host(&rest[..at])).map(|slash| &rest[slash..]),
        };
        Self {
            text: text.into(),
            method: method.map(Into::into),
            target: target.map(Into::into),
            globs: [text, target.unwrap_or(&text.to_lowercase())].map(Pattern::new),
            outline: outline(text),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns whether the text is more likely a request's name than a function's.
    pub fn looks_like_a_request(&self) -> bool {
        let first = self.method.as_ref().unwrap_or(&self.text);
        self.target.is_some() || (is_word(first) && !first.contains(char::is_lowercase))
    }

    pub fn fit(&self, name: &str) -> Option<Fit> {
        if name == self.text {
            return Some(Fit::Exact);
        }
        let (method, path) = split_method(name);
        let is_own = |wanted: &String| method.is_some_and(|own| own.eq_ignore_ascii_case(wanted));
        let has_method = self.method.as_ref().is_none_or(is_own);
        let is_statement = self.target.is_none() && !path.starts_with('/');
        let target = self.target.as_deref().filter(|_| has_method && path.starts_with('/'));
        let is_cut = self.text.strip_suffix('…').is_some_and(|start| name.starts_with(start));
        if target == Some(path) || (is_statement && outline(name) == self.outline) {
            Some(Fit::Loose)
        } else if is_cut
            || self.globs[0].matches(name)
            || (target.is_some() && self.globs[1].matches(path))
            || (self.target.is_none() && self.globs[1].matches(&name.to_lowercase()))
        {
            Some(Fit::Glob)
        } else {
            placeholders(path, target?.split(['?', '#']).next()?).map(Fit::Route)
        }
    }

    /// Returns the names that fit best.
    pub fn among<'n, N: AsRef<str>>(&self, names: impl Iterator<Item = &'n N>) -> Vec<&'n N> {
        let fits = Vec::from_iter(names.filter_map(|name| Some((self.fit(name.as_ref())?, name))));
        let best = fits.iter().map(|(fit, _)| *fit).min();
        fits.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, name)| name).collect()
    }

    /// Returns the parts of the text and of the name by which to judge how alike they are.
    pub fn comparable(&self, name: &str) -> [String; 2] {
        match &self.target {
            Some(target) => [target.clone(), split_method(name).1.into()],
            None => [self.text.to_lowercase(), name.to_lowercase()],
        }
    }
}

/// Returns whether this can stand before the path of a URL that has no scheme. Nothing can, too.
fn is_host(text: &str) -> bool {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || ".:-".contains(it));
    text.is_empty() || (is_plain && (text.contains(['.', ':']) || text == "localhost"))
}

/// Returns a statement in lower case, with no spaces or final `;`, and with `?` for each string,
/// number and parameter. So a query from a log has the outline of its name.
fn outline(statement: &str) -> String {
    let mut outline = String::new();
    let mut rest = statement.trim_end().trim_end_matches(';');
    while let Some(first) = rest.chars().next() {
        let is_in_word = |it: char| it.is_alphanumeric() || "_$".contains(it);
        let is_number = first.is_ascii_digit() || first == '$';
        let length = match first {
            '\'' => rest[1..].find('\'').map(|end| end + 2),
            _ if is_in_word(first) => rest.find(|it| !(is_in_word(it) || (is_number && it == '.'))),
            _ => Some(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        match first {
            // A doubled quote makes two strings of one.
            '\'' if outline.ends_with('?') => {}
            _ if first == '\'' || (is_number && !outline.ends_with(':')) => outline.push('?'),
            _ => outline.push_str(&token.trim().to_lowercase()),
        }
    }
    outline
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
            ("update t2 set a='it''s', b=1.5;", "UPDATE t2 SET a = ?, b = $1", Some(Loose)),
            ("UPDATE t1 SET a = 1", "UPDATE t2 SET a = ?", None),
            ("SELECT 'é", "SELECT ?", Some(Loose)),
            ("update*", "UPDATE t SET a = ?", Some(Glob)),
            (":8443", ":5432", None),
            ("localhost:8001/item", "GET /item", Some(Loose)),
            ("net/http.serve", "GET /http.serve", None),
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
