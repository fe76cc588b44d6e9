//! The flags of `tracer record` that are about probes.

use std::str::FromStr;
use std::time::Duration;

use clap::ArgGroup;

use crate::output;
use crate::recording::values::{positive, positive_duration};
use tracer_recorder::record::{KernelSpec, ProbeOptions};
use tracer_symbols::probes::{ArgTypes, SpanSpec, Spec};

const PROBES: &str = "Probes";

#[derive(Clone)]
enum Probe {
    Program(Spec),
    Kernel(KernelSpec),
}

impl FromStr for Probe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        KernelSpec::parse(text)
            .map_or_else(|| text.parse().map(Self::Program), |it| it.map(Self::Kernel))
    }
}

#[derive(clap::Args)]
#[group(skip)]
#[command(group = ArgGroup::new("probed").multiple(true))]
pub struct Args {
    /// Time each call of a function: a name, a glob or 0xOFFSET. With usdt:BINARY:PROVIDER:NAME, mark
    /// each hit of a static probe. In the kernel, time syscall:GLOB or kernel:FUNCTION, or keep the fields of
    /// tracepoint:GROUP:NAME. Repeatable; see `tracer list functions`
    #[arg(long, value_name = "BINARY:FUNCTION", group = "probed", help_heading = PROBES)]
    probe: Vec<Probe>,

    /// Make calls of two static probes, matched by thread, or with :id by their first argument
    #[arg(long, value_name = "usdt:BINARY:PROVIDER:BEGIN,END[:id]", group = "probed")]
    #[arg(help_heading = PROBES)]
    span: Vec<SpanSpec>,

    /// Keep the first N integer arguments of each call, up to 12. Or give their types, such as
    /// int,str, to keep strings too; str+len is a pointer and a length
    #[arg(long, value_name = "N|TYPES", requires = "probed", help_heading = PROBES)]
    args: Option<ArgTypes>,

    /// Leave out shorter calls, and count them
    #[arg(long, value_name = "DURATION", requires = "probed", value_parser = positive_duration)]
    #[arg(help_heading = PROBES)]
    min_duration: Option<Duration>,

    /// Detach a probe that fires more than N times in a second [default: never]
    #[arg(long, value_name = "N", requires = "probed", value_parser = positive())]
    #[arg(help_heading = PROBES)]
    max_call_rate: Option<u64>,

    /// Catch returns by replacing return addresses. It is cheaper and takes any function, but can
    /// crash a program that throws exceptions or switches stacks, in the scope or not
    #[arg(long, requires = "probe", help_heading = PROBES)]
    uretprobe: bool,
}

impl Args {
    pub fn into_probing(self) -> ProbeOptions {
        let (mut probes, mut kernel) = (Vec::new(), Vec::new());
        for probe in self.probe {
            match probe {
                Probe::Program(spec) => probes.push(spec),
                Probe::Kernel(spec) => kernel.push(spec),
            }
        }
        if self.max_call_rate.is_some() && !kernel.is_empty() {
            output::warn(
                "--max-call-rate does not limit probes in the kernel; --max-overhead does",
            );
        }
        let has_calls = !(probes.is_empty()
            && self.span.is_empty()
            && kernel.iter().all(KernelSpec::is_tracepoint));
        if !has_calls && (self.args.is_some() || self.min_duration.is_some()) {
            output::warn(
                "--args and --min-duration do nothing for a tracepoint, which keeps all its fields",
            );
        }
        ProbeOptions {
            probes,
            kernel,
            spans: self.span,
            args: self.args.unwrap_or_default(),
            uretprobe: self.uretprobe,
            min_duration: self.min_duration,
            max_call_rate: self.max_call_rate,
        }
    }
}
