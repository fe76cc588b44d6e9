//! Reads the client's settings from the environment variables that elfutils defines.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ureq::{Proxy, ProxyBuilder};

use super::headers::{self, Header};

const DEFAULT_RETRIES: i64 = 2;
const DEFAULT_TIMEOUT_SECONDS: i64 = 90;
const DEFAULT_MAX_SECONDS: i64 = 3600;
const DEFAULT_MAX_SIZE: i64 = 16 << 30;

pub(crate) struct Settings {
    pub urls: Vec<String>,
    /// The cache's directory. There is none for a user without a home.
    pub cache: Option<PathBuf>,
    /// How long a server may be silent or nearly so.
    pub timeout: Option<Duration>,
    /// How long one download may take in all, with its redirects.
    pub max_time: Option<Duration>,
    pub max_size: u64,
    /// How many more attempts follow one that failed.
    pub retries: u64,
    pub headers: Vec<Header>,
    pub http_proxy: Option<Proxy>,
    pub https_proxy: Option<Proxy>,
    /// Each message names a variable whose value was ignored.
    pub faults: Vec<String>,
}

impl Settings {
    pub(crate) fn from_env() -> Self {
        Self::read(|name| std::env::var_os(name))
    }

    /// An empty variable counts as unset.
    pub(crate) fn read(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        // elfutils keeps using the cache of its first releases, where there is one.
        let old_cache =
            || Some(path("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(old_cache).or_else(|| {
            let base = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
            Some(base?.join("debuginfod_client"))
        });

        // These are curl's rules, which elfutils follows. `HTTP_PROXY` is left out, since a web
        // server sets it from a request's header.
        let first =
            |names: &[&str]| names.iter().find_map(|name| variable(name)?.into_string().ok());
        let direct = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        let for_all = first(&["all_proxy", "ALL_PROXY"]);
        let proxy_in = |names| proxy(&first(names).or(for_all.clone())?, &direct);
        let http_proxy = proxy_in(&["http_proxy"]);
        let https_proxy = proxy_in(&["https_proxy", "HTTPS_PROXY"]);

        let mut faults = Vec::new();
        let urls = urls(&variable("DEBUGINFOD_URLS").unwrap_or_default().to_string_lossy());
        let headers_file = path("DEBUGINFOD_HEADERS_FILE").filter(|_| !urls.is_empty());
        let headers = headers_file.map_or(Vec::new(), |file| headers::read(&file, &mut faults));

        // As in elfutils, zero or less means that there is no limit, or no retry.
        let mut limit = |name: &str, default: i64| {
            let value = variable(name).map_or(default, |text| {
                text.to_string_lossy().trim().parse().unwrap_or_else(|_| {
                    faults.push(format!("{name} is not a whole number, so {default} is used"));
                    default
                })
            });
            u64::try_from(value).ok().filter(|&value| value > 0)
        };
        // A longer time would overflow when it is added to the clock.
        let seconds = |seconds: u64| Duration::from_secs(seconds.min(u32::MAX.into()));
        Self {
            urls,
            cache,
            timeout: limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS).map(seconds),
            max_time: limit("DEBUGINFOD_MAXTIME", DEFAULT_MAX_SECONDS).map(seconds),
            max_size: limit("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE).unwrap_or(u64::MAX),
            retries: limit("DEBUGINFOD_RETRY_LIMIT", DEFAULT_RETRIES).unwrap_or(0),
            headers,
            http_proxy,
            https_proxy,
            faults,
        }
    }
}

/// The proxy at `url`, which is not used for the hosts in the list `direct` or their subdomains.
fn proxy(url: &str, direct: &str) -> Option<Proxy> {
    let parsed = Proxy::new(url).ok()?;
    let mut proxy = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    proxy = parsed.username().into_iter().fold(proxy, ProxyBuilder::username);
    proxy = parsed.password().into_iter().fold(proxy, ProxyBuilder::password);
    for host in direct.split([',', ' ']).map(|host| host.trim_start_matches('.')) {
        if !host.is_empty() {
            proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
        }
    }
    proxy.build().ok()
}

fn urls(list: &str) -> Vec<String> {
    // elfutils allows its signature policies, such as `ima:ignore`, among the URLs.
    let urls = list.split_whitespace().filter(|url| !url.starts_with("ima:"));
    let with_scheme = |url: &str| {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        format!("{scheme}://{}", rest.trim_end_matches('/'))
    };
    urls.map(with_scheme).collect()
}
