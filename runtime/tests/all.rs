//! What the binaries do with no edge to talk to. Cargo builds them for these tests, which the
//! end-to-end tests in `tests/` rely on.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;

/// Its exit code, and its stdout followed by its stderr.
fn run(mut command: Command, home: &Path, args: &[&str]) -> (i32, String) {
    let output = command.args(args).env_clear().env("HOME", home).current_dir(home).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn iop(home: &Path, args: &[&str]) -> (i32, String) {
    run(cargo_bin_cmd!("iop"), home, args)
}

#[test]
fn each_binary_tells_its_version_and_commit() {
    cargo_bin_cmd!("iop").arg("--version").assert().stdout(format!("iop {}\n", iop::VERSION));
    cargo_bin_cmd!("iop-edge").arg("--version").assert().stdout(format!("iop-edge {}\n", iop::VERSION));
    cargo_bin_cmd!("iop-node").arg("--version").assert().stdout(format!("iop-node {}\n", iop::VERSION));
}

#[test]
fn init_writes_a_private_pair_that_checks_and_overwrites_nothing() {
    let home = tempfile::tempdir().unwrap();
    assert_eq!(iop(home.path(), &["init"]).0, 0);
    let [edge, node] = ["edge.yaml", "node.yaml"].map(|name| home.path().join(name));
    let token = iop::config::File::read(&node).unwrap().node().unwrap().config.edge.token;
    assert_eq!(iop::config::File::read(&edge).unwrap().edge().unwrap().config.nodes[0].token, token);
    assert_eq!(token.0.len(), 32);
    assert_eq!(edge.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        iop(home.path(), &["check", "edge.yaml"])
            .1
            .starts_with("ok: edge.yaml describes an edge with 1 node")
    );
    assert!(iop(home.path(), &["check", "node.yaml"]).1.starts_with("ok: node.yaml describes a node"));

    std::fs::remove_file(&edge).unwrap();
    let refusal = "error: node.yaml is there already; move it, or name another folder\n";
    assert_eq!(iop(home.path(), &["init"]), (1, refusal.to_owned()));
    assert!(!edge.exists());
}

#[test]
fn every_program_refuses_a_bad_config_with_exit_2() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("x.yaml"), "# mine\ndata_dri: here\n").unwrap();
    let refusal = (2, "error: x.yaml:2: data_dri: is an unknown key; did you mean `data_dir`?\n".to_owned());
    assert_eq!(iop(home.path(), &["check", "x.yaml"]), refusal);
    assert_eq!(iop(home.path(), &["up", "--config", "x.yaml"]), refusal);
    assert_eq!(run(cargo_bin_cmd!("iop-edge"), home.path(), &["--config", "x.yaml"]), refusal);
    assert_eq!(run(cargo_bin_cmd!("iop-node"), home.path(), &["--config", "x.yaml"]), refusal);
}

#[test]
fn wrong_usage_is_exit_2() {
    let home = tempfile::tempdir().unwrap();
    for args in [&["run"][..], &["run", "--timeout", "0", "x"], &["show", ""], &["check", "none.yaml"], &[]] {
        assert_eq!(iop(home.path(), args).0, 2, "{args:?}");
    }
    for args in [&["--join", "iop://half"][..], &[]] {
        let (code, said) = run(cargo_bin_cmd!("iop-node"), home.path(), args);
        assert!(code == 2 && said.contains("iop add-node"), "{said}");
    }
}

#[test]
fn with_no_edge_a_command_says_how_to_get_one() {
    let home = tempfile::tempdir().unwrap();
    let advice = (
        1,
        "error: iop is not up; start `iop up` or `iop up --detach`, or set IOP_URL and IOP_TOKEN\n"
            .to_owned(),
    );
    assert_eq!(iop(home.path(), &["nodes"]), advice);
}

#[test]
fn completions_know_the_commands() {
    let (code, script) = iop(tempfile::tempdir().unwrap().path(), &["completions", "bash"]);
    assert!(code == 0 && script.contains("add-node") && script.contains("--conversation"));
}
