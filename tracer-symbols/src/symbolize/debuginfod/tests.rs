//! Checks the client against mock servers on loopback. No test reads the real environment, so each
//! has a cache of its own and no proxy.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;

use super::{Client, Settings};
use crate::fixtures::{MAIN, Program};

const ID: [u8; 4] = [0xab, 0xcd, 0x01, 0x23];
const REQUEST: &str = "GET /buildid/abcd0123/debuginfo HTTP/1.1";

/// An ELF file with the build id [`ID`].
static RIGHT: LazyLock<Vec<u8>> = LazyLock::new(|| binary("abcd0123"));

fn binary(id: &str) -> Vec<u8> {
    fs::read(&Program::compile(MAIN, &format!("-g -Wl,--build-id=0x{id}")).path).unwrap()
}

struct Server {
    url: String,
    /// The thread ends after the last reply, and returns the first line of each request.
    thread: JoinHandle<Vec<String>>,
    /// The headers of each request.
    headers: Receiver<Vec<String>>,
}

/// Answers `count` requests, each by calling `reply` with its index, and then stops listening.
fn serve_with(count: usize, reply: impl Fn(usize, TcpStream) + Send + 'static) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, headers) = channel();
    let answer = move |index| {
        let (stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        drop(sender.send(head.split_off(1)));
        reply(index, stream);
        head.remove(0)
    };
    Server { url, headers, thread: thread::spawn(move || (0..count).map(answer).collect()) }
}

fn serve(replies: Vec<Vec<u8>>) -> Server {
    // The client may hang up before it has read everything.
    serve_with(replies.len(), move |index, mut stream| drop(stream.write_all(&replies[index])))
}

fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Returns a reply whose body ends only where the connection does.
fn without_length(body: &[u8]) -> Vec<u8> {
    [b"HTTP/1.0 200 OK\r\n\r\n", body].concat()
}

fn settings(variables: &[(&str, &str)]) -> Settings {
    Settings::read(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))
}

struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// There are no retries, so that a server need only answer each request once.
    fn settings(&self, urls: &str) -> Settings {
        self.settings_with(urls, &[("DEBUGINFOD_RETRY_LIMIT", "0")])
    }

    fn settings_with(&self, urls: &str, more: &[(&str, &str)]) -> Settings {
        let cache = self.0.path().to_str().unwrap();
        let set = [("DEBUGINFOD_URLS", urls), ("DEBUGINFOD_CACHE_PATH", cache)];
        settings(&[&set, more].concat())
    }

    fn entry(&self) -> PathBuf {
        self.0.path().join("abcd0123/debuginfo")
    }

    #[track_caller]
    fn assert_fetches(&self, settings: Settings) -> Vec<String> {
        let mut client = Client::new(settings);
        let file = client.fetch(&ID, "debuginfo");
        assert!(file.map(contents).as_ref() == Some(&*RIGHT), "{:?}", client.faults);
        assert!(fs::read(self.entry()).unwrap() == *RIGHT);
        assert_eq!(fs::read_dir(self.entry().parent().unwrap()).unwrap().count(), 1);
        client.faults
    }

    /// Asserts that nothing is fetched or cached, and that one fault gives `cause`.
    #[track_caller]
    fn assert_fails(&self, settings: Settings, cause: &str) -> Client {
        let mut client = Client::new(settings);
        assert!(client.fetch(&ID, "debuginfo").is_none());
        assert!(
            matches!(&client.faults[..], [only] if only.contains(cause)),
            "{:?}",
            client.faults
        );
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), 0);
        client
    }
}

fn contents(mut file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}

#[test]
fn a_download_is_cached_and_needs_no_server_the_next_time() {
    let (cache, Server { url, thread, .. }) = (Cache::new(), serve(vec![reply("200 OK", &RIGHT)]));
    assert!(cache.assert_fetches(cache.settings(&format!("{url}/"))).is_empty());
    assert_eq!(thread.join().unwrap(), [REQUEST]);
    assert!(cache.assert_fetches(cache.settings(&url)).is_empty());
    assert!(Client::new(cache.settings("")).fetch(&ID, "debuginfo").is_none());
}

#[test]
fn a_file_without_segments_is_accepted_as_those_of_dwz_must_be() {
    let object = Program::compile(MAIN, "-g -r -Wl,--build-id=0xabcd0123");
    let (cache, object) = (Cache::new(), fs::read(&object.path).unwrap());
    let server = serve(vec![reply("200 OK", &object)]);
    let mut client = Client::new(cache.settings(&server.url));
    assert!(client.fetch(&ID, "debuginfo").is_some(), "{:?}", client.faults);
    assert!(fs::read(cache.entry()).unwrap() == object);
}

