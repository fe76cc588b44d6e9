//! Questions to the running kernel's type information.

use anyhow::{Context, Result};
use btf_rs::{Btf, Struct, Type};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct Types(Btf);

impl Types {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Btf::from_bytes(bytes).map(Self).with_context(|| format!("cannot parse {PATH}"))
    }

    fn named(&self, name: &str) -> Vec<Type> {
        self.0.resolve_types_by_name(name).unwrap_or_default()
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
            let own_name = self.0.resolve_name(member).unwrap_or_default();
            if !own_name.is_empty() && own_name != name {
                return None;
            }
            let field = self.0.chained_type_iter(member).find(|found| {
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
                members.find(|member| self.0.resolve_name(*member).is_ok_and(|n| n == name))?.val(),
            )
        })
    }

    /// A variable's place among the per-CPU ones.
    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        use btf_rs::BtfType;
        let ids = self.0.resolve_ids_by_name(variable).ok()?;
        self.named(".data..percpu").into_iter().find_map(|found| {
            let Type::Datasec(section) = found else { return None };
            let mut variables = section.variables.iter();
            Some(variables.find(|v| v.get_type_id().is_some_and(|id| ids.contains(&id)))?.offset())
        })
    }

    /// How many arguments a tracepoint has; `None` if there is no such tracepoint.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        self.named(&format!("btf_trace_{name}")).into_iter().find_map(|found| {
            self.0.chained_type_iter(found.as_btf_type()?).find_map(|link| match link {
                // The first is the tracepoint's own data.
                Type::FuncProto(function) => function.parameters.len().checked_sub(1),
                _ => None,
            })
        })
    }
}
