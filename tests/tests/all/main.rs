//! iop's built binaries, from outside. Run these with `--workspace`, which builds the binaries.
mod joining;
mod junk;
mod recovery;
mod stores;
mod streams;

mod compatible;
mod parity;
mod provider;
mod routes;
mod routing;
