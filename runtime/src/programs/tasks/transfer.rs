//! A repository's objects on their way to the edge and back, with their progress shown.

use std::cell::Cell;
use std::io::Write;

use crate::display::{View, text};
use crate::domain::{ArtifactHasher, Attached, Attachment, Base, Pack, Task};
use crate::programs::Stop;
use crate::programs::commands::Commands;
use crate::repository::{Repository, Snapshot, Upload};

impl Commands<'_> {
    /// Uploads what the edge's `chain` lacks of the snapshot.
    pub(super) async fn send_base(
        &self,
        repository: &Repository,
        snapshot: &Snapshot,
        chain: &[Pack],
        view: &mut View,
    ) -> Result<Base, Stop> {
        let packed = view.during("git to pack the repository", repository.pack(snapshot, chain)).await?;
        self.upload(packed.upload.as_slice(), view).await?;
        Ok(packed.base)
    }

    pub(super) async fn send_attachments(
        &self,
        repository: &Repository,
        attachments: &[Attachment],
        view: &mut View,
    ) -> Result<Option<Attached>, Stop> {
        if attachments.is_empty() {
            return Ok(None);
        }
        let (json, path) =
            (serde_json::to_vec(attachments).map_err(Stop::failed)?, repository.temporary_file());
        std::fs::write(&path, &json)
            .map_err(|error| Stop::Failed(format!("cannot write {}: {error}", path.display())))?;
        let mut hasher = ArtifactHasher::default();
        hasher.update(&json);
        let artifact = hasher.finish();
        self.upload(&[Upload { artifact: artifact.clone(), path }], view).await?;
        Ok(Some(Attached { artifact, has_images: attachments.iter().any(Attachment::is_image) }))
    }

    pub(super) async fn upload(&self, uploads: &[Upload], view: &mut View) -> Result<(), Stop> {
        let (sent, total) = (Cell::new(0), uploads.iter().map(|it| it.artifact.bytes).sum());
        for Upload { artifact, path } in uploads {
            let upload = self.client.upload(artifact, path, &sent);
            view.during_with("the upload", || progress(&sent, total), upload).await?;
        }
        if sent.get() > 0 {
            view.note(&format!("uploaded {}", text::size(sent.get())));
        }
        Ok(())
    }

    /// Gets what this clone lacks of the task's base and change.
    pub(super) async fn fetch(
        &self,
        repository: &Repository,
        task: &Task,
        view: &mut View,
    ) -> Result<(), Stop> {
        let packs = repository.lacking(task).await?;
        let (received, total) = (Cell::new(0), packs.iter().map(|pack| pack.artifact.bytes).sum());
        for pack in &packs {
            let path = repository.temporary_file();
            let unwritable = |error| Stop::Failed(format!("cannot write {}: {error}", path.display()));
            let download = async {
                let mut file = std::fs::File::create(&path).map_err(unwritable)?;
                let mut download = self.client.download(&pack.artifact);
                while let Some(bytes) = download.next().await? {
                    file.write_all(&bytes).map_err(unwritable)?;
                    received.set(received.get() + bytes.len() as u64);
                }
                Ok::<_, Stop>(())
            };
            view.during_with("the download", || progress(&received, total), download).await?;
            view.during("git to read the download", repository.import(&path, pack)).await?;
        }
        Ok(())
    }
}

fn progress(done: &Cell<u64>, total: u64) -> Option<String> {
    Some(format!("{} of {}", text::size(done.get()), text::size(total)))
}
