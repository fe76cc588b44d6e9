//! Makes the rows of `events`: kills for lack of memory, retransmits, and tracepoints, whose entries
//! `fields` decodes.

mod fields;

use rustc_hash::FxHashMap;
use serde::Serialize;
use tracer_format::schema::{
    Event, Name, Nanos, OomKillFields, OptionalClass, RetransmitCause, RetransmitFields, Sender,
    Shortage, StackId,
};

use super::tasks::cgroup_path;
use super::{Model, Phase};
use crate::records::{
    OomKill, Retransmit, StackRecord, Stacks, ThreadKey, TracepointHit, endpoint_name,
};

/// For each CPU, the stack of the tracepoint that comes next, with their time.
pub type EventStacks = FxHashMap<u32, (u64, StackId)>;

impl Model {
    pub(super) fn oom_kill(&mut self, cpu: u32, record: &OomKill, path: &[u8]) {
        let short_of = match record.short_of {
            OomKill::CGROUP => Some(Shortage::Cgroup),
            OomKill::MACHINE => Some(Shortage::Machine),
            _ => None,
        };
        let is_cgroup = short_of == Some(Shortage::Cgroup);
        let fields = OomKillFields {
            short_of,
            cgroup: (is_cgroup && !path.is_empty()).then(|| cgroup_path(path).to_string()),
            limit_bytes: is_cgroup.then(|| record.limit.saturating_mul(self.config.page_size)),
        };
        self.add_event((cpu, record.ts), record.key, Event::OOM_KILL.into(), json(&fields));
    }

    pub(super) fn retransmit(&mut self, cpu: u32, record: &Retransmit) {
        let (mut ends, mut waiters) = ([record.local, record.remote], record.waiters);
        let sender = if record.by_peer == 0 { Sender::Local } else { Sender::Remote };
        if sender == Sender::Remote {
            ends.reverse();
            waiters.reverse();
        }
        let [local, remote] = ends.map(|end| endpoint_name(&end).unwrap_or_default());
        let tids = waiters.map(|key| Some(self.registry.in_scope_mut(key)?.description.ids[1]));
        let fields = RetransmitFields {
            local,
            remote,
            sender,
            cause: cause(record),
            waiting_tids: tids.into_iter().flatten().map(|tid| tid as i32).collect(),
        };
        // The thread that listened may only hand its connections to others.
        let key = if tids[0].is_some() { waiters[0] } else { record.key };
        self.add_event((cpu, record.ts), key, Event::TCP_RETRANSMIT.into(), json(&fields));
    }

    pub(super) fn event_stack(&mut self, cpu: u32, record: &StackRecord, stacks: Stacks) {
        let Some(process) = self.registry.in_scope_mut(record.key).map(|it| it.process) else {
            return;
        };
        self.refresh_kernel_names();
        if let Some(stack) = self.stack(process, stacks.kernel, stacks.user) {
            self.event_stacks.insert(cpu, (record.ts, stack));
        }
    }

    pub(super) fn tracepoint(&mut self, cpu: u32, hit: &TracepointHit, entry: &[u8]) {
        let format = self.config.probed.tracepoints.get(usize::from(hit.tracepoint));
        if let Some(format) = format
            && self.classes.covers(OptionalClass::Calls, hit.ts as Nanos)
        {
            let fields = fields::to_json(format, entry, self.config.argv);
            self.add_event((cpu, hit.ts), hit.key, format.name.clone(), Some(fields));
        }
    }

    fn add_event(&mut self, at: (u32, u64), key: ThreadKey, name: Name, fields: Option<String>) {
        let (cpu, ts) = at;
        let stack = self.event_stacks.remove(&cpu).filter(|&(taken, _)| taken == ts);
        if self.phase == Phase::Before || !(self.start..=self.now).contains(&(ts as Nanos)) {
            return;
        }
        // A socket can outlive its thread by long, and then no part has that thread's row.
        let is_in_scope = self.registry.in_scope_mut(key).is_some();
        let task_id = is_in_scope.then(|| self.registry.task(key, &mut self.rows)).flatten();
        let (cpu, stack_id) = (cpu as i32, stack.map(|(_, stack)| stack));
        self.rows.events.push(Event { ts: self.now, cpu, task_id, name, fields, stack_id });
    }
}

fn json(fields: &impl Serialize) -> Option<String> {
    serde_json::to_string(fields).ok()
}

/// Converts a `tcp_ca_state`. Outside recovery and loss, only the tail loss probe sends again. For
/// a single segment, `tcp_schedule_loss_probe` makes that wait as long as a timeout.
fn cause(record: &Retransmit) -> Option<RetransmitCause> {
    match record.congestion {
        0..=2 if record.is_alone != 0 => Some(RetransmitCause::Timeout),
        0..=2 => Some(RetransmitCause::Probe),
        3 => Some(RetransmitCause::Fast),
        4 => Some(RetransmitCause::Timeout),
        _ => None,
    }
}
