//! A database that keeps writing in an ignored folder.

use std::fs;

use super::model::Fault;
use super::project;
use crate::world::Project;

/// No name says what the files are, as in a Postgres data folder.
const TABLE: &str = "database/base/16384";
const CONTROL: &str = "database/control";

#[derive(Default)]
pub struct Service {
    writes: usize,
    table: String,
    control: String,
}

impl Service {
    /// Adds to one file and overwrites another, having seen that both are as it left them.
    pub fn write(&mut self, project: &Project) -> Result<(), Fault> {
        for (name, expected) in [(TABLE, &self.table), (CONTROL, &self.control)] {
            let found = project::read(project.dir.join(name));
            if found != *expected {
                let detail =
                    format!("{name} ends with {:?} after write {}", found.lines().last(), self.writes);
                return Err(Fault::new("the service's file was rewound", detail));
            }
        }
        self.writes += 1;
        self.control = format!("token-service-{}\n", self.writes);
        self.table += &self.control;
        project::append(&project.dir.join(TABLE), &self.control);
        fs::write(project.dir.join(CONTROL), &self.control).unwrap();
        Ok(())
    }
}
