//! iop's built binaries, from outside. Run these with `--workspace`, which builds the binaries.

mod commands;
mod compatible;
mod console;
mod contract;
mod joining;
mod junk;
mod limits;
mod on_terminal;
mod parity;
mod persistent;
mod probes;
mod programs;
mod provider;
mod recovery;
mod released_stores;
mod routes;
mod routing;
mod stores;
mod streams;
mod tuis;
