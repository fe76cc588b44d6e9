//! An HTTP server with one executor thread, as in a container with one CPU, and with a port as its
//! argument one of its backends. Users ask for /item. Each of the other routes makes that slow in
//! one way.

use std::hint::black_box;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify, RwLock, mpsc};
use tokio::task::yield_now;
use tokio::time::{interval, sleep};

static PRICING: LazyLock<u16> = LazyLock::new(|| port("PRICING", 8001));
static REVIEWS: LazyLock<u16> = LazyLock::new(|| port("REVIEWS", 8002));

fn port(variable: &str, usual: u16) -> u16 {
    env::var(variable).ok().and_then(|port| port.parse().ok()).unwrap_or(usual)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

enum Audit {
    Line,
    Rotate,
}

struct Service {
    index: Mutex<()>,
    table: RwLock<()>,
    audit: mpsc::Sender<Audit>,
    outbox: Notify,
}

#[inline(always)]
fn compute(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        (0..10_000).for_each(|step| _ = black_box(step));
    }
}

async fn ask(port: u16, path: &str) -> io::Result<()> {
    let mut backend = TcpStream::connect(("127.0.0.1", port)).await?;
    backend.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    backend.read_to_end(&mut Vec::new()).await.map(drop)
}

async fn item(service: &Service) -> io::Result<()> {
    drop(service.index.lock().await);
    let reviews = tokio::spawn(ask(*REVIEWS, "/"));
    ask(*PRICING, "/").await?;
    reviews.await??;
    service.audit.send(Audit::Line).await.map_err(io::Error::other)
}

/// It lets other tasks run between its steps, but keeps the lock.
async fn reindex(service: &Service) {
    let _index = service.index.lock().await;
    for _ in 0..600 {
        rebuild_index();
        yield_now().await;
    }
}

#[inline(never)]
fn rebuild_index() {
    compute(millis(2));
}

async fn write_audit(mut lines: mpsc::Receiver<Audit>) {
    while let Some(line) = lines.recv().await {
        if let Audit::Rotate = line {
            _ = tokio::task::spawn_blocking(compress_log).await;
        }
    }
}

#[inline(never)]
fn compress_log() {
    compute(millis(1500));
}

/// One of these is spawned for each picture, with no limit. No poll of it is long.
async fn make_thumbnail(end: Instant) {
    while Instant::now() < end {
        resize();
        yield_now().await;
    }
}

#[inline(never)]
fn resize() {
    compute(millis(4));
}

/// Backs off and tries again, as a blocking client library does.
#[inline(never)]
fn load_config() {
    thread::sleep(millis(1200));
    black_box(());
}

async fn answer(mut client: TcpStream, service: Arc<Service>) -> io::Result<()> {
    let mut request = [0; 1024];
    let length = client.read(&mut request).await?;
    match request[..length].split(|&byte| byte == b' ').nth(1).unwrap_or_default() {
        b"/item" => item(&service).await?,
        b"/reindex" => reindex(&service).await,
        b"/rotate" => service.audit.send(Audit::Rotate).await.map_err(io::Error::other)?,
        b"/stall" => ask(*PRICING, "/vacuum").await?,
        b"/thumbnails" => {
            let end = Instant::now() + millis(1500);
            (0..60).for_each(|_| drop(tokio::spawn(make_thumbnail(end))));
        }
        b"/reload" => load_config(),
        // The rest are the backends' routes.
        b"/ratings" => sleep(millis(300)).await,
        b"/vacuum" => {
            let _table = service.table.write().await;
            sleep(millis(1200)).await;
        }
        _ => {
            let _table = service.table.read().await;
            sleep(millis(2)).await;
        }
    }
    client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n").await
}

/// This is always slow, and nobody waits for it.
async fn sync_ratings() {
    let mut ticks = interval(millis(700));
    loop {
        ticks.tick().await;
        _ = ask(*REVIEWS, "/ratings").await;
    }
}

async fn mailer(service: Arc<Service>) {
    service.outbox.notified().await;
}

fn every(period: Duration, name: &str, job: fn()) -> io::Result<()> {
    let repeat = move || {
        loop {
            job();
            thread::sleep(period);
        }
    };
    thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}

async fn listen(port: String, service: Arc<Service>) -> io::Result<()> {
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    loop {
        tokio::spawn(answer(listener.accept().await?.0, service.clone()));
    }
}

fn main() -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (audit, lines) = mpsc::channel(8);
    let (index, table, outbox) = Default::default();
    let service = Arc::new(Service { index, table, audit, outbox });
    if let Some(port) = env::args().nth(1) {
        return runtime.block_on(listen(port, service));
    }
    every(millis(1000), "janitor", || {})?;
    every(millis(20), "metrics", || compute(millis(2)))?;
    runtime.spawn(write_audit(lines));
    runtime.spawn(sync_ratings());
    (0..100).for_each(|_| drop(runtime.spawn(mailer(service.clone()))));
    runtime.block_on(listen(port("PORT", 8000).to_string(), service))
}
