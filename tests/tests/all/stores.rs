//! The data folders: who may open them, what a full disk does, and what is deleted.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use iop_tests::{Fleet, NODE, Port, assert_contains, json, wait_until};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

const STORES: [&str; 2] = ["data/edge/edge.db", "data/local-node/node.db"];

fn stop(fleet: &mut Fleet) {
    fleet.node().terminate().success();
    fleet.edge.terminate().success();
}

/// But for the index of SQLite's log, which every reader builds anew.
fn files_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file() && path.extension() != Some("db-shm".as_ref()));
    paths.map(|path| (path.display().to_string(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn a_second_process_on_a_data_folder_is_refused() {
    let fleet = Fleet::setup().start();
    let ports = [Port::reserve(), Port::reserve()];
    let config =
        format!("data_dir: data/edge\nlisten: {}\napi: {{listen: {}}}", ports[0].number, ports[1].number);
    fleet.write("second.yaml", config);

    let edge = fleet.program("iop-edge", &["--config", "second.yaml", "--no-console"]);
    for (program, folder) in [(edge, "data/edge"), (fleet.nodes[0].program.clone(), "data/local-node")] {
        let refusal = program.run("").failure(1);
        assert_contains(&refusal, "another iop process");
        assert_contains(&refusal, folder);
    }
    assert_eq!(fleet.api.ask("mock/mock-echo", "hello")["text"], "hello");
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let mut fleet = Fleet::setup().start();
    fleet.api.ask("mock/mock-echo", "hello");
    stop(&mut fleet);

    for (store, program) in STORES.into_iter().zip([&fleet.edge.program, &fleet.nodes[0].program]) {
        let store = fleet.path(store);
        // A newer version that was killed leaves its log too.
        for was_killed in [false, true] {
            let newer = Connection::open(&store).unwrap();
            newer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, was_killed).unwrap();
            newer.pragma_update(None, "user_version", 900 + u32::from(was_killed)).unwrap();
            drop(newer);
            let before = files_in(store.parent().unwrap());
            assert_contains(program.clone().run("").failure(1), "newer version");
            let after = files_in(store.parent().unwrap());
            assert!(before == after, "{:?} became {:?}", before.keys(), after.keys());
        }
    }
}

#[test]
fn a_file_that_is_no_store_is_refused_untouched() {
    let fleet = Fleet::setup().build();
    for (store, program) in STORES.into_iter().zip([&fleet.edge.program, &fleet.nodes[0].program]) {
        fleet.write(store, "somebody's notes\n".repeat(500));
        assert_contains(program.clone().run("").failure(1), store);
        assert_eq!(fleet.read(store), "somebody's notes\n".repeat(500));
    }
}

#[test]
fn other_users_cannot_read_the_data() {
    let fleet = Fleet::setup().start();
    for store in STORES {
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o077;
        assert_eq!(mode(fleet.path(store).parent().unwrap()), 0, "{store}");
    }
}

#[test]
fn the_stores_are_private_in_a_folder_that_is_not() {
    let mut fleet = Fleet::setup().build();
    let set_mode =
        |path: &Path, mode| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    ["data/edge", "data/local-node"].into_iter().for_each(|folder| set_mode(&fleet.folder(folder), 0o755));
    // The second start finds the files as the first release left them.
    for _ in 0..2 {
        fleet.start();
        fleet.node().kill();
        fleet.edge.kill();
        for file in
            STORES.iter().flat_map(|store| ["", "-wal", "-shm"].map(|suffix| format!("{store}{suffix}")))
        {
            assert_eq!(fleet.path(&file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
            set_mode(&fleet.path(&file), 0o644);
        }
    }
}

#[test]
fn a_store_that_was_cut_to_nothing_is_not_taken_for_a_new_one() {
    let mut fleet = Fleet::setup().start();
    stop(&mut fleet);
    for (store, program) in STORES.into_iter().zip([&fleet.edge.program, &fleet.nodes[0].program]) {
        fleet.write(store, "");
        assert_contains(program.clone().run("").failure(1), &format!("{store} is empty"));
    }
}

#[test]
fn an_edge_whose_files_are_gone_accepts_nothing_and_says_so() {
    let damages: [fn(&Fleet); 3] = [
        |fleet| std::fs::remove_dir_all(fleet.path("data/edge")).unwrap(),
        |fleet| std::fs::remove_file(fleet.path("data/edge/edge.db-wal")).unwrap(),
        |fleet| std::fs::write(fleet.path(STORES[0]), "").unwrap(),
    ];
    for damage in damages {
        let fleet = Fleet::setup().start();
        damage(&fleet);
        fleet.api.get("/healthz").expect(503);
        let refusal =
            fleet.api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "lost"})).expect(503);
        assert_contains(refusal["error"]["message"].as_str().unwrap(), "edge.db in it, was deleted, emptied");
        fleet.edge.wait_for_stderr("data/edge: the data folder");
        assert_eq!(fleet.api.get("/metrics").status, 200);
    }
}

#[test]
fn an_edge_that_cannot_read_its_store_says_so_and_recovers() {
    let fleet = Fleet::setup().start();
    let store = Connection::open(fleet.path(STORES[0])).unwrap();
    store.execute_batch("ALTER TABLE runs RENAME TO aside").unwrap();
    for _ in 0..2 {
        fleet.api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "refused"})).expect(503);
    }
    assert_contains(
        fleet.api.get("/healthz").expect(503)["error"]["message"].as_str().unwrap(),
        "cannot read",
    );
    assert_eq!(fleet.api.get("/metrics").status, 200);
    assert_eq!(fleet.api.node(NODE)["online"], false);

    store.execute_batch("ALTER TABLE aside RENAME TO runs").unwrap();
    wait_until("health", || fleet.api.get("/healthz").status == 200);
    assert_eq!(fleet.api.ask("mock-echo", "later")["text"], "later");
}

