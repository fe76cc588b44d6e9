//! The recorder's side of the control socket. No client can block it, or take more than a little
//! memory.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn};
use tokio::time::{sleep, timeout};
use tracer_format::store::Owner;

use super::handler::{Ending, RequestHandler};
use super::protocol::{Answer, MAX_LINE, Request};
use crate::record::notice::Events;
use crate::record::overhead::Overhead;
use crate::record::session::Session;

/// How long a client has to send its request, and to read the answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How many clients can be connected without having sent a request.
const MAX_IDLE_CLIENTS: usize = 32;
/// How many requests can be under way.
const MAX_IN_FLIGHT: usize = 256;
/// How long the server waits after running out of descriptors, and at the end for its last answers
/// to be sent.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    accepting: Option<JoinHandle<()>>,
    ending: watch::Sender<Ending>,
}

impl Server {
    pub fn start(
        session: &mut Session,
        overhead: Option<&Overhead>,
        events: Events,
        owner: Owner,
    ) -> Result<Self> {
        let ending = watch::Sender::new(None);
        let listener = session.listener.take().map(UnixListener::from_std).transpose()?;
        let handler = RequestHandler::new(session, overhead, events, ending.clone());
        Ok(Self {
            accepting: listener.map(|listener| spawn(accept(listener, handler, owner))),
            ending,
        })
    }

    /// Tells the waiting clients that the trace is complete, or why it is not.
    pub async fn finish(self, failure: Option<&anyhow::Error>) {
        self.accepting.inspect(JoinHandle::abort);
        self.ending.send_replace(Some(failure.map_or(Ok(()), |error| Err(format!("{error:#}")))));
        let _ = timeout(PAUSE, self.ending.closed()).await;
    }
}

async fn accept(listener: UnixListener, handler: RequestHandler, owner: Owner) {
    // Dropping one of these disconnects its client, unless that client has sent its request.
    let mut idle = VecDeque::<oneshot::Sender<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        idle.retain(|client| !client.is_closed());
        if idle.len() == MAX_IDLE_CLIENTS {
            idle.pop_front();
        }
        let (place, evicted) = oneshot::channel();
        idle.push_back(place);
        spawn(serve(stream, handler.clone(), owner, evicted));
        // The new client is read first, so that a flood of later ones cannot displace it.
        tokio::task::yield_now().await;
    }
}

async fn serve(
    mut stream: UnixStream,
    handler: RequestHandler,
    owner: Owner,
    evicted: oneshot::Receiver<()>,
) {
    let request = tokio::select! {
        biased;
        request = read(&mut stream, owner) => request,
        _ = timeout(REQUEST_TIMEOUT, evicted) => return,
    };
    let in_flight = handler.ending.subscribe();
    let answer = match request {
        Ok(request @ (Request::Status | Request::Stop)) => handler.handle(request).await,
        Ok(_) if handler.ending.receiver_count() > MAX_IN_FLIGHT => {
            Err(anyhow::anyhow!("the recorder is too busy"))
        }
        Ok(request) => handler.handle(request).await,
        Err(error) => Err(error),
    };
    let answer = answer.unwrap_or_else(|error| Answer::Refused(format!("{error:#}")));
    if let Ok(line) = serde_json::to_string(&answer) {
        let _ = timeout(REQUEST_TIMEOUT, stream.write_all((line + "\n").as_bytes())).await;
    }
    drop(in_flight);
}

async fn read(stream: &mut UnixStream, owner: Owner) -> Result<Request> {
    // The trace's file modes also keep other users out, but only until its owner shares it.
    let uid = stream.peer_cred()?.uid();
    ensure!(
        uid == 0 || uid == owner.uid,
        "only the trace's owner and root can control its recorder"
    );
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_LINE)).read_until(b'\n', &mut line).await?;
    serde_json::from_slice(&line)
        .ok()
        .context("the recorder does not know this request; use the tracer that it runs")
}
