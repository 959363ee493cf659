//! iop's built binaries, from outside. Run these with `--workspace`, which builds the binaries.
