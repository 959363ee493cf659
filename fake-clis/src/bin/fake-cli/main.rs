//! Runs a fake on this process's own pipes or terminal.

mod machine;

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use iop_fake_clis::{Invocation, PROGRAMS, Script, Size, model_api};
use rustix::{stdio, termios};
use tokio::io::AsyncWrite;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::machine::Machine;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code = run().await.unwrap_or_else(|error| {
        eprintln!("fake-cli: {error}");
        2
    });
    // Returning would wait for the thread that reads stdin.
    std::process::exit(code);
}

async fn run() -> io::Result<i32> {
    let mut args = std::env::args();
    let own_name = args.next().unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned();
    let program =
        if PROGRAMS.contains(&own_name.as_str()) { own_name } else { args.next().unwrap_or_default() };
    let script: Script = match std::env::var("FAKE_SCRIPT") {
        Ok(json) if !json.is_empty() => {
            serde_json::from_str(&json).map_err(|error| io::Error::other(format!("$FAKE_SCRIPT: {error}")))?
        }
        _ => Script::default(),
    };
    if script.ignore_signals {
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            // The handler stays after its stream is dropped.
            drop(signal(kind)?);
        }
    }
    let world = Arc::new(Machine::new(&program, &script));
    if program == "model-api" {
        return serve_model_api(world, script).await;
    }
    let invocation = Invocation {
        program,
        args: args.collect(),
        env: std::env::vars().collect(),
        cwd: std::env::current_dir()?,
        stdin: Box::new(tokio::io::stdin()),
        stdout: Box::new(Blocking(stdio::stdout())),
        stderr: Box::new(Blocking(stdio::stderr())),
        terminal: raw_terminal()?,
        world,
        script,
    };
    Ok(iop_fake_clis::run(invocation).await)
}

async fn serve_model_api(world: Arc<Machine>, script: Script) -> io::Result<i32> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(model_api::serve(stream, world.clone(), script.clone()));
    }
}

/// If stdin is a terminal, makes it raw and returns its size.
fn raw_terminal() -> io::Result<Option<Size>> {
    let Ok(mut modes) = termios::tcgetattr(stdio::stdin()) else { return Ok(None) };
    modes.make_raw();
    termios::tcsetattr(stdio::stdin(), termios::OptionalActions::Now, &modes)?;
    let size = termios::tcgetwinsize(stdio::stdin())?;
    Ok(Some(Size { columns: size.ws_col, rows: size.ws_row }))
}

/// Writes on the spot. tokio's stdout hands each write to a thread, which makes a flood slow.
struct Blocking(BorrowedFd<'static>);

impl AsyncWrite for Blocking {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(rustix::io::retry_on_intr(|| rustix::io::write(self.0, bytes))?))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
