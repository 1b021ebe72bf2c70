//! A bare MCP client on stdio. It holds every line to JSON-RPC and every result to its tool's schema.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use super::{PATIENCE, Process, text, wait_until};

pub struct Mcp {
    /// The result of `initialize`.
    pub greeting: Value,
    pub tools: Vec<Value>,
    pub notifications: Vec<Value>,
    requests: Option<ChildStdin>,
    lines: Receiver<String>,
    last_id: u64,
    pub process: Process,
}

impl Mcp {
    pub fn connect(command: Command) -> Self {
        Self::greet(command, "2025-06-18", json!({}))
    }

    pub fn greet(mut command: Command, version: &str, capabilities: Value) -> Self {
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let requests = child.stdin.take();
        let mut mcp = Self {
            greeting: Value::Null,
            tools: Vec::new(),
            notifications: Vec::new(),
            requests,
            lines,
            last_id: 0,
            process: Process(Some(child)),
        };
        mcp.greeting = mcp.request("initialize", json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "test", "version": "0"}}))["result"].take();
        mcp.notify("notifications/initialized", json!({}));
        mcp.tools = mcp.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone();
        mcp
    }

    pub fn write(&mut self, message: Value) {
        self.requests.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Sends a request and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    pub fn next_message(&mut self) -> Value {
        let line = self.lines.recv_timeout(PATIENCE).expect("the server answers");
        let message: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON on stdout: {line}"));
        assert_eq!(message["jsonrpc"], "2.0", "{line}");
        message
    }

    pub fn response_to(&mut self, id: u64) -> Value {
        loop {
            match self.next_message() {
                message if message["id"] == id => return message,
                message => self.notifications.push(message),
            }
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response_to(id)
    }

    pub fn close_input(&mut self) {
        self.requests = None;
    }

    /// `tool` may be given without its `atlas_`.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, Value> {
        let name = if self.tools.iter().any(|known| known["name"] == tool) {
            tool.to_owned()
        } else {
            format!("atlas_{tool}")
        };
        let response = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        let result = &response["result"];
        let body: Value = serde_json::from_str(text(&result["content"][0]["text"])).unwrap();
        if result["isError"] == true {
            assert!(
                body["retryable"].is_boolean()
                    && ["error", "code", "next"].iter().all(|key| !text(&body[key]).is_empty()),
                "{body}"
            );
            return Err(body);
        }
        assert_eq!(result["structuredContent"], body);
        let schema = &self.tools.iter().find(|tool| tool["name"] == name).unwrap()["outputSchema"];
        jsonschema::validate(schema, &body)
            .unwrap_or_else(|error| panic!("{name} broke its schema at {}: {error}", error.instance_path()));
        Ok(body)
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).unwrap_or_else(|error| panic!("{tool} failed: {error:#}"))
    }

    #[track_caller]
    pub fn err(&mut self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).expect_err("the call is refused")
    }

    pub fn run(&mut self, yaml: &str) -> Value {
        self.ok("run_workflow", json!({"yaml": yaml, "task": "the task"}))
    }

    pub fn run_script(&mut self, script: &str) -> Value {
        self.ok("run_script", json!({"script": script, "task": "the task"}))
    }

    pub fn run_with(&mut self, yaml: &str, inputs: Value) -> Value {
        self.ok("run_workflow", json!({"yaml": yaml, "task": "the task", "inputs": inputs}))
    }

    /// Returns once all its gates are open. `run_with` may return soon after the first of them.
    #[track_caller]
    pub fn run_until_paused(&mut self, yaml: &str, inputs: Value) -> Value {
        let mut run = self.run_with(yaml, inputs);
        wait_until("the run rests", || {
            run = self.wait(&run);
            run["status"] != "running"
        });
        assert_eq!(run["status"], "paused", "{run}");
        run
    }

    pub fn read_json(&mut self, summary: &Value, name: &str) -> Value {
        serde_json::from_str(text(
            &self.ok("read_artifact", json!({"run_id": summary["run_id"], "name": name, "limit": 10_000_000}))["text"],
        ))
        .unwrap()
    }

    pub fn dry_run(&mut self, yaml: &str) -> Value {
        self.ok("dry_run_workflow", json!({"yaml": yaml, "task": "the task"}))
    }

    pub fn read(&mut self, summary: &Value, name: &str) -> String {
        text(&self.ok("read_artifact", json!({"run_id": summary["run_id"], "name": name}))["text"]).to_owned()
    }

    pub fn wait(&mut self, summary: &Value) -> Value {
        self.ok("get_run", json!({"run_id": summary["run_id"], "wait_s": 50}))
    }

    /// The attempts of a node's newest pass.
    pub fn attempts(&mut self, summary: &Value, node: &str) -> Value {
        let detail = self.ok("get_run", json!({"run_id": summary["run_id"], "node": node}));
        detail["node"]["steps"].as_array().unwrap().last().unwrap()["attempts"].clone()
    }
}
