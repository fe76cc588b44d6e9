//! Gives each probed function the number that its records carry, and each site its cookie.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::{Context, Result};
use tracer_common::probes::{Arguments, MAX_ARGUMENTS};

use crate::kernel::{ProbeSite, Uprobes};
use tracer_format::schema::Name;
use tracer_symbols::probes::cookies::{Rows, arguments, cookies};
use tracer_symbols::probes::{Function, Site};

pub struct Numbers {
    /// Longest unused first, so that no record of a number's last function is still under way.
    free: VecDeque<u16>,
    functions: HashMap<u16, Function>,
    rows: Rows,
    /// How many of the rows the kernel has.
    published: usize,
    /// How many arguments a function's calls keep, and how many the program has room for.
    args: usize,
    room: u32,
    /// They stay detached in later files too.
    over_rate: HashSet<Name>,
}

impl Numbers {
    pub fn new(count: u16, args: usize) -> Self {
        let (functions, rows, published, over_rate) = Default::default();
        let (free, room) = ((0..count).collect(), MAX_ARGUMENTS as u32);
        Self { free, functions, rows, published, args, room, over_rate }
    }

    /// Returns the numbers of a file's functions, in the order of `functions`, and its sites.
    pub fn assign(
        &mut self,
        functions: &[Function],
        sites: &[Site],
    ) -> Result<(Vec<u16>, Vec<ProbeSite>)> {
        let mut numbers = BTreeMap::from_iter(sites.iter().map(|site| (site.function, 0)));
        let enough = self.free.len().checked_sub(numbers.len());
        enough.context("too many files have probes; record again with a narrower scope")?;
        numbers.values_mut().zip(&self.free).for_each(|(number, free)| *number = *free);
        let mut made = Vec::new();
        // The kernel takes one semaphore for an instruction, whoever probes it.
        for together in sites.chunk_by(|a, b| a.offset == b.offset) {
            let semaphore = together.iter().find_map(|site| site.semaphore).map_or(0, |at| at.0);
            for site in together {
                let kind = functions[site.function as usize].kind;
                let row = arguments(site, kind, self.args);
                let row = self.rows.number(Arguments { count: row.count.min(self.room), ..row })?;
                let (cookies, offset) =
                    (cookies(site, kind, numbers[&site.function], row), site.offset.0);
                made.extend(cookies.map(|cookie| ProbeSite { offset, semaphore, cookie }));
            }
        }
        self.free.drain(..numbers.len());
        let named =
            numbers.iter().map(|(&index, &number)| (number, functions[index as usize].clone()));
        self.functions.extend(named);
        Ok((numbers.into_values().collect(), made))
    }

    /// Returns how many rows of arguments there are so far, and the most arguments that any will have.
    pub fn fix_room(&mut self) -> (usize, u32) {
        self.room = self.rows.rows.iter().map(|row| row.count).max().unwrap_or(0);
        (self.rows.rows.len(), self.room)
    }

    pub fn publish(&mut self, uprobes: &Uprobes) -> Result<()> {
        while let Some(row) = self.rows.rows.get(self.published) {
            uprobes.set_arguments(self.published as u16, row)?;
            self.published += 1;
        }
        Ok(())
    }

    pub fn function(&self, number: u16) -> Option<&Function> {
        self.functions.get(&number)
    }

    /// `None` if it is not to be probed.
    pub fn name(&self, number: u16) -> Option<Name> {
        let name = self.function(number).map(|function| function.name.clone());
        name.filter(|name| !self.over_rate.contains(name))
    }

    /// Its number is never used again.
    pub fn ban(&mut self, number: u16) -> Option<Name> {
        self.free.retain(|&free| free != number);
        let name = self.functions.remove(&number)?.name;
        self.over_rate.insert(name.clone());
        Some(name)
    }

    pub fn release(&mut self, numbers: &[u16]) {
        self.free.extend(numbers.iter().filter(|number| self.functions.remove(number).is_some()));
    }
}
