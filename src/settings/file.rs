//! Reading `ralph-flow.toml`. A key that is also a flag goes through that flag's own parser.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use toml::de::DeTable;
use toml::{Spanned, Value};

use super::Flags;
use crate::base::diagnostic::{Diagnostic, Faulty};
use crate::base::{files, text};
use crate::browser::Browser;
use crate::toolchain::gate::{Gate, Gates};

/// Flags that are about one invocation, not about a project.
const ONLY_FLAGS: &[&str] = &["project", "story", "dry_run", "json"];
const ONLY_KEYS: &[&str] = &["gates", "browser", "commit_message", "setup", "copy"];

/// The keys that are not flags.
#[derive(Clone, Debug)]
pub struct FileConfig {
    /// An empty command turns a gate off.
    pub gates: Gates,
    pub always: Option<Vec<Gate>>,
    /// `None` turns the browser check off.
    pub browser: Option<Browser>,
    pub commit_message: Option<String>,
    /// An empty command turns `setup` off. With `None`, the command is detected from the lock file.
    pub setup: Option<String>,
    pub copy: Vec<String>,
}

impl Default for FileConfig {
    fn default() -> Self {
        let browser = Some(Browser::default());
        Self {
            gates: Gates::new(),
            always: None,
            browser,
            commit_message: None,
            setup: None,
            copy: Vec::new(),
        }
    }
}

/// What is wrong, and the fix.
type Complaint = (String, String);

pub fn load(path: &Path) -> Result<(Flags, FileConfig)> {
    if path.symlink_metadata().is_err() {
        return Ok(Default::default());
    }
    let source = files::read_text(path)?;
    Ok(parse(&source).map_err(|faults| Faulty::new(path, &source, &faults))?)
}

fn parse(source: &str) -> Result<(Flags, FileConfig), Vec<Diagnostic>> {
    let table: BTreeMap<Spanned<String>, Value> =
        toml::from_str(source).map_err(|error| vec![explain(source, &error)])?;
    let places = DeTable::parse(source).ok();
    let command = Flags::augment_args(Command::new("config").no_binary_name(true).disable_help_flag(true));
    let (mut config, mut arguments, mut faults) = (FileConfig::default(), Vec::new(), Vec::new());
    for (key, value) in &table {
        let read = match normalized(key.get_ref()).as_str() {
            "gates" => config.read_gates(value),
            "browser" => browser(value).map(|browser| config.browser = browser),
            "commitmessage" => single(value).map(|text| config.commit_message = Some(text)),
            "setup" => command_or_off(value).map(|command| config.setup = Some(command)),
            "copy" => texts(value).map(|paths| config.copy = paths),
            _ => as_arguments(&command, key.get_ref(), value, &arguments).map(|more| arguments.extend(more)),
        };
        if let Err((message, fix)) = read {
            let inner = places
                .as_ref()
                .and_then(|places| span_of_quoted_key(places.get_ref(), key.get_ref(), &message));
            faults.push(Diagnostic::new(
                inner.unwrap_or(key.span()),
                format!("{}: {message}", key.get_ref()),
                fix,
            ));
        }
    }
    let flags = command.try_get_matches_from(arguments).and_then(|matches| Flags::from_arg_matches(&matches));
    match flags {
        Ok(flags) if faults.is_empty() => Ok((flags, config)),
        _ => Err(faults),
    }
}

/// Adds the fix to a syntax error. A line that was pasted from a web page can look right, so its cause is named.
fn explain(source: &str, error: &toml::de::Error) -> Diagnostic {
    let span = error.span().unwrap_or_default();
    // The parser can stop just before the character that it can't read.
    let read = &source[..source.ceil_char_boundary(span.end + 1)];
    let line = read.trim_end_matches(['\r', '\n']).rsplit('\n').next().unwrap_or_default();
    let is_invisible =
        |c: char| (c.is_whitespace() && !c.is_ascii()) || ['\u{200b}', '\u{feff}'].contains(&c);
    let fix = match line {
        _ if line.starts_with("```") => "delete the lines of the Markdown fence",
        _ if line.contains('\r') => "save the file with LF or CRLF line endings",
        _ if line.contains(is_invisible) => {
            "retype this line; it holds a no-break space or an invisible character"
        }
        _ if line.contains(['“', '”', '‘', '’']) => "put text in straight double quotes",
        _ => "fix the TOML here; text needs quotes",
    };
    Diagnostic::new(span, error.message(), fix)
}

/// The position of the key inside `table` that the message quotes first.
fn span_of_quoted_key(document: &DeTable, table: &str, message: &str) -> Option<Range<usize>> {
    let quoted = normalized(message.split('`').nth(1)?.split(' ').next()?);
    let (_, value) = document.iter().find(|(key, _)| key.get_ref() == table)?;
    value.get_ref().as_table()?.keys().find(|key| normalized(key.get_ref()) == quoted).map(Spanned::span)
}

/// A key without its case, hyphens and underscores.
fn normalized(key: &str) -> String {
    key.to_lowercase().replace(['-', '_'], "")
}

