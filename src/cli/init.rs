//! `atlas init`.

use std::path::PathBuf;

use serde_json::json;

use super::args::{Allowed, Editor};
use super::{Front, editor};
use crate::config::{Agents, Permission};
use crate::error::Result;
use crate::mcp::ToolSet;
use crate::store::AtPath;

impl Front {
    pub(super) fn init(&self, allow: &[Allowed], editor: Option<Editor>, tools: &[ToolSet]) -> Result<()> {
        let home = self.service.home();
        let written = home.init().at(home.root())?.into_iter().chain(home.write_demo_project().at(home.root())?);
        let installed = editor.map(|editor| editor::install(editor, tools, home)).transpose()?.unwrap_or_default();
        let shown = |path: PathBuf| path.display().to_string();
        let (written, kept): (Vec<String>, Vec<String>) =
            (written.chain(installed.written).map(shown).collect(), installed.kept.into_iter().map(shown).collect());
        let (grants, allowed): (Vec<Permission>, Vec<&str>) = (allow.iter())
            .map(|what| match what {
                Allowed::Agents => (Permission::Agents, "agents"),
                Allowed::Commands => (Permission::Commands, "commands"),
            })
            .unzip();
        if !grants.is_empty() {
            Agents::grant(home, &grants)?;
        }
        Ok(self.print(
            &json!({"home": home.root().display().to_string(), "written": written, "kept": kept, "allowed": allowed}),
            |_| {
                let lines =
                    written
                        .iter()
                        .map(|path| format!("Wrote {path}\n"))
                        .chain(kept.iter().map(|path| {
                            format!("Kept {path}, which differs from this version's; delete it to get that\n")
                        }))
                        .chain(allowed.iter().map(|what| format!("Allowed {what}\n")));
                lines.collect::<String>()
                    + &format!(
                        "Keys go in {}. `atlas doctor` shows what is ready.",
                        home.config_dir().join(".env").display()
                    )
            },
        )?)
    }
}
