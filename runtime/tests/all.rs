//! What the binaries do with no edge to talk to. Cargo builds them for these tests, which the
//! end-to-end tests in `tests/` rely on.

use assert_cmd::cargo::cargo_bin_cmd;

#[test]
fn each_binary_tells_its_version_and_commit() {
    cargo_bin_cmd!("iop").arg("--version").assert().stdout(format!("iop {}\n", iop::VERSION));
    cargo_bin_cmd!("iop-edge").arg("--version").assert().stdout(format!("iop-edge {}\n", iop::VERSION));
    cargo_bin_cmd!("iop-node").arg("--version").assert().stdout(format!("iop-node {}\n", iop::VERSION));
}
