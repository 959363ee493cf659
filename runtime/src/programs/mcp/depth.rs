//! How many of iop's own agents stand between this process and a person.

use std::fs;

use crate::domain::DEPTH_VARIABLE;

/// Codex passes only a few variables on to its MCP servers, so the ancestors are asked too.
pub fn of_this_process() -> u32 {
    let ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), |pid| parent_of(*pid));
    let own = std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok());
    own.or_else(|| ancestors.filter_map(depth_of).next()).unwrap_or(0)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn depth_of(pid: u32) -> Option<u32> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    environment
        .split('\0')
        .find_map(|pair| pair.strip_prefix(DEPTH_VARIABLE)?.strip_prefix('=')?.parse().ok())
}
