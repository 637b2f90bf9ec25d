//! The `ralph-flow` command. Its interface is the command line; this library exports only what the
//! binary needs. `docs/architecture.md` is the guide to the code.

// Each module may import only those below it.
mod cli;

mod settings;

mod engine;

mod report;

mod journal;

mod verify;

mod agent;

mod backlog;

mod workspace;

mod process;

mod base;

/// Runs the command that the process's arguments give.
///
/// # Safety
///
/// It changes the environment, so no other thread may be running.
pub unsafe fn main() -> std::process::ExitCode {
    // SAFETY: passed on to the caller.
    unsafe { workspace::forget_inherited_repository() };
    cli::main()
}