#[test]
fn a_404_is_no_fault_and_the_next_server_is_asked() {
    let (cache, first) = (Cache::new(), serve(vec![reply("404 Not Found", b"no"); 2]));
    let mut client = Client::new(cache.settings(&first.url));
    assert!(client.fetch(&ID, "debuginfo").is_none() && client.faults.is_empty());
    assert!(!cache.entry().exists());
    let second = serve(vec![without_length(&RIGHT)]);
    let urls = format!("{} {}", first.url, second.url);
    assert!(cache.assert_fetches(cache.settings(&urls)).is_empty());
    assert_eq!(first.thread.join().unwrap(), [REQUEST; 2]);
}

#[test]
fn an_empty_or_damaged_cache_entry_is_replaced() {
    for entry in [&[][..], &RIGHT[..RIGHT.len() - 1]] {
        let (cache, server) = (Cache::new(), serve(vec![reply("200 OK", &RIGHT)]));
        fs::create_dir(cache.entry().parent().unwrap()).unwrap();
        fs::write(cache.entry(), entry).unwrap();
        assert!(cache.assert_fetches(cache.settings(&server.url)).is_empty());
    }
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_one_warning() {
    let (cache, server) = (Cache::new(), serve(vec![reply("200 OK", &RIGHT); 2]));
    fs::write(cache.entry().parent().unwrap(), "not a directory").unwrap();
    let mut client = Client::new(cache.settings(&server.url));
    for _ in 0..2 {
        assert!(contents(client.fetch(&ID, "debuginfo").unwrap()) == *RIGHT);
    }
    assert!(matches!(&client.faults[..], [only] if only.contains("DEBUGINFOD_CACHE_PATH")));
}

#[test]
fn a_redirect_is_followed_but_never_to_a_local_file() {
    let redirect = |to: &str| reply(&format!("302 Found\r\nLocation: {to}"), b"");
    let (cache, target) = (Cache::new(), serve(vec![reply("200 OK", &RIGHT)]));
    let local = TempDir::new().unwrap();
    let path = local.path().join("buildid/abcd0123/debuginfo");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, &*RIGHT).unwrap();
    let server = serve(vec![
        redirect(&format!("file://localhost{}", path.display())),
        redirect(&format!("{}/moved", target.url)),
    ]);
    cache.assert_fails(cache.settings(&server.url.replace("http", "ftp")), "only http");
    cache.assert_fails(cache.settings(&server.url), "cannot use");
    cache.assert_fetches(cache.settings(&server.url));
    assert_eq!(target.thread.join().unwrap(), ["GET /moved HTTP/1.1"]);
}

#[test]
fn a_file_url_is_a_directory_with_the_paths_of_a_server() {
    let local = TempDir::new().unwrap();
    let path = local.path().join("a b/buildid/abcd0123/debuginfo");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let root = format!("{}/a%20b/", local.path().display());
    let url = format!("file://{root}");
    let cache = Cache::new();

    let mut client = Client::new(cache.settings(&url));
    assert!(client.fetch(&ID, "debuginfo").is_none() && client.faults.is_empty());
    cache.assert_fails(cache.settings(&format!("{url}absent")), "No such file");
    cache.assert_fails(cache.settings("file://relative/path"), "file:///ABSOLUTE");
    fs::write(&path, binary("abcd0124")).unwrap();
    cache.assert_fails(cache.settings(&url), "build id is not abcd0123");

    fs::write(&path, &*RIGHT).unwrap();
    cache.assert_fails(cache.settings_with(&url, &[("DEBUGINFOD_MAXSIZE", "99")]), "MAXSIZE");
    for url in [url, format!("FILE://localhost{root}")] {
        let cache = Cache::new();
        assert!(cache.assert_fetches(cache.settings(&url)).is_empty());
    }
}

