//! The pinned real CLIs, through edge and node, each against a mock of its model. `just contract`
//! runs these; they are ignored otherwise.

mod acp;
mod approvals;
mod as_clients;
mod calls;
mod chat;
mod conversations;
mod doctor;
mod guards;
mod nights;
mod options;
mod parity;
mod permissions;
mod quota;
mod rig;
mod sdks;
mod tasks;
mod tuis;
mod turns;

pub use rig::{Login, Real};

/// Makes a test of each listed agent from a function that takes the agent's name.
macro_rules! on_agents {
    ($test:ident) => {
        $crate::contract::on_agents!($test: claude, codex, gemini, opencode, cline);
    };
    ($test:ident: $($agent:ident),+) => {
        mod $test {$(
            #[test]
            #[ignore = "needs the real CLI: run `just contract`"]
            fn $agent() {
                super::$test(stringify!($agent));
            }
        )+}
    };
}
pub(crate) use on_agents;
