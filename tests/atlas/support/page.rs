//! A bare HTTP client for the approval page.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::{Bench, Process, text};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// `headers` may replace `Host`. A body makes it a POST.
pub fn http(url: &str, headers: &[(&str, &str)], body: Option<&Value>) -> Answer {
    let url = url::Url::parse(url).unwrap();
    let (method, body) = body.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
    let host = [("Host", url.authority())].into_iter().filter(|_| headers.iter().all(|(name, _)| *name != "Host"));
    let headers: String =
        headers.iter().copied().chain(host).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut socket = TcpStream::connect(url.authority()).unwrap();
    let request = format!(
        "{method} {} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        url.path(),
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
}

/// A paired browser, pointed at one server.
#[derive(Clone)]
pub struct Page {
    pub origin: String,
    pub cookie: String,
}

impl Bench {
    /// `atlas approvals`, and its pairing link.
    pub fn approvals_link(&self, configure: impl FnOnce(&mut Command)) -> (Process, String) {
        let mut command = self.command(&["approvals", "--link", "--port", "0"]);
        configure(&mut command);
        let (mut child, mut link) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut link).unwrap();
        (Process(Some(child)), link.trim().to_owned())
    }

    pub fn approvals_as(&self, name: &str) -> (Process, Page) {
        let (process, link) = self.approvals_link(|command| _ = command.args(["--name", name]));
        (process, Page::pair(&link))
    }

    pub fn approvals(&self) -> (Process, Page) {
        let (process, link) = self.approvals_link(|_| {});
        (process, Page::pair(&link))
    }
}

impl Page {
    pub fn pair(link: &str) -> Self {
        let head = http(link, &[], None).head;
        let cookie = head.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0.to_owned();
        Self { origin: link.split_once("/pair/").unwrap().0.to_owned(), cookie }
    }

    /// The same browser at another server of the home.
    pub fn at(&self, url: &str) -> Self {
        Self { origin: url::Url::parse(url).unwrap().origin().ascii_serialization(), ..self.clone() }
    }

    pub fn request(&self, path: &str, body: Option<&Value>) -> Answer {
        http(&format!("{}/api/{path}", self.origin), &[("Cookie", &self.cookie), ("X-Atlas-Request", "1")], body)
    }

    pub fn gates(&self) -> Vec<Value> {
        self.request("gates", None).json()["gates"].as_array().unwrap().clone()
    }

    pub fn dossier(&self, gate: &Value) -> Value {
        self.request(&format!("runs/{}/gates/{}", text(&gate["run_id"]), text(&gate["gate_id"])), None).json()
    }

    pub fn decide(&self, gate: &Value, decision: &str, comment: &str) -> Answer {
        self.send(gate, json!({"decision": decision, "comment": comment}))
    }

    pub fn send(&self, gate: &Value, mut verdict: Value) -> Answer {
        verdict["gate_id"] = gate["gate_id"].clone();
        verdict["evidence_sha256"] = gate["evidence_sha256"].clone();
        self.request(&format!("runs/{}/approve", text(&gate["run_id"])), Some(&verdict))
    }

    #[track_caller]
    pub fn accepts(&self, gate: &Value, decision: &str, comment: &str) {
        let answer = self.decide(gate, decision, comment);
        assert_eq!(answer.status, 200, "{answer:?}");
    }
}
