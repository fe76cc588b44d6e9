//! Answers /WAY?TEXT after asking a backend for /for/WAY?TEXT in that way. The backend's port is its
//! argument.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

type Connection = BufReader<TcpStream>;
/// The queue of a task that owns a connection, as an HTTP client has for each.
type Queue = mpsc::UnboundedSender<(String, oneshot::Sender<()>)>;

struct Backend {
    port: u16,
    idle: Mutex<Vec<Connection>>,
    idle_tasks: Mutex<Vec<Queue>>,
    shared_tasks: Vec<Queue>,
}

/// Reads a message that has no body, and returns the second word of its first line.
async fn read(connection: &mut Connection) -> Option<String> {
    let mut head = String::new();
    while connection.read_line(&mut head).await.ok()? > 2 {}
    head.split(' ').nth(1).map(String::from)
}

async fn connect(port: u16) -> Connection {
    BufReader::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap())
}

async fn ask(connection: &mut Connection, target: &str) {
    let request = format!("GET /for{target} HTTP/1.1\r\nHost: test\r\n\r\n");
    connection.write_all(request.as_bytes()).await.unwrap();
    read(connection).await.unwrap();
}

fn connection_task(port: u16) -> Queue {
    let (queue, mut jobs): (Queue, _) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut connection = connect(port).await;
        while let Some((target, done)) = jobs.recv().await {
            ask(&mut connection, &target).await;
            done.send(()).unwrap();
        }
    });
    queue
}

async fn submit(queue: &Queue, target: String) {
    let (done, answered) = oneshot::channel();
    queue.send((target, done)).unwrap();
    answered.await.unwrap();
}

impl Backend {
    async fn direct(self: Arc<Self>, target: String) {
        let idle = self.idle.lock().unwrap().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => connect(self.port).await,
        };
        ask(&mut connection, &target).await;
        self.idle.lock().unwrap().push(connection);
    }

    async fn serve(self: Arc<Self>, mut connection: Connection) {
        while let Some(target) = read(&mut connection).await {
            match target.split('?').next().unwrap() {
                "/direct" => self.clone().direct(target).await,
                "/spawned" => tokio::spawn(self.clone().direct(target)).await.unwrap(),
                "/client" => {
                    let idle = self.idle_tasks.lock().unwrap().pop();
                    let queue = idle.unwrap_or_else(|| connection_task(self.port));
                    submit(&queue, target).await;
                    self.idle_tasks.lock().unwrap().push(queue);
                }
                _ => {
                    submit(&self.shared_tasks[target.len() % self.shared_tasks.len()], target).await
                }
            }
            connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        }
    }
}

fn main() {
    let port = std::env::args().nth(1).unwrap().parse().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move {
        let shared_tasks = Vec::from_iter((0..8).map(|_| connection_task(port)));
        let (idle, idle_tasks) = Default::default();
        let backend = Arc::new(Backend { port, idle, idle_tasks, shared_tasks });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("port={}", listener.local_addr().unwrap().port());
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(backend.clone().serve(BufReader::new(stream)));
        }
    });
    std::io::stdin().lines().for_each(drop);
}
