//! `iop mcp`: a server of the Model Context Protocol on stdin and stdout, and a client of the edge.

mod delegate;
mod depth;
mod tools;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::{mpsc, oneshot};

use self::delegate::Delegate;
use self::tools::Call;
use super::commands::Commands;
use super::{Ending, Stop};

const INSTRUCTIONS: &str = "iop runs other coding agents on their owner's subscriptions. Use `ask` for another \
    model's opinion. Use `start_task` to hand over work on this repository, then `wait` and `read_diff`. A task \
    works on a copy: its change reaches these files only when the owner types `iop apply`.";

type Answer = oneshot::Sender<Result<String, Stop>>;

/// rmcp wants a handler that any thread may hold, so this only passes each call on to [`serve`].
struct Server(mpsc::UnboundedSender<(Call, Answer)>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("iop", crate::VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (answer, answered) = oneshot::channel();
        let outcome = match Call::read(&request.name, request.arguments.unwrap_or_default()) {
            Ok(call) => {
                self.0.send((call, answer)).ok();
                answered.await.map_err(|_| ErrorData::internal_error("iop mcp is stopping", None))?
            }
            Err(error) => Err(Stop::Usage(error.to_string())),
        };
        // A model can mend its call only if it reads the error, so that is a result too.
        let result = match outcome {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(Stop::Failed(why) | Stop::Usage(why) | Stop::Cancelled(why)) => {
                CallToolResult::error(vec![ContentBlock::text(why)])
            }
        };
        Ok(result.into())
    }
}

/// Returns when stdin ends. The work that was handed over goes on.
pub async fn serve(commands: Commands<'_>) -> Ending {
    let delegate = Delegate { commands, depth: depth::of_this_process() };
    let (calls, mut received) = mpsc::unbounded_channel();
    let served = async {
        let running =
            Server(calls).serve((tokio::io::stdin(), tokio::io::stdout())).await.map_err(|error| {
                Stop::Failed(format!(
                    "{error}; `iop mcp` is for an agent to start, as in `claude mcp add iop -- iop mcp`"
                ))
            })?;
        running.waiting().await.map(drop).map_err(Stop::failed)
    };
    let (mut served, mut open) = (std::pin::pin!(served), FuturesUnordered::new());
    loop {
        tokio::select! {
            ending = &mut served => return ending,
            Some((call, answer)) = received.recv() => open.push(delegate.carry_out(call).map(|outcome| drop(answer.send(outcome)))),
            Some(()) = open.next() => {}
        }
    }
}
