//! Which thread of the scope is on each CPU.

use tracer_format::schema::Nanos;

use crate::records::ThreadKey;

/// What the model knows of one CPU.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    /// The thread of the scope that is running on this CPU.
    pub current: Option<ThreadKey>,
    /// When the latest run on this CPU ended.
    pub free_since: Nanos,
}

pub struct Cpus {
    all: Vec<Cpu>,
    /// The kinds of time taken from runs that the kernel reports, as bits of `taken::measured`.
    pub measured: u8,
}

impl Cpus {
    pub fn measuring(measured: u8) -> Self {
        Self { all: Vec::new(), measured }
    }

    #[inline]
    pub fn get(&mut self, cpu: u32) -> &mut Cpu {
        let index = cpu as usize;
        if index >= self.all.len() {
            self.all.resize(index + 1, Cpu::default());
        }
        &mut self.all[index]
    }

    pub fn current_threads(&self) -> Vec<ThreadKey> {
        self.all.iter().filter_map(|cpu| cpu.current).collect()
    }
}
