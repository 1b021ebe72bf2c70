//! Keeps `schemas/` equal to the types. `UPDATE_SCHEMAS=1 cargo test schemas` rewrites it.

use std::path::Path;

use atlas_core::workflow::{Plan, Workflow};
use schemars::schema_for;
use serde_json::json;

use crate::config::{Agents, Capabilities, Pricing, Providers, Settings};
use crate::store::Record;

#[test]
fn the_files_match_the_types() {
    let schemas = [
        ("workflow", json!(schema_for!(Workflow))),
        ("providers", json!(schema_for!(Providers))),
        ("pricing", json!(schema_for!(Pricing))),
        ("capabilities", json!(schema_for!(Capabilities))),
        ("settings", json!(schema_for!(Settings))),
        ("agents", json!(schema_for!(Agents))),
        ("event", json!(schema_for!(Record))),
        ("plan", json!(schema_for!(Plan))),
        ("tools", json!(crate::mcp::tool_definitions(clap::ValueEnum::value_variants()))),
    ];
    for (name, schema) in schemas {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{name}.json"));
        let generated = format!("{schema:#}\n");
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).is_ok_and(|committed| committed == generated);
        assert!(is_current, "schemas/{name}.json is out of date; run UPDATE_SCHEMAS=1 cargo test schemas");
    }
}
