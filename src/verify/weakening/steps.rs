//! Reading shell code as a list of simple commands, well enough to see what it runs and where.

use crate::verify::toolchain::matches;

const SEPARATORS: [char; 7] = ['&', ';', '|', '\n', '(', ')', '`'];
const PREFIXES: &str = "! if then do else exec time env command nice timeout cross-env npx bunx uv poetry \
    pdm pipenv bundle run xvfb-run";
const ASSERTIONS: &str = "test [ [[ grep cmp diff jq assert* expect*";

pub struct Step {
    pub program: String,
    pub arguments: Vec<String>,
    pub folder: String,
    /// Whether a word such as `uv run` or `timeout 5` stood before the program.
    pub is_wrapped: bool,
    /// Whether what it prints is piped, captured or saved.
    pub is_read: bool,
    /// Whether the next step tests something, which is then most likely this step's result.
    pub is_followed_up: bool,
}

impl Step {
    pub fn asserts(&self) -> bool {
        matches(ASSERTIONS, &self.program)
    }
}

/// `path` seen from `folder`, without `.` and needless `..`.
pub fn joined(folder: &str, path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

pub fn steps(code: &str, folder: &str) -> Vec<Step> {
    let code = code.replace("$(MAKE)", "make").replace("\\\n", " ").replace("||", ";").replace("2>&1", "");
    let mut steps: Vec<Step> = Vec::new();
    let (mut folder, mut outer_folders) = (folder.to_owned(), Vec::new());
    let mut is_captured = false;
    for piece in code.split_inclusive(SEPARATORS) {
        let text = piece.trim_end_matches(SEPARATORS).trim().trim_start_matches(['@', '-', '+']);
        let words =
            shell_words::split(text).unwrap_or_else(|_| text.split_whitespace().map(str::to_owned).collect());
        let start = words.iter().position(|word| !is_prefix(word)).unwrap_or(words.len());
        match &words[start..] {
            [] => {}
            [cd, to] if cd == "cd" && !to.contains('$') => folder = joined(&folder, to),
            [program, arguments @ ..] => {
                let is_saved = piece.contains(" >") && !piece.contains("/dev/null");
                let step = Step {
                    program: program.clone(),
                    arguments: arguments.to_vec(),
                    folder: folder.clone(),
                    is_wrapped: start > 0,
                    is_read: is_captured || is_saved || piece.ends_with('|'),
                    is_followed_up: false,
                };
                if let Some(previous) = steps.last_mut() {
                    previous.is_followed_up = step.asserts();
                }
                steps.push(step);
            }
        }
        is_captured = piece.ends_with("$(");
        if piece.ends_with('(') {
            outer_folders.push(folder.clone());
        } else if piece.ends_with(')') {
            folder = outer_folders.pop().unwrap_or(folder);
        }
    }
    steps
}

fn is_prefix(word: &str) -> bool {
    matches(PREFIXES, word) || word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit())
}