#[test]
fn old_runs_are_deleted_only_when_the_owner_says_so() {
    let mut fleet = Fleet::with_profiles("once: {command: fake-once}").fakes(&["fake-once"]).start();
    let [old, recent] =
        ["old", "recent"].map(|prompt| fleet.api.submit(json!({"target": "mock-echo", "prompt": prompt})));
    let open = fleet.api.submit(json!({"target": "cli/once", "prompt": "[[gate open]]"}));
    fleet.api.ended(&old);
    fleet.api.ended(&recent);
    fleet.api.first_event(&open, "delta");

    fleet.edge.terminate().success();
    let store = Connection::open(fleet.path(STORES[0])).unwrap();
    for (id, hours) in [(&old, 49), (&recent, 47)] {
        let sql = "UPDATE runs SET created_at = created_at - ?2, ended_at = ended_at - ?2 WHERE id = ?1";
        store.execute(sql, (id, hours * 3_600_000)).unwrap();
    }
    fleet.edge.start();
    fleet.wait_online();
    assert_eq!(fleet.api.run(&old)["text"], "old");

    fleet.write("edge.yaml", fleet.read("edge.yaml") + "keep_runs_days: 2\n");
    fleet.edge.restart();
    wait_until("the old run to go", || fleet.api.get(&format!("/v1/runs/{old}")).status == 404);
    let events: u32 =
        store.query_row("SELECT count(*) FROM events WHERE run = ?", [&old], |row| row.get(0)).unwrap();
    assert_eq!(events, 0);
    assert_eq!(fleet.api.run(&recent)["text"], "recent");
    std::fs::write(fleet.workspace().join("open"), "").unwrap();
    assert_eq!(fleet.api.ended(&open)["state"], "complete");
}

#[test]
fn a_backup_of_a_running_edge_restores_its_runs_and_its_nodes() {
    let mut fleet = Fleet::setup().start();
    let kept = fleet.api.ask("mock/mock-echo", "before the backup");
    let backup = fleet.path("backup.db");
    Connection::open(fleet.path(STORES[0])).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    fleet.api.ask("mock/mock-echo", "after the backup");

    fleet.edge.kill();
    std::fs::remove_dir_all(fleet.path("data/edge")).unwrap();
    fleet.write(STORES[0], std::fs::read(backup).unwrap());
    fleet.edge.start();
    fleet.wait_online();
    assert_eq!(fleet.api.get("/v1/runs").expect(200)["runs"], json!([kept]));
    assert_eq!(fleet.api.ask("mock/mock-echo", "restored")["node"], NODE);
}

/// A limit on the size of files stands for a full disk. It needs no root, and stops the logs too.
#[cfg(target_os = "linux")]
mod full_disk {
    use iop_tests::Process;
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    use super::*;

