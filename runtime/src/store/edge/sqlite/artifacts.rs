//! The statements for artifacts.

use jiff::Timestamp;
use rusqlite::{Connection, params};

use crate::domain::{Artifact, Digest};
use crate::store::edge::Upload;
use crate::store::{Time, execute, select_one};

/// Few enough that runs in progress do not notice.
const PIECES_DELETED_AT_ONCE: usize = 16;

pub fn upload(connection: &Connection, upload: &Upload, at: Timestamp) -> rusqlite::Result<()> {
    let digest = upload.digest().as_str();
    let sql = "INSERT INTO artifacts VALUES (?1, NULL, ?2) ON CONFLICT DO UPDATE SET uploaded_at = ?2
               RETURNING bytes IS NOT NULL";
    if select_one(connection, sql, (digest, Time(at)), |row| row.get(0))? == Some(true) {
        return Ok(());
    }
    match upload {
        Upload::Piece { number, data, .. } => execute(
            connection,
            "INSERT OR IGNORE INTO pieces VALUES (?, ?, ?)",
            params![digest, number, data],
        ),
        // Its pieces were checked outside this transaction, and may have been deleted since.
        Upload::Seal(artifact) => execute(
            connection,
            "UPDATE artifacts SET bytes = ?2 WHERE digest = ?1 AND
             ?2 = (SELECT ifnull(sum(length(data)), 0) FROM pieces WHERE digest = ?1 AND number < ?3)",
            params![digest, artifact.bytes, artifact.pieces().end],
        ),
        Upload::Discard(_) => execute(connection, "DELETE FROM pieces WHERE digest = ?", [digest]),
    }
    .map(drop)
}

pub fn is_sealed(connection: &Connection, artifact: &Artifact) -> rusqlite::Result<bool> {
    let sql = "SELECT bytes FROM artifacts WHERE digest = ?";
    let bytes = select_one(connection, sql, [artifact.digest.as_str()], |row| row.get(0))?;
    Ok(bytes == Some(Some(artifact.bytes)))
}

pub fn piece(connection: &Connection, digest: &Digest, number: i64) -> rusqlite::Result<Option<Vec<u8>>> {
    let sql = "SELECT data FROM pieces WHERE digest = ? AND number = ?";
    select_one(connection, sql, (digest.as_str(), number), |row| row.get(0))
}

/// One that no task needs, and of which nothing has been uploaded since `cutoff`.
pub fn unused(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<Option<String>> {
    let sql = "SELECT digest FROM artifacts WHERE uploaded_at < ?
               AND NOT EXISTS (SELECT 1 FROM task_artifacts WHERE digest = artifacts.digest) LIMIT 1";
    select_one(connection, sql, [Time(cutoff)], |row| row.get(0))
}

/// Deletes a part of it. From then on no task can take it up.
pub fn delete_some(connection: &Connection, digest: &str) -> rusqlite::Result<()> {
    let sql = "DELETE FROM pieces WHERE rowid IN (SELECT rowid FROM pieces WHERE digest = ? LIMIT ?)";
    let sql = if execute(connection, sql, (digest, PIECES_DELETED_AT_ONCE))? < PIECES_DELETED_AT_ONCE {
        "DELETE FROM artifacts WHERE digest = ?"
    } else {
        "UPDATE artifacts SET bytes = NULL WHERE digest = ?"
    };
    execute(connection, sql, [digest]).map(drop)
}
