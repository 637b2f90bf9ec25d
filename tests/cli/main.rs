//! The binary, driven from outside. One test program, because each is slow to link.

mod pty;
mod world;

mod acp;
mod backlogs;
mod between_runs;
mod commands;
mod commits;
mod control;
mod crashes;
mod docs;
mod fallbacks;
mod gates;
mod git_settings;
mod github;
mod graph;
mod guard;
mod hook;
mod hooks_and_services;
mod inputs;
mod launcher;
mod left_out;
mod lifecycle;
mod limits;
mod loops;
mod masking;
mod night;
mod parallel;
mod people;
mod processes;
mod proof;
mod queue;
mod real_agents;
mod real_toolchains;
mod released;
mod report;
mod revert;
mod runs;
mod sandboxes;
mod snapshots;
mod talking;
#[cfg(feature = "temporal")]
mod temporal;
mod terminal;
mod users_work;
mod watching;
#[cfg(feature = "temporal")]
mod workers;
