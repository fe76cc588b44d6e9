//! Lets the model point out the processes that may need automatic probes.

use std::sync::Arc;

use tracer_format::schema::Nanos;
use tracer_symbols::Region;
use tracer_symbols::untrusted::Pid;

use super::{Planned, Purpose};
use crate::kernel::uprobes::{Clue, Hint, Mailbox};
use crate::kernel::{Uprobes, clock};

pub struct Hints {
    mailbox: Arc<Mailbox>,
    purposes: Vec<Purpose>,
}

impl Hints {
    pub fn new(planned: &Planned, uprobes: &Uprobes) -> Self {
        Self { mailbox: uprobes.mailbox.clone(), purposes: planned.automatic.purposes.clone() }
    }

    pub fn mapped(&self, pid: Pid, region: &Region, ts: Nanos) {
        if region.is_file() && self.purposes.iter().any(|it| it.is_likely(&region.path)) {
            let clue = Clue::Mapped(region.path.clone(), region.identity.inode);
            self.mailbox.hint(Hint { pid, since: ts as u64, clue });
        }
    }

    pub fn speaks_tls(&self, pid: Pid) {
        if self.purposes.contains(&Purpose::OpenSsl) {
            self.mailbox.hint(Hint { pid, since: clock::now(), clue: Clue::SpeaksTls });
        }
    }
}
