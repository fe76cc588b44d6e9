//! Makes the rows of `execs`, and masks the secrets in their arguments.

use tracer_format::mask::{self, Argv};
use tracer_format::schema::Exec;
use tracer_format::text::{from_bytes, until_nul};
use tracer_symbols::untrusted::Pid;

use crate::model::Model;
use crate::records::{self, MAX_ARGV};

impl Model {
    pub(in crate::model) fn exec(&mut self, exec: &records::Exec, filename: &[u8], argv: &[u8]) {
        let Some(thread) = self.registry.in_scope_mut(exec.key) else { return };
        let (Some(task_id), exe, key) =
            (thread.task, thread.description.exe.clone(), thread.process)
        else {
            return;
        };
        let mut row = Exec {
            ts: self.now,
            task_id,
            filename: None,
            argv: None,
            truncated: exec.truncated != 0,
        };
        let has_argv = self.config.argv != Argv::None;
        if !filename.is_empty() {
            (row.filename, row.argv) = (Some(from_bytes(filename)), has_argv.then(|| words(argv)));
        } else if let Some(process) = self.registry.processes.get(&key) {
            row.filename = exe.as_deref().map(String::from);
            let ask = || self.host.arguments(Pid(process.pid), process.image.start_stack);
            if let Some(argv) = has_argv.then(ask).flatten() {
                row.truncated = argv.len() > MAX_ARGV;
                row.argv = Some(words(&argv[..argv.len().min(MAX_ARGV)]));
            }
        }
        if let (Some(process), Some([program, ..])) =
            (self.registry.processes.get_mut(&key), row.argv.as_deref())
        {
            process.title.launched_as(program);
        }
        // Masking happens here because every output gets its rows from the model.
        if let (Argv::Masked, Some(argv)) = (self.config.argv, &mut row.argv) {
            let secrets = mask::take_secrets(argv, row.truncated);
            if let Some(process) = self.registry.processes.get_mut(&key) {
                process.title.remember_secrets(secrets);
            }
        }
        self.rows.execs.push(row);
    }
}

pub(super) fn words(argv: &[u8]) -> Vec<String> {
    argv.split_inclusive(|&byte| byte == 0).map(|word| from_bytes(until_nul(word))).collect()
}
