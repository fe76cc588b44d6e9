//! The flags of `tracer record` that are about probes.

use std::time::Duration;

use clap::ArgGroup;

use crate::recording::values::{positive, positive_duration};
use tracer_recorder::record::ProbeOptions;
use tracer_symbols::probes::{ArgTypes, SpanSpec, Spec};

const PROBES: &str = "Probes";

#[derive(clap::Args)]
#[group(skip)]
#[command(group = ArgGroup::new("probed").multiple(true))]
pub struct Args {
    /// Time each call of a function: a name, a glob or 0xOFFSET. With usdt:BINARY:PROVIDER:NAME, mark
    /// each hit of a static probe. Repeatable; see `tracer list functions`
    #[arg(long, value_name = "BINARY:FUNCTION", group = "probed", help_heading = PROBES)]
    probe: Vec<Spec>,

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
        ProbeOptions {
            probes: self.probe,
            spans: self.span,
            args: self.args.unwrap_or_default(),
            uretprobe: self.uretprobe,
            min_duration: self.min_duration,
            max_call_rate: self.max_call_rate,
        }
    }
}
