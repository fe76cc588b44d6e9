//! Applies each redaction action to a string.

use super::Redactor;
use super::kinds::DataKind;
use super::modules::file_name;
use super::rules::Action;
use crate::mask;
use crate::schema::{Mark, Name};
use crate::text::split_port;

pub(crate) const REDACTED: &str = "[redacted]";

/// These cgroups keep their names. Every host has them, and they tell services from users and
/// containers.
const COMMON_CGROUPS: &[&str] = &[
    "",
    "init.scope",
    "system.slice",
    "user.slice",
    "machine.slice",
    "docker",
    "kubepods",
    "kubepods.slice",
    "burstable",
    "besteffort",
    "kubepods-burstable.slice",
    "kubepods-besteffort.slice",
];

/// Returns where the first file path in a name begins. The slashes in `kworker/0:1` and
/// `net/http.Get` begin no path.
fn path_start(name: &str) -> Option<usize> {
    name.match_indices('/').find_map(|(slash, _)| {
        let before = name[..slash].trim_end_matches(['.', '~']);
        let is_start = before.is_empty()
            || before.ends_with([' ', ':', '(', '[', '=', '@', '*', '^', '\'', '"']);
        is_start.then_some(before.len())
    })
}

/// Returns whether the name holds at least three parts of an IPv4 address. A thread's name has only
/// 15 bytes, so the fourth may be missing.
fn has_address(name: &str) -> bool {
    let mut numbers = name.split(|it: char| !it.is_ascii_digit() && it != '.');
    numbers.any(|number| number.split('.').filter(|part| !part.is_empty()).count() >= 3)
}

/// Returns whether a source's name is a path that ends in an ordinary file name, or a runtime's own
/// label. A program can give its code any name, such as a URL with a token.
fn is_plain_file(path: &str) -> bool {
    let is_plain = |it: &str| it.chars().all(|it| it.is_alphanumeric() || "._-+".contains(it));
    let name = file_name(path);
    let label = name.strip_prefix('<').and_then(|it| it.strip_suffix('>'));
    let label = label.map(|it| it.trim_start_matches("frozen "));
    let is_host = path.split_once("://").is_some_and(|(_, rest)| !rest.contains('/'));
    !is_host
        && !path.contains(['?', '#', '"', '\'', '\n'])
        && is_plain(label.unwrap_or(name.trim_start_matches("node:")))
}

impl Redactor {
    pub(super) fn text(&mut self, text: &str, action: Action) -> String {
        match action {
            Action::Keep => text.into(),
            Action::Alias(kind) => self.aliases.name(kind, text),
            Action::Id => self.aliases.id(text),
            Action::Pod => {
                let (namespace, pod) = text.split_once('/').unwrap_or(("", text));
                let [namespace, pod] = [("namespace", namespace), ("pod", pod)]
                    .map(|(kind, name)| self.aliases.name(kind, name));
                format!("{namespace}/{pod}")
            }
            Action::Cgroup => {
                let alias = |group| match COMMON_CGROUPS.contains(&group) {
                    true => group.into(),
                    false => self.aliases.name("cgroup", group),
                };
                Vec::from_iter(text.split('/').map(alias)).join("/")
            }
            Action::FileName if is_plain_file(text) => file_name(text).into(),
            Action::FileName => self.aliases.name("file", text),
            Action::Module => self.modules.name(text),
            Action::Function => self.function(text),
            Action::Socket => match split_port(text) {
                Some((host, port)) => {
                    let host = self.aliases.name("address", host);
                    format!("{host}:{}", self.aliases.name("port", port))
                }
                None => self.aliases.name("socket", text),
            },
            Action::TriggerRule => self.request_rule(text).unwrap_or_else(|| self.function(text)),
            Action::Probe => {
                let kind = if text.starts_with("usdt:") { "usdt:" } else { "" };
                let binary = &text[..text.rfind(':').unwrap_or(text.len())];
                binary.rfind('/').map_or(text.into(), |at| format!("{kind}{}", &text[at + 1..]))
            }
            Action::ThreadName => {
                let is_private = (!self.keeps(DataKind::Paths) && path_start(text).is_some())
                    || (!self.keeps(DataKind::Addresses) && has_address(text));
                if is_private { self.aliases.name("thread", text) } else { mask::text(text).into() }
            }
            Action::Remove | Action::User | Action::Goroutine => REDACTED.into(),
        }
    }

    /// Returns `None` unless the rule is `request:NAME>DURATION`.
    fn request_rule(&self, rule: &str) -> Option<String> {
        let (kind, rest) = rule.split_once(':')?;
        let (name, threshold) = rest.rsplit_once('>').filter(|_| kind.trim() == "request")?;
        Some(match self.keeps(DataKind::Requests) || name.trim() == "*" {
            true => rule.into(),
            false => format!("request:{}>{threshold}", self.aliases.name("request", name.trim())),
        })
    }

    fn function(&self, name: &str) -> String {
        // An offset in anonymous memory, or one that no file is large enough for, is an address.
        if let Some((module, offset)) = name.rsplit_once("+0x")
            && (module.starts_with("anon") || offset.len() > 8)
            && !self.keeps(DataKind::Addresses)
        {
            return format!("{}+0x{}", file_name(module), self.aliases.id(offset));
        }
        match path_start(name).filter(|_| !self.keeps(DataKind::Paths)) {
            Some(start) => {
                // The path can be a URL, whose query is private too.
                let end = name[start..].find(['?', '#']).map_or(name.len(), |at| start + at);
                format!("{}{}", &name[..start], file_name(&name[..end]))
            }
            None => name.into(),
        }
    }

    /// Returns a command or a process title with its secrets masked, or `None` unless arguments are
    /// kept. The line ends in `…` if it was truncated.
    pub(super) fn command_line(&self, line: &str) -> Option<Name> {
        self.keeps(DataKind::Argv).then(|| {
            let start = line.strip_suffix('…');
            let mut words = [start.unwrap_or(line).to_owned()];
            mask::arguments(&mut words, start.is_some());
            format!("{}{}", words[0], start.map_or("", |_| "…")).into()
        })
    }

    /// Returns the redacted text of a mark. A probe's name and the recorder's own marks stay
    /// readable.
    pub(super) fn mark(&self, mark: &Mark) -> String {
        let text = &*mark.text;
        if let Some(rule) = text.strip_prefix(Mark::TRIGGER).and_then(|it| self.request_rule(it))
            && (mark.task_id.is_some() || mark.is_recorders(&self.triggers))
        {
            format!("{}{rule}", Mark::TRIGGER)
        } else if mark.task_id.is_some() || mark.is_recorders(&self.triggers) {
            self.function(text)
        } else if self.keeps(DataKind::Marks) {
            mask::text(text).into()
        } else {
            self.aliases.name("mark", text)
        }
    }
}
