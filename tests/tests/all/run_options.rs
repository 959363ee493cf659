//! `--model`, `--effort` and `--attach`. The contract tests show that they reach the real CLIs' models.

use iop_tests::{Fleet, assert_contains, json};

use crate::task_project::Project;

pub const PIXEL: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\rIDATx\xdac\xfc\xcf\xc0P\x0f\0\x04\x85\x01\x80\x84\xa9\x8c!\0\0\0\0IEND\xaeB`\x82";

#[test]
fn a_target_that_cannot_honour_an_option_refuses_it_by_name() {
    let fleet =
        Fleet::with_profiles("cline: {agent: cline}\necho: {command: echo}").fakes(&["cline"]).start();
    fleet.write("pixel.png", PIXEL);
    fleet.write("wide.txt", b"\xff\xfeh\0i\0");
    fleet.write("large.txt", "x".repeat(7 << 20));
    let refused: [(&[&str], i32, &str); 8] = [
        (&["-t", "echo", "--model", "opus"], 1, "cli/echo cannot be told a `model`"),
        (&["-t", "cline,echo", "--effort", "low"], 1, "cli/echo cannot be told an `effort`"),
        (&["-t", "cline", "--attach", "pixel.png"], 1, "cli/cline cannot be given an image"),
        (&["-t", "cline,echo", "--model", "opus"], 1, "belongs to one agent"),
        (&["-t", "cline", "--model=--yolo"], 1, "one word"),
        (&["--attach", "missing.txt"], 2, "cannot attach missing.txt"),
        (&["--attach", "wide.txt"], 2, "neither text in UTF-8"),
        (&["--attach", "large.txt"], 2, "6 MiB"),
    ];
    for (args, code, part) in refused {
        assert_contains(fleet.iop(&[&["run", "hi"], args].concat()).failure(code), part);
    }
    let linked = json!([{"type": "image", "name": "a", "url": "https://example.com/a.png"}]);
    fleet.api.post("/v1/runs", json!({"target": "cline", "prompt": "hi", "attachments": linked})).expect(400);
    assert_eq!(fleet.iop(&["runs", "--json"]).json(), json!({"runs": []}));
}

#[test]
fn a_text_file_reaches_any_target_and_each_new_session_of_a_task() {
    let project = Project::new();
    let notes = project.fleet.write("notes.txt", "\u{feff}a note\n").display().to_string();
    let attached = "The attached file notes.txt:\n```\na note\n```";
    let said = project.iop(&["run", "-t", "mock-echo", "--attach", &notes, "read"]).success();
    assert_eq!(said, format!("read\n\n{attached}\n"));

    assert_eq!(project.task(&["--attach", &notes, "do: touch b"])["prompt"], "do: touch b");
    assert_contains(project.prompt(), attached);
    project.iop(&["reply", "1", "do: touch c"]).success();
    assert!(project.prompt().contains("touch c") && project.prompt().contains(attached));
}
