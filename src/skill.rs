//! The files that teach an assistant to use Atlas.

#[derive(rust_embed::Embed)]
#[folder = "skill/"]
struct Files;

const MAIN: &str = include_str!("../skill/SKILL.md");
pub const WORKFLOW_SCHEMA: &str = include_str!("../schemas/workflow.json");

/// Each file's path within the skill, and its text.
pub fn files() -> impl Iterator<Item = (String, String)> {
    Files::iter()
        .filter_map(|name| Some((name.to_string(), String::from_utf8_lossy(&Files::get(&name)?.data).into_owned())))
}

/// The section of `SKILL.md` that shows a graph.
pub fn example() -> &'static str {
    MAIN.split("\n## ").find_map(|section| section.strip_prefix("A graph")).unwrap_or_default().trim()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_skill_has_a_repair_for_every_code() {
        let repairs = include_str!("../skill/references/errors.md");
        let schemas =
            [schemars::schema_for!(atlas_core::problem::Code), schemars::schema_for!(atlas_provider_sdk::FailureCode)];
        let codes = schemas.iter().flat_map(|schema| schema.get("enum").unwrap().as_array().unwrap());
        let missing: Vec<_> =
            codes.filter(|code| !repairs.contains(&format!("`{}`", code.as_str().unwrap()))).collect();
        assert_eq!(missing, Vec::<&serde_json::Value>::new());
    }
}
