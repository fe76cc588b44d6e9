//! Parses and prints the arguments of `--probe` that name something in the kernel.

use std::fmt;

/// Each name may be a glob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSpec {
    /// `GROUP:NAME`.
    Tracepoint(String),
    Syscall(String),
    Function(String),
}

impl KernelSpec {
    /// Returns `None` for a probe in a program.
    pub fn parse(text: &str) -> Option<Result<Self, String>> {
        let (kind, rest) = text.split_once(':')?;
        let names = Vec::from_iter(rest.split(':').map(str::trim));
        let is_whole = !names.contains(&"");
        Some(match (kind.trim(), &names[..]) {
            ("tracepoint", [_, _]) if is_whole => Ok(Self::Tracepoint(names.join(":"))),
            ("syscall", &[name]) if is_whole => Ok(Self::Syscall(name.into())),
            ("kernel", &[name]) if is_whole => Ok(Self::Function(name.into())),
            ("tracepoint", _) => Err("expected tracepoint:GROUP:NAME, such as \
                                      tracepoint:signal:signal_generate; '*' is any group"
                .into()),
            ("syscall", _) => Err("expected syscall:NAME, such as syscall:fsync".into()),
            ("kernel", _) => Err("expected kernel:FUNCTION, such as kernel:vfs_read".into()),
            // This is how bpftrace spells them.
            ("kprobe" | "kretprobe" | "fentry" | "fexit", [name]) => {
                Err(format!("write it as kernel:{name}, which times the whole call"))
            }
            _ => return None,
        })
    }

    pub fn is_tracepoint(&self) -> bool {
        matches!(self, Self::Tracepoint(_))
    }
}

impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tracepoint(name) => write!(f, "tracepoint:{name}"),
            Self::Syscall(name) => write!(f, "syscall:{name}"),
            Self::Function(name) => write!(f, "kernel:{name}"),
        }
    }
}
