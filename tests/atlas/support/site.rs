//! A web server on loopback, for pages and webhooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Visit {
    pub path: String,
    /// In lower case.
    pub head: String,
    pub body: String,
    /// How many requests for this path came before.
    pub nth: usize,
}

pub struct Site {
    /// As `127.0.0.1:port`.
    pub host: String,
    visits: Arc<Mutex<Vec<Visit>>>,
}

pub fn answer(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len())
}

impl Site {
    /// `script` gives the whole response.
    pub fn start(script: impl Fn(&Visit) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { host: listener.local_addr().unwrap().to_string(), visits: Arc::default() };
        let (visits, script) = (Arc::downgrade(&site.visits), Arc::new(script));
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (Some(visits), script) = (visits.upgrade(), script.clone()) else { return };
                std::thread::spawn(move || {
                    if let Some(visit) = receive(&socket, &visits) {
                        let _ = socket.write_all(script(&visit).as_bytes());
                    }
                });
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    pub fn visits(&self, path: &str) -> Vec<Visit> {
        self.visits.lock().unwrap().iter().filter(|visit| visit.path.starts_with(path)).cloned().collect()
    }

    pub fn json(&self, path: &str) -> Value {
        self.visits(path).iter().map(|visit| serde_json::from_str::<Value>(&visit.body).unwrap()).collect()
    }
}

fn receive(socket: &TcpStream, visits: &Mutex<Vec<Visit>>) -> Option<Visit> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let path = head.split(' ').nth(1)?.to_owned();
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
    let mut visits = visits.lock().unwrap();
    let nth = visits.iter().filter(|earlier| earlier.path == path).count();
    visits.push(Visit { path, head, body, nth });
    visits.last().cloned()
}
