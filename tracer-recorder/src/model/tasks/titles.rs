//! Tracks what a process calls itself: the command line of one whose exec was not seen, and the
//! rows of `titles`. A title is the text that a program writes over its arguments, as
//! `setproctitle` does.
//!
//! A title comes with the stack of a long wait. The thread has run none of its own code since that
//! wait began, so in a process with no other thread the title held for the whole wait.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tracer_format::mask::{self, Argv};
use tracer_format::schema::{Name, Nanos, Title};
use tracer_format::text::{from_bytes, until_nul};
use tracer_symbols::untrusted::Pid;

use super::execs::words;
use crate::model::state::{Activity, Launch, MaskedTitle, ProcessTitle};
use crate::model::{Model, Phase};
use crate::records::{MAX_ARGV, MAX_TITLE, StackRecord, Task, ThreadKey};

/// A process with several threads has a row at most this often while its title stays the same.
const REPEAT_AFTER: Nanos = 1_000_000_000;

/// The titles that were read through `/proc`, kept until their threads have rows in `tasks`.
pub type FoundTitles = Vec<(ThreadKey, Name)>;

impl ProcessTitle {
    pub fn launched_as(&mut self, program: &str) {
        self.launch = Launch::Program(hash(program));
    }

    pub fn remember_secrets(&mut self, secrets: Vec<String>) {
        if !secrets.is_empty() {
            self.secrets = secrets.into();
        }
    }
}

/// Hashes a first argument, but only the prefix that a wait's record is sure to hold.
fn hash(program: &str) -> u64 {
    FxBuildHasher.hash_one(&program[..program.floor_char_boundary(MAX_TITLE / 2)])
}

impl Model {
    /// Returns the `command` of a task that is being described.
    pub(super) fn command(&mut self, task: &Task, new_process: bool) -> Option<Name> {
        if self.config.argv == Argv::None {
            return None;
        }
        let is_fork = new_process && task.cause == Task::FORKED;
        let parent = self.registry.threads.get(&task.creator).filter(|_| is_fork);
        let parent = parent.and_then(|creator| self.registry.processes.get(&creator.process));
        let inherited =
            parent.map(|it| (it.title.launch, it.title.command.clone(), it.title.secrets.clone()));
        let process = self.registry.processes.get_mut(&task.process)?;
        let own = &mut process.title;
        if task.cause == Task::EXECED {
            *own = ProcessTitle { launch: Launch::Unknown, ..Default::default() };
        } else if let Some(inherited) = inherited {
            (own.launch, own.command, own.secrets) = inherited;
        }
        let is_followed = task.flags & (Task::IN_SCOPE | Task::KERNEL_THREAD) == Task::IN_SCOPE;
        if own.launch == Launch::NotAsked && is_followed {
            let bytes = self.host.arguments(Pid(process.pid), task.start_stack).unwrap_or_default();
            let mut argv = words(&bytes[..bytes.len().min(MAX_ARGV)]);
            if argv.first().is_none_or(String::is_empty) {
                own.launch = Launch::Unknown;
            } else if is_title(&argv) {
                own.launch = Launch::Rewritten;
                let title =
                    title(&bytes[..bytes.len().min(MAX_TITLE)], self.config.argv, &own.secrets);
                self.found_titles.push((task.key, title));
            } else {
                own.launched_as(&argv[0]);
                if self.config.argv == Argv::Masked {
                    own.remember_secrets(mask::take_secrets(&mut argv, bytes.len() > MAX_ARGV));
                }
                own.command = Some(self.names.share(command_line(&argv).into()));
            }
        }
        own.command.clone()
    }

    pub(in crate::model) fn publish_found_titles(&mut self) {
        if self.phase == Phase::Before {
            return;
        }
        for (key, title) in self.found_titles.drain(..) {
            if let Some(task_id) = self.registry.in_scope_mut(key).and_then(|thread| thread.task) {
                self.rows.titles.push(Title { ts: self.now, dur: 0, task_id, title: Some(title) });
            }
        }
    }

    /// Adds a row of `titles`. `bytes` are the memory of the first argument, from a wait stack's
    /// record.
    pub(in crate::model) fn title(&mut self, cpu: u32, record: &StackRecord, bytes: &[u8]) {
        let text = until_nul(bytes);
        let thread = self.registry.in_scope_mut(record.key);
        let Some(thread) = thread.filter(|_| !text.is_empty() && self.phase != Phase::Before)
        else {
            return;
        };
        let read_at = (record.ts as Nanos).min(self.now);
        let wait = match (&thread.activity, self.pending_waits.of(cpu)) {
            (Activity::Waiting(_), _) => thread.accounted_until..read_at,
            (_, Some((key, wait))) if *key == record.key => wait.ts..wait.ts + wait.dur,
            _ => return,
        };
        let task_id = thread.task;
        let process = thread.process;
        let (Some(task_id), Some(process)) = (task_id, self.registry.processes.get_mut(&process))
        else {
            return;
        };
        let own = &mut process.title;
        let is_rewritten = match own.launch {
            Launch::NotAsked | Launch::Unknown => false,
            Launch::Program(program) => program != hash(&from_bytes(text)),
            Launch::Rewritten => true,
        };
        // The records of a cut's task scan arrive late, and by then the thread may be in another
        // wait.
        if !is_rewritten || wait.end < wait.start.max(own.until) {
            return;
        }
        let raw_hash = FxBuildHasher.hash_one(text);
        let is_same = own.latest.as_ref().is_some_and(|latest| latest.raw_hash == raw_hash);
        let ts = match process.threads.len() {
            // Another thread may have set the title at any time until it ended.
            1 => wait.start.max(own.until).max(own.thread_left_at.min(wait.end)),
            _ if is_same && wait.end - own.until < REPEAT_AFTER => return,
            // Another thread may have set the title during the wait.
            _ => wait.end,
        };
        if !is_same {
            let masked = title(bytes, self.config.argv, &own.secrets);
            own.latest = Some(MaskedTitle { raw_hash, text: masked });
        }
        own.until = wait.end;
        let title = own.latest.as_ref().map(|latest| latest.text.clone());
        self.rows.titles.push(Title { ts, dur: wait.end - ts, task_id, title });
    }
}

/// Returns whether the arguments are really a title: one string, with the rest padded with NULs.
fn is_title(argv: &[String]) -> bool {
    argv[1..].iter().all(String::is_empty) && (argv.len() > 1 || argv[0].contains(' '))
}

/// Returns a title's text up to the first NUL. What follows may be the remains of arguments, cut
/// off from the flags that would have them masked.
fn title(bytes: &[u8], mode: Argv, secrets: &[String]) -> Name {
    let is_cut = !bytes.contains(&0) && !bytes.ends_with(b"  ");
    let mut text = from_bytes(until_nul(bytes).trim_ascii_end());
    if mode == Argv::Masked {
        mask::title(&mut text, is_cut, secrets);
    }
    format!("{text}{}", if is_cut { "…" } else { "" }).into()
}

/// Joins the arguments with a shell's quoting, so that the line can be split and masked again.
fn command_line(argv: &[String]) -> String {
    let quoted = argv.iter().take(MAX_TITLE).map(|word| {
        let is_plain = !word.is_empty()
            && !word.contains(|it: char| it.is_whitespace() || "'\"\\;&|<>()`".contains(it));
        if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    let line = Vec::from_iter(quoted).join(" ");
    if line.len() <= MAX_TITLE {
        return line;
    }
    format!("{}…", &line[..line.floor_char_boundary(MAX_TITLE)])
}
