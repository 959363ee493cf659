//! The node's end of a PTY, as asynchronous streams.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::LocalModes;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::host::{LineMode, TerminalModes, TerminalSize};

#[derive(Clone)]
pub struct Pty(Arc<AsyncFd<OwnedFd>>);

/// The node's end, and the CLI's.
pub fn open(size: TerminalSize) -> io::Result<(Pty, OwnedFd)> {
    let size = portable_pty::PtySize { rows: size.rows, cols: size.columns, ..Default::default() };
    let pair = portable_pty::native_pty_system().openpty(size).map_err(io::Error::other)?;
    let (master, name) = pair.master.as_raw_fd().zip(pair.master.tty_name()).ok_or(Errno::NOTTY)?;
    // SAFETY: `pair` keeps the descriptor open, and gives it out as a number only.
    #[allow(unsafe_code)]
    let master = unsafe { BorrowedFd::borrow_raw(master) }.try_clone_to_owned()?;
    rustix::io::ioctl_fionbio(&master, true)?;
    let slave = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    // SAFETY: `master` owns its descriptor, and is never replaced.
    #[allow(unsafe_code)]
    let master = unsafe { AsyncFd::register(master) }?;
    Ok((Pty(Arc::new(master)), slave))
}

impl TerminalModes for Pty {
    fn line_mode(&self) -> Option<LineMode> {
        let modes = rustix::termios::tcgetattr(&*self.0).ok()?.local_modes;
        Some(LineMode { echoes: modes.contains(LocalModes::ECHO), edits: modes.contains(LocalModes::ICANON) })
    }
}

impl AsyncRead for Pty {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut readable = ready!(self.0.poll_read_ready(cx))?;
            let closed = readable.ready().is_read_closed();
            match rustix::io::read(&*self.0, buf.initialize_unfilled()) {
                Err(Errno::AGAIN) if !closed => readable.clear_ready(),
                // How a PTY says that the other end is closed.
                Err(Errno::IO | Errno::AGAIN) => return Poll::Ready(Ok(())),
                read => return Poll::Ready(read.map(|bytes| buf.advance(bytes)).map_err(Into::into)),
            }
        }
    }
}

impl AsyncWrite for Pty {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut writable = ready!(self.0.poll_write_ready(cx))?;
            // The system would take the bytes, or ask for another try for ever.
            if writable.ready().is_write_closed() {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            match rustix::io::write(&*self.0, bytes) {
                Err(Errno::AGAIN) => writable.clear_ready(),
                written => return Poll::Ready(written.map_err(Into::into)),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