fn as_arguments(
    command: &Command,
    key: &str,
    value: &Value,
    earlier: &[String],
) -> Result<Vec<String>, Complaint> {
    let settings = || command.get_arguments().filter(|flag| !ONLY_FLAGS.contains(&flag.get_id().as_str()));
    let is_named = |flag: &&clap::Arg| {
        [flag.get_id().as_str(), flag.get_long().unwrap_or_default()]
            .iter()
            .any(|name| normalized(name) == normalized(key))
    };
    let Some(flag) = settings().find(is_named) else {
        let known = settings().map(|flag| flag.get_id().as_str()).chain(ONLY_KEYS.iter().copied());
        return Err(unknown(key, known));
    };
    let long = flag.get_long().unwrap_or_default();
    let arguments = match flag.get_action() {
        clap::ArgAction::SetTrue => match single(value)?.to_lowercase().as_str() {
            "true" => vec![format!("--{long}")],
            "false" => Vec::new(),
            other => return Err((format!("{other:?} is not a boolean"), "write true or false".into())),
        },
        clap::ArgAction::Append => texts(value)?.iter().map(|item| format!("--{long}={item}")).collect(),
        _ => vec![format!("--{long}={}", single(value)?)],
    };
    match command.clone().try_get_matches_from(earlier.iter().chain(&arguments)) {
        Ok(_) => Ok(arguments),
        Err(error) => {
            let said = error.render().to_string();
            let said = said.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Err((
                said.to_owned(),
                format!("it takes what --{long} takes: {}", flag.get_help().cloned().unwrap_or_default()),
            ))
        }
    }
}

fn unknown<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Complaint {
    let known: Vec<&str> = known.collect();
    let fix = match text::nearest(key, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("remove it, or use one of: {}", known.join(", ")),
    };
    (format!("unknown key `{key}`"), fix)
}

fn single(value: &Value) -> Result<String, Complaint> {
    match value {
        Value::String(text) => Ok(text.replace("\r\n", "\n")),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        other => {
            Err((format!("this {} should be a single value", other.type_str()), "write one value".into()))
        }
    }
}

fn texts(value: &Value) -> Result<Vec<String>, Complaint> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(single).collect()
}

/// Reads a command, or a list of commands that must all pass. `false` gives an empty command, which means off.
fn command_or_off(value: &Value) -> Result<String, Complaint> {
    match value {
        Value::Boolean(false) => Ok(String::new()),
        Value::Boolean(true) => Err((
            "`true` names no command".into(),
            "give the command, or remove the line to detect it".into(),
        )),
        _ => Ok(texts(value)?.join(" && ")),
    }
}

fn browser(value: &Value) -> Result<Option<Browser>, Complaint> {
    if *value == Value::Boolean(false) {
        return Ok(None);
    }
    let fix = "[browser] may have `serve`, `url`, `pages` and `program`";
    let lower_case = value
        .as_table()
        .map(|table| table.iter().map(|(key, value)| (normalized(key), value.clone())).collect());
    lower_case
        .map_or(value.clone(), Value::Table)
        .try_into()
        .map(Some)
        .map_err(|error: toml::de::Error| (error.message().into(), fix.into()))
}

fn gate(name: &str) -> Result<Gate, Complaint> {
    Gate::ALL.into_iter().find(|gate| gate.to_string() == normalized(name)).ok_or_else(|| {
        let names = Gate::ALL.map(|gate| gate.to_string());
        let (message, fix) = unknown(name, names.iter().map(String::as_str).chain(["always"]));
        (message, format!("{fix} (settings that are not gates go above the [gates] line)"))
    })
}

impl FileConfig {
    fn read_gates(&mut self, value: &Value) -> Result<(), Complaint> {
        let table = value
            .as_table()
            .ok_or(("should be a table".into(), "write [gates], then `test = \"make test\"`".into()))?;
        for (name, value) in table {
            if normalized(name) == "always" {
                self.always = Some(texts(value)?.iter().map(|name| gate(name)).collect::<Result<_, _>>()?);
            } else {
                let command =
                    command_or_off(value).map_err(|(why, fix)| (format!("in `{name}`, {why}"), fix))?;
                self.gates.insert(gate(name)?, command);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_however_they_are_written() {
        let Ok((flags, _)) = parse(
            "Max-Iterations = '7'\r\ncommit = 'True'\r\nagent = 'Claude'\r\ncheck = 'a'\r\ntimeout = 90\r\n",
        ) else {
            panic!("refused");
        };
        assert_eq!(
            (flags.limits.basic.max_iterations, flags.git.commit, flags.verifying.basic.checks),
            (Some(7), true, vec!["a".to_owned()])
        );
        assert_eq!(
            (flags.agent.agent, flags.limits.basic.timeout.map(|t| t.as_secs())),
            (Some(crate::agent::Program::Known(crate::agent::AgentKind::Claude)), Some(90))
        );
    }

    #[test]
    fn a_syntax_error_that_is_hard_to_see_is_named() {
        for (source, fix) in [
            ("commit\u{a0}= true\n", "no-break space"),
            ("jobs = 2\r\nmodel =\u{a0}'x'\r\n", "no-break space"),
            ("model = 'x'\u{a0}", "no-break space"),
            ("model = \u{200b}'x'\n", "invisible"),
            ("model = “x”\n", "straight"),
            ("model = \"x”\n", "straight"),
            ("jobs = 2\rcommit = true\r", "line endings"),
            ("```toml\ncommit = true\n```\n", "fence"),
            ("# “a\u{a0}note”\r\nmodel = x # it’s\r\n", "text needs quotes"),
            ("model =\r\n", "text needs quotes"),
        ] {
            let faults = parse(source).err().unwrap_or_default();
            assert!(faults[0].fix.contains(fix), "{source:?}: {faults:?}");
        }
    }

    #[test]
    fn every_fault_is_found_at_once() {
        let faults =
            parse("cheks = []\njobs = 0\ncommit = 3\n[gates]\ntets = 'x'\n").err().unwrap_or_default();
        let said: String = faults.iter().map(|fault| format!("{} {}\n", fault.message, fault.fix)).collect();
        assert_eq!(faults.len(), 4, "{said}");
        assert!(said.contains("`checks`") && said.contains("`test`"), "{said}");
    }
}
