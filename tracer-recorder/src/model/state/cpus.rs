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

#[derive(Default)]
pub struct Cpus(Vec<Cpu>);

impl Cpus {
    #[inline]
    pub fn get(&mut self, cpu: u32) -> &mut Cpu {
        let index = cpu as usize;
        if index >= self.0.len() {
            self.0.resize(index + 1, Cpu::default());
        }
        &mut self.0[index]
    }

    pub fn current_threads(&self) -> Vec<ThreadKey> {
        self.0.iter().filter_map(|cpu| cpu.current).collect()
    }
}
