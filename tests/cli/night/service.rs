//! A database that keeps writing in an ignored folder.

use std::fs;

use super::model::Fault;
use super::project;
use crate::world::Project;

/// As in a Postgres data folder, the names of these files don't show that they are a database's.
const TABLE: &str = "database/base/16384";
const CONTROL: &str = "database/control";

#[derive(Default)]
pub struct Service {
    writes: usize,
    table: String,
    control: String,
}

impl Service {
    /// Checks that both files are as the service left them, then adds to one and overwrites the other.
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
