//! Lists a JVM's `JavaThread`s.

use std::collections::HashMap;

use super::structs::{Field, Structs};
use crate::runtimes::Memory;

const MAX_THREADS: usize = 8192;

pub(super) enum Threads {
    /// Up to JDK 11 the threads are linked. `last` is the list as it was last read.
    Linked {
        head: u64,
        next: Field,
        last: Vec<u64>,
    },
    Array {
        list: u64,
        length: Field,
        threads: Field,
    },
}

impl Threads {
    pub(super) fn new(structs: &Structs) -> Option<Self> {
        let field = |names| structs.field(names).ok();
        Some(match structs.variable(&["ThreadsSMRSupport::_java_thread_list"]) {
            Ok(list) => Self::Array {
                list,
                length: field(&["ThreadsList::_length"])?,
                threads: field(&["ThreadsList::_threads"])?,
            },
            Err(_) => Self::Linked {
                head: structs.variable(&["Threads::_thread_list"]).ok()?,
                next: field(&["JavaThread::_next"])?,
                last: Vec::new(),
            },
        })
    }

    /// Returns their addresses as of now. Threads come and go meanwhile, so some may be wrong.
    pub(super) fn list(&mut self, memory: &mut dyn Memory) -> Option<Vec<u64>> {
        let mut word = |address| *memory.read_now(&[address])?.first()?;
        match *self {
            Self::Linked { head, next, ref mut last } => {
                let first = word(head);
                // Each thread is on a page of its own, so the links that are known are read at once.
                let links = memory.read_now(&Vec::from_iter(last.iter().map(|&it| next.at(it))))?;
                let links: HashMap<_, _> = last.iter().copied().zip(links).collect();
                let after = |&thread: &u64| match links.get(&thread) {
                    Some(&link) => link,
                    None => *memory.read_now(&[next.at(thread)])?.first()?,
                };
                let all = std::iter::successors(first, after).take_while(|&thread| thread != 0);
                *last = all.take(MAX_THREADS).collect();
                Some(last.clone())
            }
            Self::Array { list, length, threads } => {
                let list = word(list)?;
                let count = word(length.at(list))? as u32 as usize;
                let array = word(threads.at(list))?;
                let places =
                    (0..count.min(MAX_THREADS) as u64).map(|it| array.wrapping_add(8 * it));
                memory.read_now(&Vec::from_iter(places))?.into_iter().collect()
            }
        }
    }
}
