//! Gives each probed function the id that its records carry, and each site its BPF cookie.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::{Context, Result};
use tracer_common::probes::{Arguments, MAX_ARGUMENTS};
use tracer_format::schema::Name;
use tracer_symbols::probes::cookies::{ArgumentLayouts, arguments, cookies};
use tracer_symbols::probes::{ArgTypes, Function, Site};

use crate::kernel::{ProbeSite, Uprobes};

pub struct FunctionIds {
    /// The free ids, longest unused first, so that no record of an id's previous function is still
    /// in flight.
    free: VecDeque<u16>,
    functions: HashMap<u16, Function>,
    /// The rows of the table that tells the eBPF program where each site's arguments are.
    rows: ArgumentLayouts,
    /// How many of those rows the kernel has been given.
    published: usize,
    args: ArgTypes,
    /// How many arguments the eBPF program was loaded to hold.
    max_args: u32,
    /// The functions that passed `--max-call-rate`. They stay detached in later files too.
    over_rate: HashSet<Name>,
}

impl FunctionIds {
    pub fn new(count: u16, args: ArgTypes) -> Self {
        let (functions, rows, published, over_rate) = Default::default();
        let free = (0..count).collect();
        let max_args = MAX_ARGUMENTS as u32;
        Self { free, functions, rows, published, args, max_args, over_rate }
    }

    /// Returns the ids of a file's functions, in the order of `functions`, and the file's sites.
    pub fn assign(
        &mut self,
        functions: &[Function],
        sites: &[Site],
    ) -> Result<(Vec<u16>, Vec<ProbeSite>)> {
        let mut ids = BTreeMap::from_iter(sites.iter().map(|site| (site.function, 0)));
        let enough = self.free.len().checked_sub(ids.len());
        enough.context("too many files have probes; record again with a narrower scope")?;
        ids.values_mut().zip(&self.free).for_each(|(id, free)| *id = *free);
        let mut made = Vec::new();
        // The kernel takes one semaphore for an instruction, however many probes it has.
        for together in sites.chunk_by(|a, b| a.offset == b.offset) {
            let semaphore = together.iter().find_map(|site| site.semaphore).map_or(0, |at| at.0);
            for site in together {
                let kind = functions[site.function as usize].kind;
                let row = arguments(site, kind, &self.args);
                let row =
                    self.rows.number(Arguments { count: row.count.min(self.max_args), ..row })?;
                let cookies = cookies(site, kind, ids[&site.function], row);
                let offset = site.offset.0;
                made.extend(cookies.map(|cookie| ProbeSite { offset, semaphore, cookie }));
            }
        }
        self.free.drain(..ids.len());
        let named = ids.iter().map(|(&index, &id)| (id, functions[index as usize].clone()));
        self.functions.extend(named);
        Ok((ids.into_values().collect(), made))
    }

    /// Fixes the number of arguments at the most that any row has so far. Returns the count of rows
    /// and that number.
    pub fn freeze_capacity(&mut self) -> (usize, u32) {
        self.max_args = self.rows.rows.iter().map(|row| row.count).max().unwrap_or(0);
        (self.rows.rows.len(), self.max_args)
    }

    pub fn publish(&mut self, uprobes: &Uprobes) -> Result<()> {
        while let Some(row) = self.rows.rows.get(self.published) {
            uprobes.set_arguments(self.published as u16, row)?;
            self.published += 1;
        }
        Ok(())
    }

    pub fn function(&self, id: u16) -> Option<&Function> {
        self.functions.get(&id)
    }

    /// Returns a function's name, or `None` if the function is not to be probed.
    pub fn name(&self, id: u16) -> Option<Name> {
        let name = self.function(id).map(|function| function.name.clone());
        name.filter(|name| !self.over_rate.contains(name))
    }

    /// Stops probing a function that passed `--max-call-rate`, and returns its name. Its id is
    /// never used again.
    pub fn retire_id(&mut self, id: u16) -> Option<Name> {
        self.free.retain(|&free| free != id);
        let name = self.functions.remove(&id)?.name;
        self.over_rate.insert(name.clone());
        Some(name)
    }

    pub fn release(&mut self, ids: &[u16]) {
        self.free.extend(ids.iter().filter(|id| self.functions.remove(id).is_some()));
    }
}
