//! Confinement on Linux. Landlock needs no program and no user namespace.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};

use super::WriteRules;

/// Turns the rules into a Landlock ruleset. `None` where the kernel can't enforce them.
pub(super) fn ruleset(writing: &WriteRules, reading: &WriteRules) -> Option<OwnedFd> {
    // The first version of Landlock refuses every move of a file to another folder, which no build survives.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::Refer).ok()?.set_compatibility(CompatLevel::BestEffort);
    let mut allowed: HashMap<PathBuf, BitFlags<AccessFs>> = [("/".into(), AccessFs::Refer.into())].into();
    for (rules, rights) in [(writing, AccessFs::from_write(ABI::V3)), (reading, AccessFs::ReadFile.into())] {
        if !rules.allows_all() {
            ruleset = ruleset.handle_access(rights).ok()?;
            rules.allowed_paths().into_iter().for_each(|path| *allowed.entry(path).or_default() |= rights);
        }
    }
    let mut ruleset = ruleset.create().ok()?;
    for (path, rights) in allowed {
        // A path that does not exist needs no rule. For a file, the crate drops the rights that only folders have.
        if let Ok(file) = PathFd::new(path) {
            let _ = (&mut ruleset).add_rule(PathBeneath::new(file, rights));
        }
    }
    ruleset.into()
}
