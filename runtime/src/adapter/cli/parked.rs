//! Keeps a process between runs: a persistent profile's, a conversation's, or one started ahead.
//!
//! Somebody has to read it meanwhile, or it would block on a full pipe, its late output would reach
//! the next run, and its death would go unnoticed.

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::profile::Profile;

/// A process that can take more than one run.
#[async_trait]
pub trait Parkable: Send + Sized + 'static {
    /// Drops its output, and returns when it is of no more use. Safe to cancel.
    async fn drain(&mut self);

    /// Whether it can take a run, given all that has happened up to now.
    fn is_usable(&mut self) -> bool;

    /// Returns once nothing of it is left.
    async fn retire(self);
}

/// A task of its own drains the process, and retires it if it dies, expires, or outlasts its profile
/// or this handle.
pub struct Parked<P> {
    wanted: oneshot::Sender<()>,
    task: JoinHandle<Option<P>>,
}

impl<P: Parkable> Parked<P> {
    pub fn new(profile: &Profile, process: P) -> Self {
        Self::until(profile, process, std::future::pending())
    }

    /// The process is retired when `expiry` returns. That is polled only while the process waits.
    pub fn until(profile: &Profile, process: P, expiry: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::spawn(profile, std::future::ready(Some(process)), expiry)
    }

    /// Parks the process that `start` gives, if it gives one.
    pub fn starting(
        profile: &Profile,
        start: impl Future<Output = Option<P>> + Send + 'static,
        expiry: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let start = profile.stopping.clone().run_until_cancelled_owned(start);
        Self::spawn(profile, async { start.await.flatten() }, expiry)
    }

    fn spawn(
        profile: &Profile,
        start: impl Future<Output = Option<P>> + Send + 'static,
        expiry: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (wanted, request) = oneshot::channel();
        let stopping = profile.stopping.clone();
        let task = profile.tasks.spawn(async move {
            let mut process = start.await?;
            // The draining comes last, or a flood would put the others off for ever.
            let is_wanted = process.is_usable()
                && tokio::select! {
                    biased;
                    () = stopping.cancelled() => false,
                    request = request => request.is_ok(),
                    () = expiry => false,
                    () = process.drain() => false,
                };
            if is_wanted && process.is_usable() {
                return Some(process);
            }
            process.retire().await;
            None
        });
        Self { wanted, task }
    }

    /// `None` means that nothing of the process is left. Cancelling this loses the process.
    pub async fn take(self) -> Option<P> {
        // The task may have finished already.
        let _ = self.wanted.send(());
        self.task.await.ok().flatten()
    }

    pub fn is_gone(&self) -> bool {
        self.task.is_finished()
    }
}
