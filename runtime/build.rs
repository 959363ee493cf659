//! Compiles the link's protocol without `protoc`, and records the commit for `--version`.

#![allow(clippy::disallowed_types, reason = "a build script is not simulated")]

use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/link.proto");
    prost_build::Config::new().btree_map(["."]).compile_fds(protox::compile(["link.proto"], ["proto"])?)?;

    println!("cargo::rerun-if-env-changed=IOP_COMMIT");
    let commit = std::env::var("IOP_COMMIT").ok().or_else(packaged_commit).or_else(checkout_commit);
    println!("cargo::rustc-env=IOP_COMMIT={:.9}", commit.as_deref().unwrap_or("unknown"));
    Ok(())
}

/// `cargo package` leaves the commit in the archive.
fn packaged_commit() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(info.split_once("\"sha1\": \"")?.1.split_once('"')?.0.to_owned())
}

fn checkout_commit() -> Option<String> {
    let log = git(&["rev-parse", "--path-format=absolute", "--git-path", "logs/HEAD"])?;
    if std::path::Path::new(&log).exists() {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["rev-parse", "HEAD"])
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
