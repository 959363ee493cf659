//! The edge on a real PostgreSQL. `just postgres` runs these.

mod copies;
mod standbys;
mod starting;
