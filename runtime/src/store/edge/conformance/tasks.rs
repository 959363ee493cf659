//! The cases for tasks and artifacts.

use super::*;
use crate::domain::TaskState;
use crate::domain::samples::{artifact, base, checkpoint, new_task, repository, work};

fn task(id: u32, state: TaskState, hours: i64) -> Task {
    let ended_at = (!state.is_open()).then(|| at(hours));
    Task { state, ended_at, text: AWKWARD.into(), ..new_task("cli/claude").into_task(TaskId(id), at(0)) }
}

fn put(task: &Task) -> Write {
    Write::Task { task: Box::new(task.clone()), key: Some(format!("key of {}", task.id)) }
}

/// The upload of an artifact, with each byte as a piece, but for its seal.
fn pieces(content: &[u8], hours: i64) -> Vec<Write> {
    let piece = |(number, byte): (u64, &u8)| Upload::Piece {
        digest: artifact(content).digest,
        number,
        data: vec![*byte],
    };
    (0..).zip(content).map(|numbered| Write::Upload { upload: piece(numbered), at: at(hours) }).collect()
}

fn step(upload: Upload) -> Write {
    Write::Upload { upload, at: at(0) }
}

pub async fn a_task_is_found_by_its_id_its_key_and_its_state(place: &impl Place) {
    let [open, ready, applied] = [(1, TaskState::Running), (2, TaskState::Ready), (3, TaskState::Applied)]
        .map(|(id, state)| task(id, state, 1));
    let applied = Task { base: base(7), ..applied };
    let writes = [
        put(&open),
        put(&task(2, TaskState::Queued, 1)),
        Write::Task { task: ready.clone().into(), key: None },
        put(&applied),
    ];
    let (store, history) = after(place, writes).await;

    let snapshot = store.snapshot().await.unwrap();
    assert_eq!((snapshot.tasks, snapshot.last_task), (vec![open.clone()], 3));
    let lookup = Lookup {
        tasks: [TaskId(3), TaskId(9)].into(),
        task_keys: ["key of 2".into()].into(),
        ..Lookup::default()
    };
    let found = store.lookup(lookup).await.unwrap();
    assert_eq!(found.task_keys, [("key of 2".into(), ready.id)].into());
    assert_eq!(Vec::from_iter(found.tasks.values()), [&ready, &applied]);

    assert_eq!(history.task(ready.id).await.unwrap(), Some(ready.clone()));
    let page = async |all, limit, before| history.tasks(TasksQuery { all, limit, before }).await.unwrap();
    assert_eq!(page(false, 9, None).await, [ready.clone().brief(), open.brief()]);
    assert_eq!(page(true, 1, None).await, [applied.brief()]);
    assert_eq!(page(true, 1, Some(TaskId(3))).await, [ready.brief()]);
    assert_eq!(history.latest_packs(repository()).await.unwrap(), base(7).packs);
}

pub async fn an_artifact_is_sealed_only_whole_and_then_never_changes(place: &impl Place) {
    let [sealed, discarded, absent] = [b"a", b"b", b"c"].map(|content| artifact(content));
    let other_bytes = Upload::Piece { digest: sealed.digest.clone(), number: 0, data: vec![0] };
    let steps = [
        Upload::Seal(sealed.clone()),
        other_bytes,
        Upload::Discard(sealed.digest.clone()),
        Upload::Discard(discarded.digest.clone()),
        Upload::Seal(discarded.clone()),
        Upload::Seal(absent.clone()),
    ];
    let (store, history) =
        after(place, [pieces(b"a", 0), pieces(b"b", 0), steps.map(step).into()].concat()).await;

    let artifacts =
        [sealed.clone(), discarded.clone(), absent, Artifact { bytes: 2, ..sealed.clone() }].into();
    let found = store.lookup(Lookup { artifacts, ..Lookup::default() }).await.unwrap();
    assert_eq!(found.artifacts, [sealed.clone()].into());
    assert!(history.is_sealed(&sealed).await.unwrap() && !history.is_sealed(&discarded).await.unwrap());
    assert_eq!(history.piece(&sealed.digest, 0).await.unwrap().unwrap(), b"a");
    assert_eq!(history.piece(&sealed.digest, u64::MAX).await.unwrap(), None);
}

pub async fn pruning_takes_a_settled_task_with_what_only_it_needs(place: &impl Place) {
    let ready = task(1, TaskState::Ready, 1);
    let dropped = Task { change: Some(checkpoint(1)), ..task(2, TaskState::Dropped, 1) };
    let mut writes = [pieces(&[0], 0), pieces(&[1], 0), pieces(&[2; 40], 0), pieces(&[3], 5)].concat();
    for (run, task) in [("kept", &ready), ("gone", &dropped)] {
        let request = Request { work: Some(Box::new(work(task.id.0))), ..request(None) }.into();
        writes.extend([
            Write::Accept { run: id(run), key: None, request, at: at(0) },
            end(run, 1, 1, ""),
            put(task),
        ]);
    }
    let (store, history) = after(place, writes).await;
    let kept = async || {
        while store.prune_artifacts(at(2)).await.unwrap() {}
        let mut kept = Vec::new();
        for (content, last) in [(&[0][..], 0), (&[1], 0), (&[2; 40], 39), (&[3], 0)] {
            kept.extend(history.piece(&artifact(content).digest, last).await.unwrap().unwrap_or_default());
        }
        kept
    };
    assert_eq!(kept().await, [0, 1, 3]);

    prune(&*store, 2).await;
    assert_eq!(kept().await, [0, 3]);
    let runs = history.runs(RunsQuery { limit: 9, ..RunsQuery::default() }).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.value.task)), [Some(ready.id)]);
    assert_eq!(
        (history.task(dropped.id).await.unwrap(), store.snapshot().await.unwrap().last_task),
        (None, 2)
    );
}
