//! A tokio program whose tasks wait in each of the usual ways, and which prints what they did by its
//! own clock and tokio's own ids. Usage: `tasks multi|current|local [churn]`.

use std::future::{Future, pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;
use std::{env, io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::task::{self, JoinHandle, LocalSet};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(30);

static IS_LOCAL: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
    fn mallopt(option: i32, value: i32) -> i32;
    fn gettid() -> i32;
}

fn now() -> i64 {
    let mut time = [0; 2];
    // SAFETY: this is the layout of `timespec`, and 1 is the monotonic clock.
    unsafe { clock_gettime(1, &mut time) };
    time[0] * 1_000_000_000 + time[1]
}

fn tid() -> i32 {
    // SAFETY: the call has no preconditions.
    unsafe { gettid() }
}

fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    if IS_LOCAL.load(Ordering::Relaxed) { task::spawn_local(future) } else { task::spawn(future) }
}

/// Awaits the future. Once it has had to wait, that is reported through `parked`.
async fn waiting<T>(what: &str, parked: oneshot::Sender<()>, future: impl Future<Output = T>) -> T {
    let (from, mut future, mut parked) = (now(), pin!(future), Some(parked));
    let result = poll_fn(|context| {
        let result = future.as_mut().poll(context);
        parked.take().map(|parked| parked.send(()));
        result
    })
    .await;
    println!("{what} task={} from={from} to={}", task::id(), now());
    result
}

/// Does what ends another task's wait, a while after that has begun.
async fn waking<T>(what: &str, parked: oneshot::Receiver<()>, action: impl Future<Output = T>) {
    parked.await.unwrap();
    sleep(PAUSE).await;
    let from = now();
    action.await;
    println!("{what}-waker task={} from={from} to={}", task::id(), now());
}

async fn lock(mutex: Arc<Mutex<u32>>, parked: oneshot::Sender<()>) {
    *waiting("mutex", parked, mutex.lock()).await += 1;
}

async fn contend() {
    let (mutex, (parked, has_parked)) = (Arc::new(Mutex::new(0)), oneshot::channel());
    let guard = mutex.lock().await;
    let waiter = spawn(lock(mutex.clone(), parked));
    waking("mutex", has_parked, async { drop(guard) }).await;
    waiter.await.unwrap();
}

async fn produce(sender: mpsc::Sender<u32>, parked: oneshot::Sender<()>) {
    sender.send(1).await.unwrap();
    waiting("full", parked, sender.send(2)).await.unwrap();
}

async fn consume(mut receiver: mpsc::Receiver<u32>, parked: oneshot::Sender<()>) {
    waiting("empty", parked, receiver.recv()).await.unwrap();
}

async fn channels() {
    let ((sender, mut receiver), (parked, has_parked)) = (mpsc::channel(1), oneshot::channel());
    let waiter = spawn(produce(sender, parked));
    waking("full", has_parked, receiver.recv()).await;
    waiter.await.unwrap();

    let ((sender, receiver), (parked, has_parked)) = (mpsc::channel(1), oneshot::channel());
    let waiter = spawn(consume(receiver, parked));
    waking("empty", has_parked, sender.send(1)).await;
    waiter.await.unwrap();

    let ((sender, receiver), (parked, has_parked)) = (oneshot::channel(), oneshot::channel());
    let waiter = spawn(waiting("oneshot", parked, receiver));
    waking("oneshot", has_parked, async { sender.send(1u8) }).await;
    waiter.await.unwrap().unwrap();

    let (notify, (parked, has_parked)) = (Arc::new(Notify::new()), oneshot::channel());
    let theirs = notify.clone();
    let waiter = spawn(async move { waiting("notify", parked, theirs.notified()).await });
    waking("notify", has_parked, async { notify.notify_one() }).await;
    waiter.await.unwrap();
}

async fn nap() {
    waiting("sleep", oneshot::channel().0, sleep(PAUSE)).await;
}

async fn serve(mut client: TcpStream, parked: oneshot::Sender<()>) {
    waiting("socket", parked, client.read_u8()).await.unwrap();
}

async fn socket() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (parked, has_parked) = oneshot::channel();
    let waiter = spawn(serve(listener.accept().await.unwrap().0, parked));
    waking("socket", has_parked, client.write_u8(1)).await;
    waiter.await.unwrap();
}

async fn join() {
    let (parked, has_parked) = oneshot::channel();
    waiting("join", parked, spawn(waking("join", has_parked, async {}))).await.unwrap();
}

