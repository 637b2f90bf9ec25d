//! Stand-ins for the coordinator and the worker in a build without the `temporal` feature.

use anyhow::{Result, anyhow};

use crate::attempt::Context;
use crate::backlog::{Backlog, StoryKey};
use crate::engine::jobs::story_job::{StoryDone, StoryJob};
use crate::settings::Options;
use crate::stop::{self, Stop};

/// This type has no values, so no method that takes one is ever called.
pub enum Workers {}

fn refuse<T>() -> stop::Result<T> {
    Err(anyhow!("this ralph-flow was built without workers; install it with `--features temporal`").into())
}

impl Workers {
    pub fn connect(_address: &str, _: &Options) -> stop::Result<Self> {
        refuse()
    }

    pub fn run(&self, _: &StoryJob, _: &mut Context) -> Result<StoryDone> {
        match *self {}
    }

    pub fn check_budget(&self) -> Result<(), Stop> {
        match *self {}
    }

    pub fn forget(&self, _: &StoryKey) -> Result<()> {
        match *self {}
    }
}

pub fn forget_finished(_: &Options, _: &Backlog) -> Result<()> {
    Ok(())
}

pub fn clear_up(_: &Options, _: &Backlog) -> Option<String> {
    None
}

pub fn serve(_: Options, _repos: &[String], _slots: usize, _say: fn(&str)) -> stop::Result<()> {
    refuse()
}

pub fn without_credentials() -> impl Iterator<Item = (&'static str, String)> {
    std::iter::empty()
}
