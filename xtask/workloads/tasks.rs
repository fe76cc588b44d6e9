//! `tasks switch COUNT`: two tokio tasks on one thread wake each other so many times. It prints the
//! figures of `time_steps` in common.h.

use std::time::Instant;

use tokio::runtime::Builder;
use tokio::sync::mpsc;

const BATCH: usize = 50;

async fn ping_pong(switches: usize) {
    let ((ping, mut pinged), (pong, mut ponged)) = (mpsc::channel(1), mpsc::channel(1));
    tokio::spawn(async move {
        while let Some(()) = pinged.recv().await {
            pong.send(()).await.unwrap();
        }
    });
    let (start, mut times) = (Instant::now(), Vec::new());
    for _ in 0..switches / BATCH {
        let began = Instant::now();
        for _ in 0..BATCH / 2 {
            ping.send(()).await.unwrap();
            ponged.recv().await;
        }
        times.push(began.elapsed().as_nanos() as usize);
    }
    let whole = start.elapsed().as_nanos();
    times.sort_unstable();
    println!(r#"{{"loop": {whole}, "undisturbed": {}}}"#, times[times.len() / 20] / BATCH);
}

fn main() {
    let switches = std::env::args().nth(2).and_then(|count| count.parse().ok()).expect("a count");
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(ping_pong(switches))).unwrap();
}
