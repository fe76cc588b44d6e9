//! Fetches files by build id with the `curl` program, which knows the host's proxies and certificates.

use std::fs::File;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::debug::has_build_id;

/// curl's status for an HTTP error.
const REFUSED: i32 = 22;

pub struct Servers {
    urls: Vec<String>,
    pub faults: Vec<String>,
}

impl Servers {
    pub fn new(urls: &str) -> Self {
        // elfutils allows its signature policies, such as `ima:ignore`, among the URLs.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        Self {
            urls: urls.map(|url| url.trim_end_matches('/').into()).collect(),
            faults: Vec::new(),
        }
    }

    /// `kind` is `debuginfo` or `executable`. A server that fails is not asked again.
    pub fn fetch(&mut self, id: &[u8], kind: &str) -> Option<File> {
        let (mut found, hex) = (None, hex::encode(id));
        self.urls.retain(|url| {
            if found.is_some() {
                return true;
            }
            match download(&format!("{url}/buildid/{hex}/{kind}")) {
                Ok(Some(file)) if !has_build_id(&file, id) => {
                    self.faults.push(format!("{url} sent a file whose build id is not {hex}"));
                }
                Ok(file) => found = file,
                Err(error) => {
                    self.faults.push(format!("cannot use {url}, from DEBUGINFOD_URLS: {error:#}"));
                    return false;
                }
            }
            true
        });
        found
    }
}

/// `None` if the server does not have it.
fn download(url: &str) -> Result<Option<File>> {
    let file = tempfile::tempfile().context("cannot make a temporary file")?;
    let output = Command::new("curl")
        .args(["--disable", "--silent", "--show-error", "--fail", "--globoff", "--location"])
        .args(["--proto", "=http,https", "--proto-redir", "=http,https"])
        .args(["--connect-timeout", "10", "--speed-time", "90", "--speed-limit", "1000"])
        .args(["--max-filesize", "16G", "--url", url])
        .stdin(Stdio::null())
        .stdout(file.try_clone()?)
        .output()
        .context("cannot run curl; install it")?;
    let message = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(Some(file)),
        Some(REFUSED) if message.contains(": 404") => Ok(None),
        _ => bail!("{}", message.trim()),
    }
}
