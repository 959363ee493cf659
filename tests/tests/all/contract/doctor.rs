//! `iop doctor` on the pinned CLIs.

use iop_tests::{Sandbox, json};

use super::Real;

#[test]
#[ignore = "needs the real CLIs: run `just contract`"]
fn doctor_finds_every_flag_and_the_tested_versions() {
    let report =
        Sandbox::new().program("iop", &["doctor", "--json"]).env("PATH", &Real::path()).run("").json();
    let agents = report["agents"].as_array().unwrap();
    assert_eq!(agents.len(), 5);
    for agent in agents {
        assert_eq!(agent["version"], agent["tested_version"], "{agent:#}");
        assert_eq!(agent["missing_flags"], json!([]), "{agent:#}");
    }
}
