//! The commands that work on tasks.

pub mod apply;
pub mod diff;
mod follow;
mod manage;
pub mod reply;
mod settings;
pub mod start;
mod suggest;
mod transfer;

use std::path::Path;

use super::commands::Commands;
use super::{Stop, absolute_folder};
use crate::config;
use crate::display::{Form, View};
use crate::domain::TaskId;
use crate::limits::TASK_PROMPT_BYTES_MAX;
use crate::repository::{Repository, RepositoryError};

pub fn task_id(text: &str) -> Result<TaskId, &'static str> {
    text.trim().parse().map(TaskId).map_err(|_| "a task's id is a number; `iop tasks` lists them")
}

impl From<RepositoryError> for Stop {
    fn from(error: RepositoryError) -> Self {
        match error {
            RepositoryError::Usage(message) => Self::Usage(message),
            error => Self::failed(error),
        }
    }
}

impl Commands<'_> {
    /// The one in which the command was typed.
    async fn repository(&self) -> Result<Repository, Stop> {
        let folder = absolute_folder(None)?;
        Ok(Repository::open(&self.program.host, Path::new(&folder), &config::data_home()?).await?)
    }

    fn task_view(&self) -> View {
        View::new(&self.program.printer, if self.json { Form::Progress } else { Form::Task })
    }

    fn task_prompt(&self, words: &[String]) -> Result<String, Stop> {
        let prompt = self.prompt(words)?;
        if prompt.len() > TASK_PROMPT_BYTES_MAX {
            return Err(Stop::Usage(format!(
                "the prompt is over a task's limit of {} KiB; put it in a file of the repository, and name that",
                TASK_PROMPT_BYTES_MAX >> 10
            )));
        }
        Ok(prompt)
    }
}
