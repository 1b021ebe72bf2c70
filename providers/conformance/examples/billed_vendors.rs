//! Serves an account at OpenAI and Anthropic that keeps a cache, batches and a bill, and prints its address.

use std::io::Write;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", atlas_provider_conformance::serve_account().await)?;
    std::future::pending().await
}
