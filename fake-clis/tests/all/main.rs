//! The `fake-cli` binary, on real pipes, a real terminal and a real socket.

mod headless;
mod home;
mod model_api;
mod protocols;
mod tui;
