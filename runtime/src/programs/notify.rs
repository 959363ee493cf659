//! `iop notify`.

use super::commands::Commands;
use super::{Ending, Stop};
use crate::display::Paint;
use crate::display::text::{self, line};
use crate::domain::bodies::ReceiverStatus;

const HOW_TO_ADD: &str =
    "start iop with `iop up --notify https://ntfy.sh/TOPIC`, or set `notify` in the edge's file";

impl Commands<'_> {
    pub async fn notify(&self, test: bool) -> Ending {
        let reply = match test {
            true => self.waiting("the receivers", self.client.test_receivers()).await?,
            false => self.client.receivers().await?,
        };
        let receivers = &reply.body.receivers;
        if test && receivers.is_empty() {
            return Err(Stop::Failed(format!("there is no receiver to try; {HOW_TO_ADD}")));
        }
        self.print(&reply, |_, paint| match receivers.is_empty() {
            true => format!("Nothing is told when work needs you. To change that, {HOW_TO_ADD}."),
            false => receivers.iter().map(|receiver| self.receiver_line(receiver, paint)).collect(),
        })?;
        match receivers.iter().filter(|receiver| receiver.error.is_some()).count() {
            failed @ 1.. if test => {
                Err(Stop::Failed(format!("{} did not take the notice", text::count(failed, "receiver"))))
            }
            _ => Ok(()),
        }
    }

    pub fn receiver_line(&self, receiver: &ReceiverStatus, paint: Paint) -> String {
        let state = match (&receiver.error, receiver.failing_since) {
            (Some(error), Some(since)) => {
                format!("{} for {}: {}", paint.bad("failing"), text::age(since, self.now()), line(error))
            }
            _ => format!(
                "{}, {} delivered",
                paint.good("ok"),
                text::count(receiver.delivered as usize, "notice")
            ),
        };
        format!("{}: {state}\n", line(&receiver.name))
    }
}