    fn start() -> Fleet {
        let mut fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).build();
        for process in [&mut fleet.edge, &mut fleet.nodes[0]] {
            // Otherwise a write past the limit is a signal, and not an error as on a full disk.
            process.program.run_after("trap '' XFSZ");
        }
        fleet.start();
        fleet
    }

    fn set_full(process: &Process, full: bool) {
        let usual = getrlimit(Resource::Fsize);
        let limit = Rlimit { current: if full { Some(0) } else { usual.current }, ..usual };
        prlimit(Pid::from_raw(process.pid().cast_signed()), Resource::Fsize, limit).unwrap();
    }

    fn start_gated_run(fleet: &Fleet) -> String {
        let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate open]]"}));
        fleet.api.first_event(&id, "delta");
        id
    }

    fn let_the_cli_finish(fleet: &Fleet) {
        std::fs::write(fleet.workspace().join("open"), "").unwrap();
        wait_until("the CLI's answer", || fleet.fake_log().iter().any(|record| record["type"] == "answered"));
    }

    #[test]
    fn the_edge_refuses_new_runs_and_loses_no_accepted_one() {
        let fleet = start();
        let accepted = start_gated_run(&fleet);
        set_full(&fleet.edge, true);
        let_the_cli_finish(&fleet);

        for _ in 0..3 {
            let refusal =
                fleet.api.post("/v1/runs", json!({"target": "cli/claude", "prompt": "refused"})).expect(503);
            assert_contains(refusal["error"]["message"].as_str().unwrap(), "disk");
        }
        assert_eq!(fleet.api.run(&accepted)["state"], "running", "an ending is told only once it is stored");
        assert!(!fleet.api.get("/metrics").text.contains("iop_store_failures_total 0"));

        set_full(&fleet.edge, false);
        assert_eq!(fleet.api.ended(&accepted)["text"], "reply:[[gate open]]");
        assert_eq!(fleet.api.ask("cli/claude", "later")["state"], "complete");
        assert_eq!(fleet.prompts_seen(), ["[[gate open]]", "later"]);
        assert_eq!(fleet.api.get("/v1/runs").expect(200)["runs"].as_array().unwrap().len(), 2);
    }

    #[test]
    fn reads_work_and_health_is_truthful_while_an_ending_cannot_be_stored() {
        let fleet = start();
        fleet.api.post("/v1/nodes", json!({"alias": "away"})).expect(201);
        let queued = fleet
            .api
            .submit(json!({"target": "mock-echo", "prompt": "hi", "node": "away", "timeout_sec": 3}));
        set_full(&fleet.edge, true);
        wait_until("the run's time to be up", || fleet.api.get("/healthz").status == 503);

        for path in ["/metrics", "/v1/runs", "/v1/nodes", "/v1/usage", "/v1/models"].repeat(3) {
            assert_eq!(fleet.api.get(path).status, 200, "{path}");
        }
        assert_eq!(fleet.api.run(&queued)["state"], "queued");
        set_full(&fleet.edge, false);
        assert_eq!(fleet.api.ended(&queued)["error"]["kind"], "unavailable");
        fleet.api.get("/healthz").expect(200);
    }

    #[test]
    fn the_edge_can_be_stopped_and_nothing_is_lost() {
        let mut fleet = start();
        let accepted = start_gated_run(&fleet);
        set_full(&fleet.edge, true);
        let_the_cli_finish(&fleet);
        fleet.api.post("/v1/runs", json!({"target": "cli/claude", "prompt": "refused"})).expect(503);

        assert!(matches!(fleet.edge.terminate().code, Some(0 | 1)));
        fleet.edge.start();
        assert_eq!(fleet.api.ended(&accepted)["text"], "reply:[[gate open]]");
    }

    #[test]
    fn a_node_starts_nothing_that_it_cannot_store_and_loses_nothing() {
        let fleet = start();
        let running = start_gated_run(&fleet);
        set_full(&fleet.nodes[0], true);
        let refused = fleet.api.ask("cli/claude", "refused");
        assert_eq!(refused["error"]["kind"], "unavailable");
        assert_contains(refused["error"]["message"].as_str().unwrap(), "disk");
        let_the_cli_finish(&fleet);
        assert_eq!(fleet.api.ended(&running)["text"], "reply:[[gate open]]");

        set_full(&fleet.nodes[0], false);
        assert_eq!(fleet.api.ask("cli/claude", "later")["state"], "complete");
        assert_eq!(fleet.prompts_seen(), ["[[gate open]]", "later"]);
    }
}