#[test]
fn headers_are_sent_as_written_and_cannot_add_to_the_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "Authorization: Bearer a:b \r\n\nX-Smuggled: secret\rX-Other: 1\nsecret\n\
                Content-Length: 5\nX-Text: $(id) %0d%0a \\r\\n \u{e9}\nUser-Agent: mine";
    fs::write(&file, text).unwrap();
    let cache = Cache::new();
    let server = serve(vec![reply("200 OK", &RIGHT)]);
    let variables = [("DEBUGINFOD_HEADERS_FILE", file.path().to_str().unwrap())];
    let faults = cache.assert_fetches(cache.settings_with(&server.url, &variables));
    assert!(matches!(&faults[..], [only] if only.contains("line 3") && !only.contains("secret")));

    let mut sent = server.headers.recv().unwrap();
    sent.retain(|line| !["host:", "accept:", "x-debuginfod"].iter().any(|it| line.starts_with(it)));
    sent.sort();
    let text = "x-text: $(id) %0d%0a \\r\\n \u{e9}";
    assert_eq!(sent, ["authorization: Bearer a:b", "user-agent: mine", text]);

    for (path, cause) in [("/dev/zero", "larger than"), ("/dev/null/absent", "cannot read")] {
        let faults = cache.settings_with(&server.url, &[("DEBUGINFOD_HEADERS_FILE", path)]).faults;
        assert!(matches!(&faults[..], [only] if only.contains(cause)), "{faults:?}");
    }
}

#[test]
fn a_passing_failure_is_retried_up_to_the_limit() {
    let whole = reply("200 OK", &RIGHT);
    let flaky = || serve(vec![reply("503 Busy", b""), whole[..999].to_vec(), whole.clone()]);
    let cache = Cache::new();
    let once = cache.settings_with(&flaky().url, &[("DEBUGINFOD_RETRY_LIMIT", "1")]);
    cache.assert_fails(once, "the download did not finish");
    let refusing = serve(vec![reply("401 Unauthorized", b""), whole.clone()]);
    cache.assert_fails(cache.settings_with(&refusing.url, &[]), "DEBUGINFOD_HEADERS_FILE");
    assert!(cache.assert_fetches(cache.settings_with(&flaky().url, &[])).is_empty());
}

#[test]
fn a_server_is_told_the_largest_size_and_may_refuse_for_it() {
    let cache = Cache::new();
    let server = serve(vec![reply("406 Not Acceptable", b"")]);
    let settings = cache.settings_with(&server.url, &[("DEBUGINFOD_MAXSIZE", "99")]);
    cache.assert_fails(settings, "raise DEBUGINFOD_MAXSIZE");
    assert!(server.headers.recv().unwrap().contains(&"x-debuginfod-maxsize: 99".into()));
}

#[test]
fn each_scheme_has_its_own_proxy_and_no_proxy_covers_subdomains() {
    let read = |set: &[(&str, &str)]| {
        Settings::read(|name| set.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    };
    let settings = read(&[("https_proxy", "http://me:pw@a.test:81"), ("no_proxy", "x, b.test")]);
    let proxy = settings.https_proxy.unwrap();
    assert!(settings.http_proxy.is_none());
    assert_eq!((proxy.host(), proxy.port(), proxy.password()), ("a.test", 81, Some("pw")));
    let is_direct = |host| proxy.is_no_proxy(&format!("https://{host}/").parse().unwrap());
    assert_eq!(["b.test", "c.b.test", "cb.test"].map(is_direct), [true, true, false]);

    let settings = read(&[("ALL_PROXY", "a.test"), ("http_proxy", "b.test")]);
    assert_eq!(settings.http_proxy.unwrap().host(), "b.test");
    assert_eq!(settings.https_proxy.unwrap().host(), "a.test");
}

#[test]
fn a_request_goes_through_the_proxy() {
    let (cache, proxy) = (Cache::new(), serve(vec![reply("200 OK", &RIGHT)]));
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", origin.local_addr().unwrap());
    let through = Some(ureq::Proxy::new(&proxy.url).unwrap());
    cache.assert_fetches(Settings { http_proxy: through, ..cache.settings(&url) });
    assert_eq!(proxy.thread.join().unwrap(), [REQUEST.replace("GET ", &format!("GET {url}"))]);
}

#[test]
fn a_server_that_fails_is_reported_once_and_not_asked_again() {
    let (cache, server) = (Cache::new(), serve(vec![reply("503 Busy", b"")]));
    let mut client = cache.assert_fails(cache.settings(&server.url), "it answered 503");
    assert!(client.fetch(&ID, "executable").is_none() && client.faults.len() == 1);
}

#[test]
fn a_server_that_stalls_times_out() {
    let whole = reply("200 OK", &RIGHT);
    for sent in [0, 10, whole.len() / 2] {
        let (cache, start) = (Cache::new(), whole[..sent].to_vec());
        let server = serve_with(1, move |_, mut stream| {
            drop(stream.write_all(&start));
            // This waits until the client hangs up.
            drop(stream.read(&mut [0]));
        });
        let timeout = Some(Duration::from_millis(200));
        cache.assert_fails(Settings { timeout, ..cache.settings(&server.url) }, "it stalled");
    }
}

#[test]
fn a_reply_that_trickles_in_for_ever_times_out() {
    let trickle = |head: &'static str| {
        serve_with(1, move |_, mut stream| {
            drop(stream.write_all(head.as_bytes()));
            while stream.write_all(b"x").is_ok() {
                thread::sleep(Duration::from_millis(20));
            }
        })
    };
    let (cache, limit) = (Cache::new(), Some(Duration::from_millis(200)));
    let body = trickle("HTTP/1.0 200 OK\r\n\r\n");
    cache.assert_fails(Settings { timeout: limit, ..cache.settings(&body.url) }, "it stalled");
    let redirect = trickle("HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 999999\r\n\r\n");
    cache.assert_fails(Settings { max_time: limit, ..cache.settings(&redirect.url) }, "MAXTIME");
}

