//! `tracer explain` finds the causes that are planted in the Go server of the investigations, past its
//! busy decoys. Other work on the machine may queue any thread, so these look for the time that was
//! planted, whatever the state of the task that had it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::shapes::shell;
use crate::support::*;

tests! {
    the_holder_of_a_mutex,
    the_slow_consumer_of_a_full_channel,
    the_last_of_a_fan_out_waits_for_a_slow_backend,
    #[alone] the_goroutines_that_starve_the_scheduler,
    #[alone] a_garbage_collection,
    a_mutex_whose_holder_waits_for_a_throttled_backend,
    without_the_flag_a_call_into_c_is_explained_and_a_mutex_asks_for_it,
}

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/investigations/go/gateway.go");
const DECOYS: [&str; 5] = ["reviews", "collectMetrics", "syncRatings", "janitor", "mailer"];
/// Each cause but a collection holds a request up for over a second.
pub const SLOW: i64 = 700 * MS;

/// These are more than the channel holds.
const USERS: usize = 10;

pub struct Shop {
    port: u16,
    /// The gateway, `pricing` and `reviews`.
    servers: [Process; 3],
}

impl Shop {
    fn start(settings: &[(&str, &str)]) -> Self {
        need_program("go");
        need_program("cc");
        shell(&format!(
            "HOME=$PWD GOPROXY=off go build '{SOURCE}'; cp gateway pricing; cp gateway reviews"
        ));
        Self::run("./gateway", settings)
    }

    /// Starts a server, and the copies of it that are `./pricing` and `./reviews`.
    pub fn run(program: &str, settings: &[(&str, &str)]) -> Self {
        let ports = [(); 3].map(|()| free_port());
        let mut gateway = Command::new(program);
        gateway
            .envs(["PORT", "PRICING", "REVIEWS"].into_iter().zip(ports.map(|it| it.to_string())));
        let servers = [
            Process::spawn(gateway.envs(settings.iter().copied())),
            Process::spawn(Command::new("./pricing").arg(ports[1].to_string())),
            Process::spawn(Command::new("./reviews").arg(ports[2].to_string())),
        ];
        let listens = |&port: &u16| TcpStream::connect(("127.0.0.1", port)).is_ok();
        wait_until("the servers listen", || ports.iter().all(listens));
        Self { port: ports[0], servers }
    }

    /// Returns how long the answer took.
    fn get(port: u16, path: &str) -> Duration {
        let start = Instant::now();
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.split(' ').nth(1) == Some("200"), "{answer}");
        start.elapsed()
    }

    /// Records users of `/item` while `plant` is asked for, until one of them has waited for `slow`.
    pub fn record(&self, flags: &str, plant: &str, slow: i64) -> Answer {
        let (port, slow) = (self.port, Duration::from_nanos(slow as u64));
        let pids = self.servers.each_ref().map(|it| it.pid().to_string()).join(",");
        let recorder = Recorder::start(&format!("-p {pids} {REQUESTS} {flags}"));
        (0..3).for_each(|_| _ = Self::get(port, "/item"));
        wait_until("a request is slow", || {
            std::thread::scope(|scope| {
                let planter = scope.spawn(|| Self::get(port, plant));
                // Some causes begin only once their request has been answered.
                let (mut slowest, mut is_last) = (Duration::ZERO, false);
                while !is_last {
                    is_last = planter.is_finished();
                    let users = [(); USERS].map(|()| scope.spawn(|| Self::get(port, "/item")));
                    slowest =
                        users.into_iter().fold(slowest, |most, it| most.max(it.join().unwrap()));
                }
                slowest >= slow
            })
        });
        recorder.stop();
        Answer::to("explain trace --slowest /item")
    }
}

pub struct Answer {
    json: Value,
    pub text: String,
}

impl Answer {
    fn to(question: &str) -> Self {
        let this = Self { json: json(question), text: run(&mut tracer(question)).exited(0).stdout };
        println!("{}", this.text);
        assert_eq!(this.time(|_| true), this.json["dur"]);
        this
    }

    fn segments(&self) -> impl Iterator<Item = &Value> {
        self.json["segments"].as_array().unwrap().iter()
    }

    fn time(&self, is_wanted: impl Fn(&Value) -> bool) -> i64 {
        self.segments().filter(|it| is_wanted(it)).map(|it| it["dur"].as_i64().unwrap()).sum()
    }

