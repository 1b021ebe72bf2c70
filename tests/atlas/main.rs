//! Tests that drive the real binary, over MCP and the command line, against a scripted vendor.

mod accounts;
mod admission;
#[cfg(unix)]
mod agents;
#[cfg(unix)]
mod apply;
mod approval_page;
mod architecture;
mod assistants;
mod attempts;
#[cfg(unix)]
mod branches;
#[cfg(target_os = "linux")]
mod breakdowns;
mod budget;
mod caching;
mod claude_cli;
mod cli;
#[cfg(target_os = "linux")]
mod codex;
#[cfg(unix)]
mod commands;
#[cfg(unix)]
mod composition;
mod config;
mod conformance;
#[cfg(target_os = "linux")]
mod copies;
mod crashes;
mod doctor;
mod documents;
mod echoes;
mod economy;
mod export;
mod fixtures;
mod fixtures_work;
mod for_each;
mod forms;
mod gates;
mod gateways;
mod graphs;
mod history;
mod images;
mod inbox;
mod inputs;
mod jobs;
mod knowledge;
mod knowledge_sources;
mod library;
mod lifecycle;
mod litellm;
mod llama;
mod model_table;
#[cfg(unix)]
mod notifications;
#[cfg(unix)]
mod outputs;
#[cfg(target_os = "linux")]
mod overlays;
mod peers;
mod plugins;
mod protocol;
mod quotes;
mod reach;
#[cfg(target_os = "linux")]
mod real_agents;
mod refusals;
mod rehearsal;
mod report;
mod retries;
mod reuse;
#[cfg(unix)]
mod rivals;
mod samples;
#[cfg(target_os = "linux")]
mod sandbox;
mod script_nodes;
mod scripts;
mod search;
mod skill;
mod storage;
mod strict;
mod sub_workflows;
mod support;
mod teams;
mod telemetry;
mod tool_nodes;
mod tool_servers;
mod tools;
mod vendors;
mod weather;
#[cfg(windows)]
mod windows;
#[cfg(all(target_os = "linux", feature = "cluster"))]
mod worker_faults;
#[cfg(all(target_os = "linux", feature = "cluster"))]
mod workers;
