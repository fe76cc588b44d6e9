//! Parses and prints the arguments of `--probe` and `--span`.

use std::fmt;
use std::str::FromStr;

/// Everything that the user asked to probe.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeRequest<'a> {
    pub probes: &'a [Spec],
    pub spans: &'a [SpanSpec],
    /// Whether the kernel should catch returns with a uretprobe, which rewrites the return address.
    pub uretprobe: bool,
}

/// The argument of `--probe`: `BINARY:FUNCTION`, `BINARY:0xOFFSET` or `usdt:BINARY:PROVIDER:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub(super) binary: String,
    pub(super) target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// A function's name, which is tried as a glob if no function has it.
    Function(String),
    Offset(u64),
    Static {
        provider: String,
        name: String,
    },
}

/// The argument of `--span`: `usdt:BINARY:PROVIDER:BEGIN,END[:id]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanSpec {
    pub(super) binary: String,
    pub(super) provider: String,
    pub(super) begin: String,
    pub(super) end: String,
    pub(super) by_id: bool,
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let halves = text.split_once(':').map(|(binary, rest)| (binary.trim(), rest.trim()));
        let (binary, target) = match halves {
            Some(("usdt", rest)) => match static_fields(rest) {
                Some([_, provider, name]) if provider.contains(',') || name.contains(',') => {
                    return Err("give one static probe to each --probe, or a pair to --span".into());
                }
                Some([binary, provider, name]) => {
                    (binary, Target::Static { provider: provider.into(), name: name.into() })
                }
                _ => {
                    return Err("expected usdt:BINARY:PROVIDER:NAME, such as \
                                usdt:postgres:postgresql:query__start; '*' is any provider"
                        .into());
                }
            },
            // This is how bpftrace spells a probe.
            Some(("uprobe" | "uretprobe", rest)) if rest.contains(':') => {
                return Err(format!("write it as {rest}, which times the whole call"));
            }
            Some((binary, function)) if !binary.is_empty() && !function.is_empty() => {
                (binary, function_or_offset(function)?)
            }
            _ => return Err("expected BINARY:FUNCTION, such as ./server:handle_request".into()),
        };
        Ok(Self { binary: binary.into(), target })
    }
}

impl Spec {
    /// Returns the reading with the longest BINARY that `exists`. A path and a function's name can
    /// both contain colons, so only the files tell where one ends. Parsing takes the first colon.
    pub(super) fn with_binary(&self, exists: impl Fn(&str) -> bool) -> Self {
        let Target::Function(rest) = &self.target else { return self.clone() };
        let halves = rest.rmatch_indices(':').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
        let mut halves = halves.filter(|(path, function)| {
            !path.ends_with(':') && !function.starts_with(':') && !function.trim().is_empty()
        });
        let longer = halves.find_map(|(path, function)| {
            let binary = format!("{}:{}", self.binary, path.trim_end());
            let target = function_or_offset(function.trim()).ok()?;
            exists(&binary).then_some(Self { binary, target })
        });
        longer.unwrap_or_else(|| self.clone())
    }
}

fn function_or_offset(text: &str) -> Result<Target, String> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    match digits.filter(|digits| !digits.contains(':')) {
        Some(digits) => u64::from_str_radix(digits, 16)
            .map(Target::Offset)
            .map_err(|_| "expected an offset in hexadecimal, such as ./server:0x1a40".into()),
        None => Ok(Target::Function(text.into())),
    }
}

impl FromStr for SpanSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected usdt:BINARY:PROVIDER:BEGIN,END, with :id after it to match them by \
                    their first argument; such as usdt:postgres:postgresql:query__start,query__done";
        let Some(("usdt", rest)) = text.split_once(':').map(|(kind, rest)| (kind.trim(), rest))
        else {
            return Err(form.into());
        };
        let without_id = rest.rsplit_once(':').filter(|(_, last)| last.trim() == "id");
        let by_id = without_id.is_some();
        let [binary, provider, pair] =
            static_fields(without_id.map_or(rest, |(rest, _)| rest)).ok_or(form)?;
        match fields(pair, ',').as_deref() {
            Some([begin, end]) if begin == end => {
                Err("a span needs one probe to begin it and another to end it".into())
            }
            Some(&[begin, end]) => Ok(Self {
                binary: binary.into(),
                provider: provider.into(),
                begin: begin.into(),
                end: end.into(),
                by_id,
            }),
            _ => Err(form.into()),
        }
    }
}

/// Splits `BINARY:PROVIDER:NAME` from its end, since only BINARY can contain a colon.
fn static_fields(text: &str) -> Option<[&str; 3]> {
    let (rest, name) = text.rsplit_once(':')?;
    let (binary, provider) = rest.rsplit_once(':')?;
    Some([binary, provider, name].map(str::trim)).filter(|fields| !fields.contains(&""))
}

/// Splits `text` and trims each field. Returns `None` if a field is empty.
fn fields(text: &str, separator: char) -> Option<Vec<&str>> {
    text.split(separator)
        .map(|field| Some(field.trim()).filter(|field| !field.is_empty()))
        .collect()
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => f.write_str(name),
            Self::Offset(offset) => write!(f, "{offset:#x}"),
            Self::Static { provider, name } => write!(f, "{provider}:{name}"),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if matches!(self.target, Target::Static { .. }) { "usdt:" } else { "" };
        write!(f, "{prefix}{}:{}", self.binary, self.target)
    }
}

impl fmt::Display for SpanSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { binary, provider, begin, end, by_id } = self;
        write!(f, "usdt:{binary}:{provider}:{begin},{end}{}", if *by_id { ":id" } else { "" })
    }
}
