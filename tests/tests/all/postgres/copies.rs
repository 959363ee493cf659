//! `iop copy-store`.

use iop_tests::{Postgres, Value, assert_contains, json};

use crate::task_project::{Project, assert_ready};

/// What clients can read of the store.
fn contents(project: &Project) -> Value {
    let api = &project.fleet.api;
    let paths =
        ["/v1/runs", "/v1/runs?words=needles", "/v1/tasks?all=true", "/v1/tokens", "/v1/conversations"];
    let listed = paths.map(|path| api.get(path).expect(200));
    let runs = listed[0]["runs"].as_array().unwrap();
    let events = Vec::from_iter(runs.iter().map(|run| api.events(run["id"].as_str().unwrap())));
    json!([
        listed,
        events,
        api.get("/v1/nodes").expect(200)["certificate"],
        project.iop(&["diff", "1"]).success()
    ])
}

#[test]
#[ignore = "needs `just postgres`"]
fn a_store_moves_to_postgresql_and_back_with_work_under_way() {
    let database = Postgres::start();
    let setup = Project::setup().profiles("claude: {agent: claude}").fakes(&["claude"]);
    let mut project = Project::on(setup.edge("data_dir: first").env("IOP_STORE", &database.url()));
    let on_sqlite = project.fleet.read("edge.yaml");
    project.fleet.write("postgres.yaml", format!("{on_sqlite}store_env: IOP_STORE\n"));
    assert_ready(&project.task(&["do: seq 400000 > big; printf 'a needle\\0'"]), &["big"]);
    project.fleet.iop(&["run", "do: seq 30000"]).success();
    project.fleet.iop(&["run", "-t", "claude", "-c", "talk", "hi"]).success();
    project.iop(&["add-token", "wall"]).success();

    let moves = [
        ("first", "postgres.yaml", "store_env: IOP_STORE\ndata_dir: none"),
        (&database.url(), "second", "data_dir: second"),
    ];
    for ((from, to, keys), task) in moves.into_iter().zip(["2", "3"]) {
        let before = contents(&project);
        assert_eq!(before[0][1]["runs"].as_array().unwrap().len(), 1);
        assert_contains(project.fleet.iop(&["copy-store", from, to]).failure(1), "is using");
        project.iop(&["task", "--detach", &format!("do: gate {task}; touch moved")]).success();
        project.reach(task);
        project.fleet.edge.terminate().success();

        let said = project.fleet.iop(&["copy-store", from, to]).success();
        assert_contains(said, &format!(" runs, {task} tasks, "));
        assert_contains(project.fleet.iop(&["copy-store", from, to]).failure(1), "is not empty");
        project.fleet.write("edge.yaml", on_sqlite.replace("data_dir: first", keys));
        project.fleet.edge.start();
        project.fleet.wait_online();
        project.open(task);
        assert_ready(&project.ended(task), &["moved"]);

        let mut after = contents(&project);
        for newest in ["/0/0/runs", "/0/2/tasks", "/1"] {
            after.pointer_mut(newest).unwrap().as_array_mut().unwrap().remove(0);
        }
        assert!(after == before, "{:.3000}\n{:.3000}", before.to_string(), after.to_string());
    }
    assert_eq!(project.task(&["do: touch last"])["id"], 4);
    assert_contains(
        project.fleet.iop(&["copy-store", "typo", "third"]).failure(1),
        "there is no edge's store at",
    );
    assert!(!project.fleet.path("typo").exists() && !project.fleet.path("third").exists());
}
