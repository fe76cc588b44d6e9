//! Decides what is recorded as the file of a runtime's frame.
//!
//! A program can call a script anything. Some pass the source itself, and a URL can hold a token.

use tracer_format::schema::Name;

/// A relative path needs one of these, since `price`, `user.name` and `a/b` are also source text.
const EXTENSIONS: &str = "py pyw pyi pyx pxd pxi ipynb js mjs cjs jsx ts mts cts tsx coffee vue \
    svelte ejs html jinja jinja2 j2 mako";

/// Returns the name without the private parts of a URL, or `None` if it may be source text.
pub(super) fn of(name: &str) -> Option<Name> {
    if name.starts_with("data:") {
        return Some("data:".into());
    }
    let is_scheme = |it: &str| it.starts_with(char::is_alphabetic) && has_only(it, "+.-");
    if let Some((scheme, rest)) = name.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let url = format!("{scheme}://{}{path}", authority.rsplit('@').next()?);
        return can_be_path(&url).then(|| url.into());
    }
    // Bundlers put a query after a path too.
    let path = name.split('?').next()?;
    let is_absolute = path.starts_with('/') && !path.starts_with("//") && can_be_path(path);
    if is_absolute || is_relative(path) {
        return Some(path.into());
    }
    is_label(name).then(|| name.into())
}

fn has_only(text: &str, marks: &str) -> bool {
    text.chars().all(|it| it.is_alphanumeric() || marks.contains(it))
}

fn can_be_path(text: &str) -> bool {
    !text.contains(|it: char| it.is_control() || "\"`;*{".contains(it))
}

/// The end of a path that was too long counts as one.
fn is_relative(path: &str) -> bool {
    let is_known = |extension| EXTENSIONS.split(' ').any(|it| it == extension);
    has_only(path, "._-/@+~…") && path.rsplit_once('.').is_some_and(|(_, it)| is_known(it))
}

/// Runtimes and libraries give such names to code that has no file.
fn is_label(name: &str) -> bool {
    let between = |open, close| name.strip_prefix(open)?.strip_suffix(close);
    let words = between('<', '>').is_some_and(|it| has_only(it, " ._-:/<>"));
    let module = name.strip_prefix("node:").is_some_and(|it| has_only(it, "._-/"));
    let node = ["[eval]", "[stdin]", "[worker eval]", "evalmachine.<anonymous>"];
    words || module || node.contains(&name.trim_end_matches("-wrapper"))
}

#[cfg(test)]
mod tests {
    use super::of;

    #[test]
    fn paths_and_labels_stay() {
        for name in [
            "/srv/my shop/(cart)/[id]/c#/🛒.js",
            "/usr/bin/gunicorn",
            "lib/cart.py",
            "…es/cart.py",
            "<frozen importlib._bootstrap>",
            "node:internal/timers",
            "file:///srv/@shop/m.mjs",
            "[eval]-wrapper",
        ] {
            assert_eq!(of(name).as_deref(), Some(name));
        }
    }

    #[test]
    fn urls_lose_their_secrets() {
        for (name, expected) in [
            ("file:///srv/m.mjs?token=a/b", "file:///srv/m.mjs"),
            ("https://me:secret@shop/m.mjs#secret", "https://shop/m.mjs"),
            ("./m.mjs?token=secret", "./m.mjs"),
            ("data:text/javascript,secret()", "data:"),
        ] {
            assert_eq!(of(name).as_deref(), Some(expected));
        }
    }

    #[test]
    fn source_text_is_no_file() {
        for name in [
            "",
            "price",
            "user.name",
            "a/b",
            "lambda:secret",
            "key == 'secret.py'",
            "get('https://shop/secret')",
            "/* secret */ f()",
            "// secret",
            "<a href='secret'>",
            "[secret]",
        ] {
            assert_eq!(of(name), None, "{name}");
        }
    }
}
