//! The titles and command lines of the processes on a path, short enough for a sentence.

use std::fmt;

use anyhow::Result;

use super::line::Line;
use crate::{Selection, Title, titles};

const MAX_CHARS: usize = 60;

/// The title or command line of a process. It is displayed as in a sentence: `` `cc -c parser.c`
/// ``.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Command {
    qualifier: &'static str,
    text: String,
    /// The process gave itself this title, so it may say what the process was doing.
    pub is_title: bool,
}

impl Command {
    pub fn unquoted(&self) -> String {
        format!("{}{}", self.qualifier, self.text)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}`{}`", self.qualifier, self.text)
    }
}

/// Returns for each line the command of its process at that time.
pub fn commands(selection: &Selection, lines: &[Line]) -> Result<Vec<Option<Command>>> {
    let asked = Vec::from_iter(lines.iter().map(|line| (line.task, line.span.clone())));
    let command = |title: Title| {
        let (text, is_title) = match &title {
            Title::Command(command) => (shortened(command), false),
            Title::AtAnotherTime(_) => return None,
            Title::Held(_) | Title::AtTimes(_) => (title.short_text(), true),
        };
        Some(Command { qualifier: title.qualifier(), text, is_title })
    };
    Ok(titles(selection, &asked)?.into_iter().map(|title| command(title?)).collect())
}

/// Shortens a command line but keeps its first input file, however many options come before it.
/// That file is mostly what tells one step of a build from the next.
fn shortened(command: &str) -> String {
    let argv = Vec::from_iter(command.split(' '));
    let Some((program, arguments)) = argv.split_first() else { return String::new() };
    let mut parts = program.rsplit('/');
    let name = parts.next().unwrap_or_default();
    let telling = |directory: &&str| !["", ".", "..", "bin", "sbin"].contains(directory);
    let mut text = match parts.next().filter(telling).filter(|_| arguments.is_empty()) {
        Some(directory) => format!("{directory}/{name}"),
        None => name.to_owned(),
    };

    let is_file = |word: &str| {
        let extension = word.rsplit_once('.').map_or("", |(_, extension)| extension);
        !word.starts_with('-')
            && (1..=5).contains(&extension.len())
            && extension.chars().all(char::is_alphabetic)
    };
    let length = |word: &str| word.chars().count() + 1;
    let file = (0..arguments.len())
        .find(|&at| is_file(arguments[at]) && (at == 0 || arguments[at - 1] != "-o"));
    let mut space =
        MAX_CHARS.saturating_sub(length(&text) + file.map_or(0, |at| length(arguments[at])));
    let mut skipping = false;
    for (at, word) in arguments.iter().enumerate() {
        if Some(at) == file {
            let cut = word.chars().count().saturating_sub(MAX_CHARS);
            text += if cut > 0 { " …" } else { " " };
            text.extend(word.chars().skip(cut));
        } else if !skipping && length(word) <= space {
            space -= length(word);
            text = text + " " + word;
        } else if !skipping && file.is_none() {
            text += " ";
            text.extend(word.chars().take(space).chain(['…']));
            skipping = true;
        } else {
            text += if text.ends_with('…') { "" } else { " …" };
            skipping = true;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_command_keeps_the_file_that_it_works_on() {
        use super::shortened as short;
        assert_eq!(short("/usr/bin/cc -O2 -c -o a.o a.c"), "cc -O2 -c -o a.o a.c");
        let includes = "-I/usr/include/some/library ".repeat(9);
        assert_eq!(
            short(&format!("/usr/lib/cc1 -quiet {includes}src/parser.c -o /tmp/x.s")),
            "cc1 -quiet -I/usr/include/some/library … src/parser.c …"
        );
        assert_eq!(short("/x/build/slow-1f/build-script-build"), "slow-1f/build-script-build");
        assert_eq!(short(&format!("sh -c {}", "é".repeat(99))).chars().count(), 61);
    }
}
