//! What each action makes of a string.

use rustc_hash::FxHashMap;

use super::rules::Action;
use super::{DataKind, Redactor};
use crate::mask;
use crate::schema::{Mark, Name};

pub const REDACTED: &str = "[redacted]";

/// Every host has these groups, and they tell services from users and containers.
const COMMON_GROUPS: &[&str] = &[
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

/// Readers add up the functions of one module, so two files must not come to have one name.
#[derive(Default)]
pub struct Modules {
    names: FxHashMap<String, String>,
    counts: FxHashMap<String, usize>,
}

impl Modules {
    fn name(&mut self, path: &str) -> String {
        let new = || {
            let count = self.counts.entry(file_name(path).into()).or_default();
            *count += 1;
            if *count == 1 {
                file_name(path).into()
            } else {
                format!("{}~{count}", file_name(path))
            }
        };
        self.names.entry(path.into()).or_insert_with(new).clone()
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Where the first path in a name begins. Those in `kworker/0:1` and `net/http.Get` are none.
fn path_start(name: &str) -> Option<usize> {
    name.match_indices('/').find_map(|(slash, _)| {
        let before = name[..slash].trim_end_matches(['.', '~']);
        let is_start = before.is_empty()
            || before.ends_with([' ', ':', '(', '[', '=', '@', '*', '^', '\'', '"']);
        is_start.then_some(before.len())
    })
}

/// Enough of an IPv4 address, since a thread's name has 15 bytes.
fn has_address(name: &str) -> bool {
    let mut numbers = name.split(|it: char| !it.is_ascii_digit() && it != '.');
    numbers.any(|number| number.split('.').filter(|part| !part.is_empty()).count() >= 3)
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
                let alias = |group| match COMMON_GROUPS.contains(&group) {
                    true => group.into(),
                    false => self.aliases.name("cgroup", group),
                };
                Vec::from_iter(text.split('/').map(alias)).join("/")
            }
            Action::FileName => file_name(text).into(),
            Action::Module => self.modules.name(text),
            Action::Function => self.function(text),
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

    fn function(&self, name: &str) -> String {
        // An offset in anonymous memory, or one that no file is large enough for, is an address.
        if let Some((module, offset)) = name.rsplit_once("+0x")
            && (module.starts_with("anon") || offset.len() > 8)
            && !self.keeps(DataKind::Addresses)
        {
            return format!("{}+0x{}", file_name(module), self.aliases.id(offset));
        }
        match path_start(name).filter(|_| !self.keeps(DataKind::Paths)) {
            Some(start) => format!("{}{}", &name[..start], file_name(name)),
            None => name.into(),
        }
    }

    /// For a command or a title, which ends in `…` if it was cut short.
    pub(super) fn command_line(&self, line: &str) -> Option<Name> {
        self.keeps(DataKind::Argv).then(|| {
            let start = line.strip_suffix('…');
            let mut words = [start.unwrap_or(line).to_owned()];
            mask::arguments(&mut words, start.is_some());
            format!("{}{}", words[0], start.map_or("", |_| "…")).into()
        })
    }

    /// A probe's name and the recorder's own notes stay.
    pub(super) fn mark(&self, mark: &Mark) -> String {
        let text = &*mark.text;
        if mark.task_id.is_some() || mark.is_recorders(&self.triggers) {
            self.function(text)
        } else if self.keeps(DataKind::Marks) {
            mask::text(text).into()
        } else {
            self.aliases.name("mark", text)
        }
    }
}
