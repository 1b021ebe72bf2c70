//! Chooses how the program is linked.

use std::env;
use std::process::Command;

/// glibc 2.36 is the first that can load packed relocations.
const PACKING_GLIBC_MINOR: u32 = 36;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_for_this_machine = env::var("HOST") == env::var("TARGET");
    // Every Atlas process reads its table of relocations as it starts. Packed, that is 2.5 MB smaller.
    if is_for_this_machine && glibc_minor_version().is_some_and(|minor| minor >= PACKING_GLIBC_MINOR) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_minor_version() -> Option<u32> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let version = String::from_utf8(output.stdout).ok()?;
    version.trim().strip_prefix("glibc 2.")?.split('.').next()?.parse().ok()
}