#[test]
fn a_truncated_body_is_not_used_whether_or_not_its_length_was_given() {
    let (cache, whole) = (Cache::new(), reply("200 OK", &RIGHT));
    let server = serve(vec![whole[..whole.len() - 1].to_vec()]);
    cache.assert_fails(cache.settings(&server.url), "the download did not finish");
    for length in [RIGHT.len() / 2, RIGHT.len() - 1] {
        let server = serve(vec![without_length(&RIGHT[..length])]);
        cache.assert_fails(cache.settings(&server.url), "only a part of the file");
    }
}

#[test]
fn the_wrong_file_is_not_used_and_its_server_is_asked_again() {
    for wrong in [binary("abcd0124"), b"<html>Please log in</html>".to_vec()] {
        let cache = Cache::new();
        let server = serve(vec![reply("200 OK", &wrong), reply("200 OK", &RIGHT)]);
        let mut client =
            cache.assert_fails(cache.settings(&server.url), "build id is not abcd0123");
        assert!(client.fetch(&ID, "debuginfo").is_some());
    }
}

#[test]
fn an_oversized_file_is_not_used_whether_or_not_its_length_was_given() {
    for whole in [reply("200 OK", &RIGHT), without_length(&RIGHT)] {
        let (cache, server) = (Cache::new(), serve(vec![whole; 2]));
        let at_most =
            |size: usize| Settings { max_size: size as u64, ..cache.settings(&server.url) };
        cache.assert_fails(at_most(RIGHT.len() - 1), "raise DEBUGINFOD_MAXSIZE");
        cache.assert_fetches(at_most(RIGHT.len()));
    }
}

#[test]
fn settings_follow_the_variables_of_elfutils() {
    let places = [("DEBUGINFOD_CACHE_PATH", "/a"), ("XDG_CACHE_HOME", "/b"), ("HOME", "/c")];
    assert_eq!(
        [0, 1, 2, 3].map(|first| settings(&places[first..]).cache),
        [Some("/a"), Some("/b/debuginfod_client"), Some("/c/.cache/debuginfod_client"), None]
            .map(|path| path.map(PathBuf::from))
    );
    assert_eq!(settings(&[("XDG_CACHE_HOME", "")]).cache, None);
    let home = TempDir::new().unwrap();
    let old = home.path().join(".debuginfod_client_cache");
    fs::create_dir(&old).unwrap();
    assert_eq!(settings(&[("HOME", home.path().to_str().unwrap())]).cache, Some(old));
    let urls = settings(&[("DEBUGINFOD_URLS", "ima:ignore https://a/ \n b:8002")]).urls;
    assert_eq!(urls, ["https://a", "http://b:8002"]);

    let limits = |value| {
        let names = ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME", "DEBUGINFOD_MAXSIZE"];
        let read = settings(&names.map(|name| (name, value)));
        let seconds = [read.timeout, read.max_time].map(|time| time.map(|time| time.as_secs()));
        (seconds, read.max_size, read.faults.len())
    };
    assert_eq!(limits(""), ([Some(90), Some(3600)], 16 << 30, 0));
    assert_eq!(limits("soon"), ([Some(90), Some(3600)], 16 << 30, 3));
    assert_eq!(limits("5"), ([Some(5); 2], 5, 0));
    assert_eq!(["0", "-1"].map(limits), [([None; 2], u64::MAX, 0); 2]);
}
