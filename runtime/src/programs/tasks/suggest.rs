//! The check that a repository's files suggest. It is only ever named, never run.

use std::path::Path;

use super::settings::read_small_file;

/// A project's own recipe comes before the usual command of its language.
pub fn check(root: &Path) -> Option<&'static str> {
    let has = |name: &str| root.join(name).is_file();
    let text = |name: &str| read_small_file(&root.join(name)).unwrap_or_default();
    let has_recipe = |name: &str| {
        text(name).lines().any(|line| {
            line.strip_prefix("test").is_some_and(|rest| {
                rest.starts_with([':', ' ']) && rest.contains(':') && !rest.contains(":=")
            })
        })
    };
    let package: serde_json::Value = serde_json::from_str(&text("package.json")).unwrap_or_default();
    // What `npm init` writes always fails.
    let has_script = package["scripts"]["test"].as_str().is_some_and(|it| !it.contains("no test specified"));
    let signs = [
        (has_recipe("justfile") || has_recipe("Justfile"), "just test"),
        (has_recipe("Makefile"), "make test"),
        (has("Cargo.toml"), "cargo test"),
        (has("go.mod"), "go test ./..."),
        (has_script && has("pnpm-lock.yaml"), "pnpm test"),
        (has_script && has("yarn.lock"), "yarn test"),
        (has_script, "npm test"),
        (has("pyproject.toml") && has("uv.lock"), "uv run pytest"),
        (has("pyproject.toml") || has("pytest.ini"), "pytest"),
        (has("gradlew"), "./gradlew test"),
        (has("pom.xml"), "mvn test"),
    ];
    signs.into_iter().find_map(|(found, command)| found.then_some(command))
}

#[test]
fn a_check_is_suggested_only_where_the_files_show_one() {
    let suggested = |files: &[(&str, &str)]| {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(root.path().join(name), text).unwrap());
        check(root.path())
    };
    assert_eq!(suggested(&[("Makefile", "test := 1\ntests:\n"), ("package.json", "{")]), None);
    assert_eq!(suggested(&[("Cargo.toml", ""), ("justfile", "test *args:\n")]), Some("just test"));
    assert_eq!(suggested(&[("Cargo.toml", ""), ("Makefile", "all:\n")]), Some("cargo test"));
    let package = ("package.json", r#"{"scripts": {"test": "vitest"}}"#);
    assert_eq!(suggested(&[package, ("yarn.lock", "")]), Some("yarn test"));
}
