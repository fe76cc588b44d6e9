//! Downloads one URL to a temporary file, within limits on time and size.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ureq::config::RedirectAuthHeaders;
use ureq::http::StatusCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, Timeout};

use super::Download;
use super::headers::Header;
use super::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: u32 = 50;
/// A server that sends less than this within the timeout counts as stalled, as in elfutils.
const MIN_BYTES_PER_TIMEOUT: u64 = 100 << 10;

/// Why one attempt failed.
struct Failure {
    error: anyhow::Error,
    /// Whether another attempt might succeed.
    is_transient: bool,
}

pub(super) struct Http {
    agent: Agent,
    http_proxy: Option<Proxy>,
    https_proxy: Option<Proxy>,
    timeout: Option<Duration>,
    max_size: u64,
    retries: u64,
    headers: Vec<Header>,
}

impl Http {
    pub(super) fn new(settings: &Settings) -> Self {
        #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
        resolve_without_nss_modules();
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        // rustls deprecates this provider because it has no post-quantum key exchange. The other one,
        // aws-lc, is a large C library, and what is fetched here is rarely a long-lived secret.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tracer/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(MAX_REDIRECTS)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            // An idle connection that the server closes just as it is reused would count as a failure.
            .max_idle_connections(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(settings.timeout)
            .timeout_per_read(settings.timeout)
            .timeout_global(settings.max_time);
        Self {
            agent: config.build().into(),
            http_proxy: settings.http_proxy.clone(),
            https_proxy: settings.https_proxy.clone(),
            timeout: settings.timeout,
            max_size: settings.max_size,
            retries: settings.retries,
            headers: settings.headers.clone(),
        }
    }

    /// An error means that the server cannot be used, whichever file it is asked for.
    pub(super) fn get(&self, url: &str) -> Result<Download> {
        let scheme = url.split("://").next().unwrap_or_default().to_ascii_lowercase();
        let proxy = match &*scheme {
            "http" => self.http_proxy.clone(),
            "https" => self.https_proxy.clone(),
            _ => bail!("only http, https and file URLs are supported"),
        };
        let mut retries = self.retries;
        loop {
            match self.attempt(url, proxy.clone()) {
                Err(Failure { is_transient: true, .. }) if retries > 0 => retries -= 1,
                outcome => return outcome.map_err(|failure| failure.error),
            }
        }
    }

    fn attempt(&self, url: &str, proxy: Option<Proxy>) -> Result<Download, Failure> {
        let mut request = self.agent.get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if self.max_size < u64::MAX {
            // With this, a server answers 406 and does not begin to send a larger file.
            request = request.header("X-DEBUGINFOD-MAXSIZE", self.max_size);
        }
        let response = request.config().proxy(proxy).build().call()?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(Download::NotFound),
            StatusCode::NOT_ACCEPTABLE if self.max_size < u64::MAX => {
                return Ok(Download::TooLarge);
            }
            status => return Err(status.into()),
        }
        let body = response.into_body();
        if body.content_length().is_some_and(|length| length > self.max_size) {
            return Ok(Download::TooLarge);
        }
        let mut file = tempfile::tempfile()
            .context("cannot create a temporary file")
            .map_err(|error| Failure { error, is_transient: false })?;
        let body = body.into_reader();
        let timeout = self.timeout;
        let body = MinimumRate { body, timeout, since: Instant::now(), bytes: 0 };
        let size = io::copy(&mut body.take(self.max_size.saturating_add(1)), &mut file);
        let size = size.map_err(|error| {
            let failure = Failure::from(ureq::Error::from(error));
            Failure { error: failure.error.context("the download did not finish"), ..failure }
        })?;
        Ok(if size > self.max_size { Download::TooLarge } else { Download::File(file) })
    }
}

impl From<StatusCode> for Failure {
    fn from(status: StatusCode) -> Self {
        let remedy = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "; DEBUGINFOD_HEADERS_FILE can hold an Authorization header"
            }
            _ => "",
        };
        let error = anyhow!("it answered {status}{remedy}");
        Self { error, is_transient: status.is_server_error() }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        // Another attempt would go beyond the time that the user allows for a file.
        let is_transient = !matches!(error, ureq::Error::Timeout(Timeout::Global));
        Self { error: explain(error), is_transient }
    }
}

/// Adds the remedy to an error, where there is one.
fn explain(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
            anyhow!("it could not be reached in {} s", CONNECT_TIMEOUT.as_secs())
        }
        ureq::Error::Timeout(Timeout::Global) => {
            anyhow!("it took too long; raise DEBUGINFOD_MAXTIME")
        }
        ureq::Error::Timeout(_) => {
            anyhow!("it stalled; raise DEBUGINFOD_TIMEOUT if it is only slow")
        }
        ureq::Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                anyhow!("{error}; SSL_CERT_FILE can name other root certificates")
            }
            _ => error.into(),
        },
        error => error.into(),
    }
}

/// Times out a body that trickles in. ureq's own timeout starts again with every byte.
struct MinimumRate<R> {
    body: R,
    timeout: Option<Duration>,
    /// The start of the current interval, and the bytes that have arrived in it.
    since: Instant,
    bytes: u64,
}

impl<R: Read> Read for MinimumRate<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.body.read(buffer)?;
        self.bytes += read as u64;
        if self.bytes >= MIN_BYTES_PER_TIMEOUT {
            (self.since, self.bytes) = (Instant::now(), 0);
        } else if read > 0 && self.timeout.is_some_and(|timeout| self.since.elapsed() >= timeout) {
            return Err(ureq::Error::Timeout(Timeout::RecvBody).into_io());
        }
        Ok(read)
    }
}

/// Makes glibc look host names up only in `/etc/hosts` and DNS, which are built into it. Any other
/// source in `nsswitch.conf` would load one of the host's modules, which can crash a static binary.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
fn resolve_without_nss_modules() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: the declaration is that of `<nss.h>`, and both strings are static and end in a zero.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
