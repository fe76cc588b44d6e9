//! An HTTP server with one executor thread, as in a container with one CPU. /reload blocks it.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Backs off and tries again, as a blocking client library does.
#[inline(never)]
fn load_config() {
    thread::sleep(Duration::from_millis(1200));
    black_box(());
}

async fn answer(mut client: TcpStream) -> std::io::Result<()> {
    let mut request = [0; 1024];
    let length = client.read(&mut request).await?;
    if request[..length].starts_with(b"GET /reload") {
        load_config();
    }
    tokio::time::sleep(Duration::from_millis(2)).await;
    client.write_all(b"HTTP/1.0 200 OK\r\n\r\n").await
}

fn every(millis: u64, name: &str, job: fn()) -> std::io::Result<()> {
    let repeat = move || loop {
        job();
        thread::sleep(Duration::from_millis(millis));
    };
    thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}

fn main() -> std::io::Result<()> {
    every(1000, "janitor", || {})?;
    every(20, "metrics", || (0..3_000_000).for_each(|step| _ = black_box(step)))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:8000").await?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0));
        }
    })
}
