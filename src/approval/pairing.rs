//! Which browsers may decide.
//!
//! Each secret is kept only as the name of a file, hashed; so reading the home reveals none, and every server of the
//! home honours the same ones. The file holds the name that its browser decides under.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use atlas_core::digest::Digest;

use crate::config::Home;

const LINK_LIFE: Duration = Duration::from_secs(30 * 60);

/// A paired browser.
#[derive(Clone)]
pub struct Browser {
    /// The start of its cookie's hash, which may be shown.
    pub id: String,
    pub name: Option<String>,
}

#[derive(Clone)]
pub struct Pairing {
    links: PathBuf,
    browsers: PathBuf,
    /// Cookies ignore ports, so two homes on one machine need two names.
    pub cookie_name: String,
}

impl Pairing {
    pub fn new(home: &Home) -> Self {
        let folder = home.config_dir().join("approval");
        let cookie_name = format!(
            "atlas_{}",
            Digest::of(home.root().components().collect::<PathBuf>().as_os_str().as_encoded_bytes()).short()
        );
        Self { links: folder.join("links"), browsers: folder.join("browsers"), cookie_name }
    }

    pub fn new_link(&self, name: &str) -> io::Result<String> {
        for lapsed in
            std::fs::read_dir(&self.links).into_iter().flatten().flatten().filter(|link| !is_fresh(&link.path()))
        {
            let _ = std::fs::remove_file(lapsed.path());
        }
        mint(&self.links, name)
    }

    /// Uses a link up, and returns the new browser's cookie. Of two uses at once, only one can remove the file.
    pub fn redeem(&self, link: &str) -> io::Result<Option<String>> {
        let file = self.links.join(Digest::of(link).to_string());
        let name = std::fs::read_to_string(&file).unwrap_or_default();
        (is_fresh(&file) && std::fs::remove_file(file).is_ok()).then(|| mint(&self.browsers, &name)).transpose()
    }

    pub fn recognise(&self, cookie: &str) -> Option<Browser> {
        let digest = Digest::of(cookie);
        let name = std::fs::read_to_string(self.browsers.join(digest.to_string())).ok()?;
        Some(Browser { id: digest.short(), name: Some(name).filter(|name| !name.is_empty()) })
    }

    pub fn has_browser(&self) -> bool {
        std::fs::read_dir(&self.browsers).is_ok_and(|mut browsers| browsers.next().is_some())
    }
}

fn is_fresh(link: &std::path::Path) -> bool {
    link.metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|made| made.elapsed().unwrap_or_default() < LINK_LIFE)
}

fn mint(folder: &std::path::Path, name: &str) -> io::Result<String> {
    let secret = crate::platform::secret()?;
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join(Digest::of(&secret).to_string()), name).map(|()| secret)
}
