//! Serves the strict mocks, and prints the lines for `config/.env` that point every built-in vendor at them.

use std::io::Write;

use atlas_provider_conformance::{serve_strict, strict};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let url = serve_strict().await;
    let mut out = std::io::stdout();
    // DeepSeek has no such variable. Its address goes in providers.json.
    for vendor in strict::VENDORS.into_iter().filter(|vendor| *vendor != "deepseek") {
        let name = vendor.to_uppercase();
        writeln!(out, "{name}_BASE_URL={url}/{vendor}/v1")?;
        match vendor {
            "ollama" => {}
            "qwen" => writeln!(out, "DASHSCOPE_API_KEY=made-up-key")?,
            _ => writeln!(out, "{name}_API_KEY=made-up-key")?,
        }
    }
    std::future::pending().await
}
