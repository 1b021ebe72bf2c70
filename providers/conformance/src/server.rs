//! A loopback server that gives raw responses.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Barrier, Notify};

#[derive(Clone)]
pub struct Received {
    /// The request line and headers, in lower case.
    pub head: String,
    pub body: Value,
    pub text: String,
}

#[derive(Clone, Default)]
pub struct Response {
    pub bytes: Vec<u8>,
    /// Sent a few bytes at a time.
    pub in_pieces: bool,
    /// The connection stays open afterwards.
    pub hangs: bool,
    /// Nothing is sent until this many requests are open at once.
    pub batch: usize,
}

impl Response {
    pub fn new(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Self {
        let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n");
        Self { bytes: [head.as_bytes(), body.as_ref()].concat(), ..Self::default() }
    }

    pub fn events(body: impl AsRef<[u8]>) -> Self {
        Self::new(200, "Content-Type: text/event-stream\r\n", body)
    }
}

#[derive(Default)]
pub struct Log {
    received: Mutex<Vec<Received>>,
    pub hung_up: Notify,
}

pub struct Server {
    pub url: String,
    pub log: Arc<Log>,
    task: tokio::task::JoinHandle<()>,
}

impl Server {
    /// Every request gets this response.
    pub async fn start(response: Response) -> Self {
        Self::answering(response.batch, move |_| response.clone()).await
    }

    pub async fn answering(batch: usize, respond: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let log = Arc::<Log>::default();
        let shared = (log.clone(), Arc::new(Barrier::new(batch)), Arc::new(respond));
        let task = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (log, batch, respond) = shared.clone();
                tokio::spawn(async move { serve(socket, &log, &batch, &*respond).await });
            }
        });
        Self { url, log, task }
    }

    pub fn received(&self) -> Vec<Received> {
        self.log.received.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the address, where nothing listens any more.
    pub async fn stop(self) -> String {
        self.task.abort();
        let _ = self.task.await;
        self.url
    }
}

async fn serve(
    socket: TcpStream,
    log: &Log,
    batch: &Barrier,
    respond: impl Fn(&Received) -> Response,
) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while socket.read_line(&mut head).await? > 2 {}
    let head = head.to_lowercase();
    let mut body =
        vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    socket.read_exact(&mut body).await?;
    let received = Received {
        head,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        text: String::from_utf8_lossy(&body).into_owned(),
    };
    let response = respond(&received);
    log.received.lock().unwrap_or_else(PoisonError::into_inner).push(received);
    batch.wait().await;
    for piece in response.bytes.chunks(if response.in_pieces { 5 } else { usize::MAX }) {
        socket.write_all(piece).await?;
        tokio::task::yield_now().await;
    }
    if response.hangs {
        let _ = socket.read(&mut [0]).await;
        log.hung_up.notify_one();
    }
    Ok(())
}
