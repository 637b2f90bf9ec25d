//! The `ralph-flow` command. Its interface is the command line; this library exports only what the
//! binary needs. `docs/architecture.md` is the guide to the code, and says which module may import which.

mod agent;
mod attempt;
mod backlog;
mod base;
mod browser;
mod cli;
mod engine;
mod git;
mod github;
mod hook;
mod journal;
mod plan;
mod process;
mod progress;
mod report;
mod sandbox;
mod settings;
mod stop;
mod toolchain;
mod tree;
mod verify;

/// Runs the command that the process's arguments give.
///
/// # Safety
///
/// It changes the environment, so no other thread may be running.
pub unsafe fn main() -> std::process::ExitCode {
    // SAFETY: passed on to the caller.
    unsafe {
        git::forget_inherited_repository();
        // Last, because it starts a thread.
        process::launcher::follow();
    }
    cli::main()
}
