//! Reads and serializes `manifest.json`, which holds the state of a trace and says how it was
//! recorded.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::layout::MANIFEST;
use super::role::Role;
use super::settings::{Features, Settings, valid_keys};
use crate::schema::Nanos;

pub(crate) const FORMAT_VERSION: u64 = 1;
pub(crate) const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// The contents of `manifest.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u64,
    #[serde(default)]
    pub trace_id: String,
    pub state: TraceState,
    /// The reason why the recording failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Every row that ended by this time has been published.
    pub complete_until: Nanos,
    /// This is `None` if the manifest was lost, or was written by another program.
    #[serde(default, deserialize_with = "valid_keys")]
    pub settings: Option<Settings>,
    #[serde(default, deserialize_with = "valid_keys")]
    pub features: Option<Features>,
    #[serde(default)]
    pub cost: Cost,
    /// The total size of the Parquet files.
    #[serde(default)]
    pub bytes: u64,
    /// The number of files in each table.
    #[serde(default)]
    pub files: BTreeMap<String, u64>,
    /// The total number of columns in the tables. It grows from one version to the next.
    #[serde(default)]
    pub columns: usize,
    /// Whether the trace was written with as few files as possible.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compact: bool,
    /// Whether the waits and calls that were open at the last flush can be read, even if the trace
    /// is unfinished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_rows: bool,
    #[serde(flatten)]
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TraceState {
    Recording,
    Complete,
    Failed,
    /// The manifest was lost, so nothing says whether the recording was finished.
    Unknown,
}

/// The error for a manifest that is intact, but of a later format version.
#[derive(Debug)]
pub(crate) struct NewerFormat(u64);

impl fmt::Display for NewerFormat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(newer) = self;
        write!(
            out,
            "its format_version is {newer} and this tracer reads {FORMAT_VERSION}; use a newer tracer"
        )
    }
}

/// The resources that the recorder itself used, and the records that it handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub cpu_dur: Nanos,
    /// The peak resident memory, in bytes.
    pub max_rss: i64,
    pub records: u64,
    pub lost: u64,
}

/// The fields of a new manifest that the creator of the trace supplies.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The options that the recorder was given.
    pub settings: Option<Settings>,
    /// The optional features that the host did or did not offer.
    pub features: Option<Features>,
    pub role: Role,
}

impl Manifest {
    /// Returns the settings, or empty ones if the manifest has none.
    pub fn settings(&self) -> &Settings {
        static UNKNOWN: LazyLock<Settings> = LazyLock::new(Settings::default);
        self.settings.as_ref().unwrap_or(&UNKNOWN)
    }

    /// Returns the manifest of a trace that is being recorded and has no rows yet.
    pub(super) fn new(trace_id: String, start: Nanos, description: Description) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            trace_id,
            state: TraceState::Recording,
            error: None,
            complete_until: start,
            settings: description.settings,
            features: description.features,
            cost: Cost::default(),
            bytes: 0,
            files: BTreeMap::new(),
            columns: 0,
            compact: false,
            open_rows: false,
            role: description.role,
        }
    }

    pub(super) fn read(trace: &Directory) -> Result<Self> {
        let mut text = Vec::new();
        trace
            .open_file(MANIFEST)?
            .take(MAX_MANIFEST_BYTES + 1)
            .read_to_end(&mut text)
            .map_err(Into::into)
            .and_then(|_| Self::parse(&text))
            .with_context(|| format!("cannot read {}", trace.show(MANIFEST)))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u64,
        }
        ensure!(
            text.len() as u64 <= MAX_MANIFEST_BYTES,
            "it is larger than {} MiB",
            MAX_MANIFEST_BYTES >> 20
        );
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        // serde quotes the offending text, which may hold terminal escapes.
        let damaged = |error: serde_json::Error| {
            anyhow::anyhow!("it is damaged: {}", crate::text::escape_controls(&error.to_string()))
        };
        // The version comes first: the rest of a later manifest need not parse.
        match serde_json::from_slice::<Versioned>(text).map_err(damaged)?.format_version {
            FORMAT_VERSION => serde_json::from_slice(text).map_err(damaged),
            0 => bail!("there is no format_version 0"),
            newer => bail!(NewerFormat(newer)),
        }
    }

    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        let mut text = serde_json::to_vec_pretty(self)?;
        text.push(b'\n');
        Ok(text)
    }
}

/// Returns 128 random bits in hexadecimal, as the id of a trace or a recording.
pub fn random_id() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).context("cannot draw a random id")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
