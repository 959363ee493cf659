//! iop's built binaries, from outside. Run these with `--workspace`, which builds the binaries.

mod compatible;
mod contract;
mod joining;
mod junk;
mod parity;
mod provider;
mod recovery;
mod routes;
mod routing;
mod stores;
mod streams;
