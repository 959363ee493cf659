//! The right to write to a store that several edges share.

use std::time::Duration;

use async_trait::async_trait;

use crate::store::StoreError;

/// From when it is acquired or renewed, on the database's clock.
pub const LEASE_TIME: Duration = Duration::from_secs(4);

/// Each time that it is acquired it has a higher epoch, and no commit of an earlier epoch lands after that.
#[async_trait]
pub trait Lease: Send + Sync {
    /// Takes it if it has run out, or is still that of the epoch `held`. The new epoch is higher than `above`.
    async fn acquire(&self, held: Option<u64>, above: u64) -> Result<Option<u64>, StoreError>;

    /// Fails if the epoch is over, or the database may have restarted since it began.
    async fn renew(&self, epoch: u64) -> Result<(), StoreError>;

    /// Lets it run out at once.
    async fn release(&self, epoch: u64) -> Result<(), StoreError>;
}
