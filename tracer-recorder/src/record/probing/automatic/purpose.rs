//! What differs between the two kinds of automatic probes.

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use tracer_common::async_tasks::STEPPED_SITE;
use tracer_common::probes::{Cookie, pairing};
use tracer_common::records::Call;
use tracer_format::schema::OptionalClass;
use tracer_format::text::escape_controls;
use tracer_symbols::probes::runtimes::{self, RuntimePlan, RuntimeSite};
use tracer_symbols::probes::{Candidate, Site, openssl};

use crate::kernel::ProbeSite;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Names TLS requests. They are still timed without these probes, so a lack of them is no gap.
    OpenSsl,
    /// Follows the tasks of async runtimes.
    Runtimes,
}

/// The sites of one file. Their cookies lack the file's id.
pub struct Sites {
    pub sites: Vec<ProbeSite>,
    pub runtime: Option<RuntimePlan>,
}

impl Purpose {
    pub fn class(self) -> OptionalClass {
        match self {
            Self::OpenSsl => OptionalClass::Requests,
            Self::Runtimes => OptionalClass::Async,
        }
    }

    /// Returns whether a mapped file of this name is worth looking at.
    pub fn is_likely(self, path: &Path) -> bool {
        match self {
            Self::OpenSsl => openssl::is_likely(path),
            Self::Runtimes => runtimes::is_likely(path),
        }
    }

    /// Returns for how many nanoseconds a child must live without an exec to be looked at. Most call
    /// exec sooner, and must not take probes into their new program.
    pub fn fork_patience(self) -> u64 {
        match self {
            Self::OpenSsl => 30_000_000,
            // A child that is slow to reach its exec would make a gap in which nothing is missing.
            Self::Runtimes => 250_000_000,
        }
    }

    /// Returns `None`, and does so cheaply, if the file has nothing of this kind.
    pub fn plan(self, found: &Candidate) -> Result<Option<Sites>> {
        Ok(match self {
            Self::OpenSsl => openssl::plan(&found.file)?.map(|sites| Sites {
                sites: sites.iter().map(openssl_site).collect(),
                runtime: None,
            }),
            Self::Runtimes => runtimes::plan(&found.file)?.map(|plan| Sites {
                sites: plan.sites.iter().map(|it| runtime_site(found, plan.runtime, it)).collect(),
                runtime: Some(plan),
            }),
        })
    }

    /// Returns the text of the notice that a file has no probes.
    pub fn refusal(self, path: &Path, why: &str) -> String {
        let path = path.to_string_lossy();
        let path = escape_controls(&path);
        match self {
            Self::OpenSsl => format!("TLS requests through {path} get no names: {why}"),
            Self::Runtimes => format!("the async tasks of {path} are not recorded: {why}"),
        }
    }

    /// Returns of how many files the user is told that.
    pub fn max_notices(self) -> usize {
        match self {
            Self::OpenSsl => 1,
            Self::Runtimes => 10,
        }
    }
}

fn openssl_site(site: &Site) -> ProbeSite {
    let cookie = Cookie {
        function: 0,
        arguments: site.function as u16,
        roles: if site.entry { Call::ENTRY } else { Call::RETURN },
        pairing: pairing::OPENSSL,
        condition: Cookie::ALWAYS,
        uretprobe: 0,
    };
    ProbeSite { offset: site.offset.0, semaphore: 0, cookie }
}

fn runtime_site(found: &Candidate, runtime: u8, site: &RuntimeSite) -> ProbeSite {
    let mut code = [0; 4];
    let _ = found.file.read_at(&mut code, site.offset.0);
    let cookie = Cookie {
        function: 0,
        arguments: site.value,
        roles: site.role,
        pairing: pairing::ASYNC,
        condition: runtime | if is_emulated(code) { 0 } else { STEPPED_SITE },
        uretprobe: 0,
    };
    ProbeSite { offset: site.offset.0, semaphore: 0, cookie }
}

/// Returns whether the kernel emulates this instruction, which saves a second trap.
fn is_emulated(code: [u8; 4]) -> bool {
    if cfg!(target_arch = "x86_64") {
        // These are `push`, `nop`, and the jumps and calls to a fixed address.
        matches!(
            code,
            [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..]
                | [0x41, 0x50..=0x57, ..]
                | [0x0f, 0x80..=0x8f, ..]
        )
    } else {
        // These are the branches with the hints, and then `adr` and `adrp`.
        code[3] & 0x1c == 0x14 || code[3] & 0x1f == 0x10
    }
}
