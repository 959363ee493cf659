//! `iop doctor` on the pinned CLIs.
