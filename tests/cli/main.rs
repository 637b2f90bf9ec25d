//! The binary, driven from outside. One test program, because each is slow to link.

mod world;

mod between_runs;
mod commands;
mod commits;
mod control;
mod crashes;
mod docs;
mod gates;
mod git_settings;
mod graph;
mod guard;
mod hook;
mod hooks_and_services;
mod inputs;
mod left_out;
mod limits;
mod loops;
mod masking;
mod night;
mod parallel;
mod people;
mod processes;
mod proof;
mod real_agents;
mod real_toolchains;
mod released;
mod report;
mod runs;
mod snapshots;
mod terminal;
mod users_work;
