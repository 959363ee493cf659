//! Commands that iop knows nothing about: raw text in, raw text out.

use crate::Request;
use crate::input::Input;
use crate::model::{Step, Turn};
use crate::process::{Ended, Process, Stop};

pub async fn once(process: &mut Process) -> Ended {
    process.start().await?;
    let prompt = process.args.last().cloned().unwrap_or_default();
    reply(process, prompt).await?;
    Ok(0)
}

pub async fn repl(process: &mut Process, input: &mut Input) -> Ended {
    process.start().await?;
    process.print_lines("fake-repl 1.0\nType a line to get a reply.\n");
    while let Some(line) = process.idle(input.line()).await? {
        if process.args.iter().any(|arg| arg == "--echo") {
            process.print_lines(&format!("{line}\n"));
        }
        let turn = reply(process, line).await?;
        turn.leave_late(process, |text| format!("{text}\r\n"));
        process.drain().await?;
    }
    Ok(0)
}

async fn reply(process: &mut Process, prompt: String) -> Result<Turn, Stop> {
    let mut turn = Turn::start(process, Request { prompt, ..Request::default() });
    turn.hide_broken_stream();
    loop {
        match turn.next(process).await? {
            Step::Text(delta) => process.print_lines(&delta),
            Step::Call(call) => drop(turn.settle(process, &call, true)),
            Step::Failed(_) => return Err(process.fail(1, "error: the request failed")),
            Step::Done(_) => {
                process.print_lines("\n");
                return Ok(turn);
            }
            Step::Broken | Step::Thinking(_) | Step::Garbage | Step::Dialog => {}
        }
    }
}
