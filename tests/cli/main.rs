//! Tests that drive the binary from outside. They are all one test program, because each program is slow to link.

mod pty;
mod world;

mod acp;
mod backlogs;
mod between_runs;
mod commands;
mod commits;
mod confined;
mod conflicts;
mod control;
mod conversations;
mod copies;
mod crashes;
mod docs;
mod evidence;
mod fallbacks;
mod first_night;
mod gates;
mod git_settings;
mod github;
mod graph;
mod guard;
mod hook;
mod hooks_and_services;
mod inputs;
mod installs;
mod landing;
mod launcher;
mod layout;
mod left_out;
mod lifecycle;
mod limits;
mod loops;
mod night;
mod parallel;
mod people;
mod processes;
mod proof;
mod queue;
mod real_agents;
mod real_projects;
mod real_toolchains;
mod released;
mod report;
mod revert;
mod runs;
mod sandboxes;
mod secrets;
mod shell;
mod sites;
mod snapshots;
mod talking;
#[cfg(feature = "temporal")]
mod temporal;
mod terminal;
mod thrift;
mod users_work;
mod watching;
#[cfg(feature = "temporal")]
mod workers;
#[cfg(feature = "temporal")]
mod workers_network;