async fn from_thread() {
    let ((sender, receiver), (parked, has_parked)) = (oneshot::channel(), oneshot::channel());
    thread::spawn(move || {
        has_parked.blocking_recv().unwrap();
        thread::sleep(PAUSE);
        println!("thread-waker tid={}", tid());
        sender.send(1u16)
    });
    waiting("thread", parked, receiver).await.unwrap();
}

fn block(what: &str) {
    let from = now();
    thread::sleep(PAUSE);
    println!("{what} task={} tid={} from={from} to={}", task::id(), tid(), now());
}

/// Runs a task of another runtime inside its own poll.
fn nest() {
    let inner = Builder::new_current_thread().build().unwrap();
    inner.block_on(inner.spawn(async { block("inner") })).unwrap();
    block("outer");
}

/// Yields in both ways, and prints the thread of each poll.
async fn hop() {
    let mut steps = pin!(async {
        for _ in 0..20 {
            thread::sleep(Duration::from_micros(200));
            task::yield_now().await;
            let mut is_first = true;
            poll_fn(|context| match std::mem::take(&mut is_first) {
                true => (context.waker().wake_by_ref(), Poll::Pending).1,
                false => Poll::Ready(()),
            })
            .await;
        }
    });
    poll_fn(|context| {
        println!("poll task={} tid={} at={}", task::id(), tid(), now());
        steps.as_mut().poll(context)
    })
    .await
}

async fn short() {
    let inside = 0u8;
    task::yield_now().await;
    println!("short task={} address={}", task::id(), &raw const inside as usize);
}

async fn fail() {
    println!("panic task={} at={}", task::id(), now());
    task::yield_now().await;
    std::panic::resume_unwind(Box::new(()));
}

async fn abort() {
    let (parked, has_parked) = oneshot::channel();
    let victim = spawn(async {
        println!("abort task={} at={}", task::id(), now());
        parked.send(()).unwrap();
        pending::<()>().await
    });
    waking("abort", has_parked, async { victim.abort() }).await;
    assert!(victim.await.unwrap_err().is_cancelled());
}

async fn abandoned() {
    println!("abandoned task={}", task::id());
    pending().await
}

async fn everything() {
    println!("parent task={}", task::id());
    spawn(contend()).await.unwrap();
    spawn(channels()).await.unwrap();
    spawn(nap()).await.unwrap();
    spawn(socket()).await.unwrap();
    spawn(join()).await.unwrap();
    spawn(from_thread()).await.unwrap();
    spawn(async { block("blocks") }).await.unwrap();
    task::spawn_blocking(|| block("pool")).await.unwrap();
    task::spawn_blocking(nest).await.unwrap();
    for hopper in Vec::from_iter((0..8).map(|_| spawn(hop()))) {
        hopper.await.unwrap();
    }
    for _ in 0..200 {
        spawn(short()).await.unwrap();
    }
    assert!(spawn(fail()).await.unwrap_err().is_panic());
    spawn(abort()).await.unwrap();
    drop(spawn(abandoned()));
    sleep(PAUSE).await;
}

/// Takes turns at a lock with many others, and returns how often it was polled.
async fn churn(total: Arc<Mutex<u64>>) -> u64 {
    let mut polls = 0;
    let mut steps = pin!(async {
        for step in 0..100 {
            let mut total = total.lock().await;
            task::yield_now().await;
            *total += spawn(async move { step }).await.unwrap();
        }
    });
    poll_fn(|context| {
        polls += 1;
        steps.as_mut().poll(context)
    })
    .await;
    polls
}

async fn churn_round() {
    let (total, mut polls) = (Arc::new(Mutex::new(0)), 0);
    for churner in Vec::from_iter((0..10).map(|_| spawn(churn(total.clone())))) {
        polls += churner.await.unwrap();
    }
    println!("total={} polls={polls}", total.lock().await);
}

fn main() -> io::Result<()> {
    // SAFETY: 1 is `M_MXFAST`. Without fast bins, a task's memory is soon used for another.
    unsafe { mallopt(1, 0) };
    let has = |word: &str| env::args().any(|it| it == word);
    IS_LOCAL.store(has("local"), Ordering::Relaxed);
    let mut builder =
        if has("multi") { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.worker_threads(3).enable_all().build()?;
    let work = async {
        if !has("churn") {
            return spawn(everything()).await.unwrap();
        }
        println!("ready=1");
        for _ in io::stdin().lines() {
            churn_round().await;
        }
    };
    if has("local") { LocalSet::new().block_on(&runtime, work) } else { runtime.block_on(work) }
    drop(runtime);
    println!("end at={}", now());
    thread::sleep(PAUSE);
    Ok(())
}
