//! Questions to the running kernel's type information.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::Result;
use btf_rs::{Backend, Btf, BtfType, Struct, Type};
use rustix::fs::{MemfdFlags, memfd_create};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct Types {
    btf: Btf,
    /// Each search by name reads all types.
    found: RefCell<HashMap<String, Vec<Type>>>,
}

impl Types {
    /// Parses a type only when it is asked for, which saves a tenth of a second and 30 MB.
    pub fn read() -> Result<Self> {
        // Few kernels let the file itself be mapped.
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        copy.write_all(&std::fs::read(PATH)?)?;
        let path = format!("/proc/self/fd/{}", copy.as_raw_fd());
        let btf = Btf::from_file_with_backend(path, Backend::Mmap)?;
        Ok(Self { btf, found: RefCell::default() })
    }

    fn named(&self, name: &str) -> Vec<Type> {
        let search = || self.btf.resolve_types_by_name(name).unwrap_or_default();
        self.found.borrow_mut().entry(name.into()).or_insert_with(search).clone()
    }

    fn structure(&self, name: &str) -> Option<Struct> {
        self.named(name).into_iter().find_map(|found| match found {
            Type::Struct(structure) => Some(structure),
            _ => None,
        })
    }

    pub fn size(&self, structure: &str) -> Option<u32> {
        Some(self.structure(structure)?.size() as u32)
    }

    /// Of a path such as `task_struct.se.cfs_rq`, in bits, with the field's type.
    fn locate(&self, path: &str) -> Option<(u32, Type)> {
        let mut names = path.split('.');
        let mut found = (0, Type::Struct(self.structure(names.next()?)?));
        for name in names {
            let (offset, field) = self.member(&found.1, name)?;
            found = (found.0 + offset, field);
        }
        Some(found)
    }

    /// Looks inside anonymous structures and unions too.
    fn member(&self, outer: &Type, name: &str) -> Option<(u32, Type)> {
        let (Type::Struct(outer) | Type::Union(outer)) = outer else { return None };
        outer.members.iter().find_map(|member| {
            let own_name = self.btf.resolve_name(member).unwrap_or_default();
            if !own_name.is_empty() && own_name != name {
                return None;
            }
            let field = self.btf.chained_type_iter(member).find(|found| {
                !matches!(found, Type::Typedef(_) | Type::Const(_) | Type::Volatile(_))
            })?;
            let (offset, field) =
                if own_name == name { (0, field) } else { self.member(&field, name)? };
            Some((member.bit_offset() + offset, field))
        })
    }

    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        Some(self.locate(path)?.0)
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        Some(self.bit_offset(path)? / 8)
    }

    pub fn array_len(&self, path: &str) -> Option<usize> {
        match self.locate(path)?.1 {
            Type::Array(array) => Some(array.len()),
            _ => None,
        }
    }

    pub fn enum_value(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.named(enumeration).into_iter().find_map(|found| {
            let Type::Enum(found) = found else { return None };
            let mut members = found.members.iter();
            Some(
                members
                    .find(|member| self.btf.resolve_name(*member).is_ok_and(|n| n == name))?
                    .val(),
            )
        })
    }

    /// A variable's place among the per-CPU ones.
    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        let ids = self.btf.resolve_ids_by_name(variable).ok()?;
        self.named(".data..percpu").into_iter().find_map(|found| {
            let Type::Datasec(section) = found else { return None };
            let mut variables = section.variables.iter();
            Some(variables.find(|v| v.get_type_id().is_some_and(|id| ids.contains(&id)))?.offset())
        })
    }

    /// How many arguments a tracepoint has; `None` if there is no such tracepoint.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        self.named(&format!("btf_trace_{name}")).into_iter().find_map(|found| {
            self.btf.chained_type_iter(found.as_btf_type()?).find_map(|link| match link {
                // The first is the tracepoint's own data.
                Type::FuncProto(function) => function.parameters.len().checked_sub(1),
                _ => None,
            })
        })
    }
}