    /// Asserts that the first cause has the `words` in this order and no decoy, that the segments which
    /// are `planted` took `least`, and that at most 5% of the path is unknown.
    #[track_caller]
    pub fn names(&self, words: &[&str], least: i64, planted: impl Fn(&Value) -> bool) {
        let cause = self.text.lines().nth(1).unwrap();
        let rest = words.iter().try_fold(cause, |rest, word| Some(rest.split_once(word)?.1));
        assert!(rest.is_some() && !DECOYS.iter().any(|it| cause.contains(it)), "{}", self.text);
        assert!(self.time(planted) >= least, "{}", self.text);
        assert!(
            self.time(|it| it["state"] == "unknown") <= self.time(|_| true) / 20,
            "{}",
            self.text
        );
    }
}

/// Returns whether tasks wait for these reasons, in this order, during a segment.
pub fn is_via(segment: &Value, reasons: &[&str]) -> bool {
    let mut waiters = segment["via"].as_array().unwrap().iter();
    reasons
        .iter()
        .all(|&reason| waiters.any(|it| it["reason"] == reason && it["async_id"].is_i64()))
}

fn is_in(segment: &Value, function: &str) -> bool {
    segment["functions"].as_array().unwrap().iter().any(|it| it == function)
}

fn the_holder_of_a_mutex() {
    let answer = Shop::start(&[]).record("--async", "/reindex", SLOW);
    let holder = &answer.segments().find(|it| is_in(it, "main.rebuildIndex")).unwrap()["async_id"];
    let number = holder.as_i64().unwrap() % 100_000_000_000;
    let words = ["on a mutex", "main.item", &format!("goroutine {number} (main.rebuildIndex)")];
    answer.names(&words, SLOW / 2, |it| is_via(it, &["mutex"]) && it["async_id"] == *holder);

    // The same goroutine is found by the number that Go gives it.
    let pid = &answer.json["pid"];
    let own = Answer::to(&format!("explain trace --goroutine {number} --pid {pid}"));
    assert_eq!(own.json["async_id"], *holder);
    assert!(own.time(|it| it["async_id"] == *holder && !is_via(it, &["mutex"])) >= SLOW);
}

fn the_slow_consumer_of_a_full_channel() {
    let answer = Shop::start(&[]).record("--async", "/rotate", SLOW);
    answer.names(&["a full channel", "main.writeAudit"], SLOW / 2, |it| is_via(it, &["channel"]));
    assert!(answer.text.contains("main.compressLog"), "{}", answer.text);
}

fn the_last_of_a_fan_out_waits_for_a_slow_backend() {
    let answer = Shop::start(&[]).record("--async", "/stall", SLOW);
    answer.names(
        &["the answer to `GET /`", "of pricing", "on a mutex", "sleeping"],
        SLOW / 2,
        |it| it["comm"] == "pricing" && it["reason"] == "sleep" && is_via(it, &["net", "mutex"]),
    );
}

fn the_goroutines_that_starve_the_scheduler() {
    let answer = Shop::start(&[("GOMAXPROCS", "1")]).record("--async", "/thumbnails", SLOW / 2);
    answer.names(&["runtime's queue behind", "goroutines (main.resize)"], SLOW / 4, |it| {
        let is_behind = it["reason"] == "runtime" && it["culprit_async_id"].is_i64();
        (it["state"] == "runq" && is_behind) || is_via(it, &["runtime"])
    });
}

fn a_garbage_collection() {
    let shop = Shop::start(&[("CACHE_ENTRIES", "1000000")]);
    let answer = shop.record("--async", "/enlarge", 100 * MS);
    assert!(answer.text.contains("Garbage collection took"), "{}", answer.text);
    answer.names(&[], 30 * MS, |it| {
        it["reason"] == "gc" || is_via(it, &["gc"]) || is_in(it, "runtime.gcAssistAlloc")
    });
}

fn a_mutex_whose_holder_waits_for_a_throttled_backend() {
    let group = Limited::new();
    let shop = Shop::start(&[]);
    group.0.take(&shop.servers[1]);
    group.limit(10, 100);
    let answer = shop.record("--async", "/refresh", SLOW);
    let words =
        ["on a mutex", "(main.refreshPrices)", "`GET /recompute`", "of pricing", "throttled"];
    answer.names(&words, SLOW / 2, |it| {
        it["state"] == "throttled" && it["quota"] == group.0.path && is_via(it, &["mutex", "net"])
    });
}

fn without_the_flag_a_call_into_c_is_explained_and_a_mutex_asks_for_it() {
    let shop = Shop::start(&[]);
    let answer = shop.record("", "/expire", SLOW);
    answer.names(&["sleeping", "check_licence"], SLOW, |it| {
        it["reason"] == "sleep" && it["async_id"] == answer.json["async_id"]
    });

    std::fs::remove_dir_all("trace").unwrap();
    let answer = shop.record("", "/reindex", SLOW);
    assert!(answer.time(|it| it["reason"] == "no_thread") >= SLOW / 2, "{}", answer.text);
    assert!(answer.text.contains("`tracer record --async` would explain"), "{}", answer.text);
}
