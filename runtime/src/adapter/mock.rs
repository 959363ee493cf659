//! `mock/mock-echo`, which answers with the prompt.

use async_trait::async_trait;

use super::{Adapter, Job, Sink};
use crate::domain::{Abilities, Body, Completion, Outcome, Target};

pub struct Mock;

pub fn target() -> Target {
    let abilities = Abilities { chat: true, conversations: true, ..Abilities::default() };
    Target { name: "mock/mock-echo".to_owned(), abilities, ..Target::default() }
}

#[async_trait]
impl Adapter for Mock {
    async fn start(&self) -> Vec<Target> {
        vec![target()]
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        sink.emit(Body::delta(&job.request.prompt)).await;
        Ok(Completion::default())
    }
}
