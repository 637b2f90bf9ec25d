//! Questions for the person at the keyboard.

use anyhow::{Result, bail};

use crate::base::text;
use crate::report::err;

/// `None` if the input has ended, so that nobody is there to answer.
pub fn line(question: &str) -> Result<Option<String>> {
    err(&text::safe(question));
    let mut answer = String::new();
    let length = std::io::stdin().read_line(&mut answer)?;
    Ok((length > 0).then(|| answer.trim().to_owned()))
}

pub fn confirm(question: &str) -> Result<bool> {
    match line(&format!("{question} [y/N]"))? {
        Some(answer) => Ok(matches!(&*answer.to_lowercase(), "y" | "yes")),
        None => bail!("nobody answered, so nothing was done; pass --yes to go ahead without asking"),
    }
}
