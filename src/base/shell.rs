//! Shell code as a list of the simple commands in it. Code with a syntax error is read as far as it can be.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// Some odd code takes quadratic time to parse. Past this limit, it is taken to have no commands.
const PATIENCE: Duration = Duration::from_secs(5);

/// A program and its arguments. The definition of a function counts as a call of it.
#[derive(Debug)]
pub struct Command<'a> {
    /// The command as it is written, with its `!`, variables and redirections.
    pub text: &'a str,
    /// The program and its arguments, unquoted. Nothing in them is expanded.
    pub words: Vec<String>,
    /// Whether it starts the code or follows `&&`.
    pub is_chained: bool,
    /// Whether what it prints is piped, captured or saved.
    pub is_read: bool,
    /// The offset at which it starts.
    pub start: usize,
    /// The offset at which its shell or subshell ends, and with it the effect of a `cd`.
    pub shell_end: usize,
}

/// A node that is yet to be visited, with what the nodes around it say of it.
struct Pending<'t> {
    node: Node<'t>,
    is_read: bool,
    /// Its end, or that of the redirections that apply to it.
    end: usize,
    shell_end: usize,
}

/// The commands in the order in which they are written, those inside others included.
pub fn commands(code: &str) -> Vec<Command<'_>> {
    let Some(tree) = parse(code) else { return Vec::new() };
    let mut commands = Vec::new();
    // A stack, since a long `&&` chain makes a tree too deep for recursion.
    let mut stack =
        vec![Pending { node: tree.root_node(), is_read: false, end: code.len(), shell_end: code.len() }];
    let mut previous_token: Option<Node> = None;
    while let Some(pending) = stack.pop() {
        let node = pending.node;
        if let Some(words) = words(node, code) {
            let negation = previous_token.filter(|token| token.kind() == "!");
            let start = negation.unwrap_or(node).start_byte();
            commands.push(Command {
                text: code.get(start..pending.end).unwrap_or_default(),
                words,
                is_chained: node.kind() == "command"
                    && previous_token.is_none_or(|token| token.kind() == "&&"),
                is_read: pending.is_read,
                start,
                shell_end: pending.shell_end,
            });
        }
        if node.child_count() == 0 && !matches!(node.kind(), "(" | "comment") {
            previous_token = Some(node);
        }
        stack.extend(children(&pending, code).into_iter().rev());
    }
    commands
}

fn parse(code: &str) -> Option<Tree> {
    // The grammar's C scanner passes whole code points to `isdigit`, and crashes on high ones. Syntax
    // is all ASCII, so it gets a letter for each other byte, which keeps the offsets right.
    let ascii: Vec<u8> = code.bytes().map(|byte| if byte.is_ascii() { byte } else { b'x' }).collect();
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let started = Instant::now();
    let mut go_on = |_: &ParseState| match started.elapsed() < PATIENCE {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    };
    let options = ParseOptions::new().progress_callback(&mut go_on);
    parser.parse_with_options(&mut |at, _| ascii.get(at..).unwrap_or_default(), None, Some(options))
}

fn source<'a>(node: Node, code: &'a str) -> &'a str {
    code.get(node.byte_range()).unwrap_or_default()
}

/// The node's words, if it is a command.
fn words(node: Node, code: &str) -> Option<Vec<String>> {
    let unquoted = |word: Node| match shell_words::split(source(word, code)) {
        Ok(mut parts) if parts.len() == 1 => parts.remove(0),
        _ => source(word, code).to_owned(),
    };
    let mut cursor = node.walk();
    match node.kind() {
        "command" | "function_definition" => {
            let arguments = node.children_by_field_name("argument", &mut cursor);
            Some(std::iter::once(node.child_by_field_name("name")?).chain(arguments).map(unquoted).collect())
        }
        // `[`, `export` and `unset` have rules of their own in the grammar.
        "test_command" | "declaration_command" | "unset_command" => {
            Some(node.children(&mut cursor).map(unquoted).collect())
        }
        _ => None,
    }
}

fn children<'t>(parent: &Pending<'t>, code: &str) -> Vec<Pending<'t>> {
    let nodes: Vec<Node> = parent.node.children(&mut parent.node.walk()).collect();
    let place = |(index, &node): (usize, &Node<'t>)| {
        let is_last = index + 1 == nodes.len();
        let plain = Pending { node, is_read: false, end: node.end_byte(), shell_end: parent.shell_end };
        match parent.node.kind() {
            "subshell" => Pending { shell_end: parent.node.end_byte(), ..plain },
            "command_substitution" | "process_substitution" => {
                Pending { is_read: true, shell_end: parent.node.end_byte(), ..plain }
            }
            "redirected_statement" if index == 0 => {
                let is_saved = nodes.iter().any(|redirection| saves_output(*redirection, code));
                Pending { is_read: parent.is_read || is_saved, end: parent.end, ..plain }
            }
            // The grammar hangs a redirection on the whole list, though it applies to the last command.
            "list" | "pipeline" | "negated_command" if is_last => Pending { node, ..*parent },
            "pipeline" => Pending { is_read: true, ..plain },
            _ => plain,
        }
    };
    nodes.iter().enumerate().map(place).collect()
}

fn saves_output(node: Node, code: &str) -> bool {
    let text = source(node, code);
    node.kind() == "file_redirect" && text.starts_with('>') && !text.contains("/dev/null")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn programs(code: &str, wanted: fn(&Command) -> bool) -> String {
        let wanted = commands(code).into_iter().filter(wanted);
        wanted.map(|command| command.words[0].clone()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn quotes_comments_and_here_documents_hide_commands() {
        let code = "a 'b; c' # d\nif [ -f é ]; then e \"$(f)\"; fi\ng <<END\nh\nEND\ni() { j; }";
        assert_eq!(programs(code, |_| true), "a [ e f g i j");
        let found = commands("! A=1 한 'b c' 2>&1 && d");
        assert_eq!(found[0].text, "! A=1 한 'b c' 2>&1");
        assert_eq!(found[0].words, ["한", "b c"]);
    }

    #[test]
    fn a_command_knows_its_surroundings() {
        assert_eq!(programs("a && b > f; c | d; x=`e`; g >/dev/null; h 2>&1", |it| it.is_read), "b c e");
        assert_eq!(programs("(a && b) && c | d || e\nf", |it| it.is_chained), "a b c");
        assert_eq!(programs("(a; b); c", |it| it.shell_end == 6), "a b");
    }

    #[test]
    fn high_code_points_and_long_chains_do_not_crash_the_parser() {
        assert_eq!(programs("echo {\u{10fffd} {1..\u{e0001}}", |_| true), "echo");
        assert_eq!(commands(&("a && ".repeat(20_000) + "b")).len(), 20_001);
    }

    proptest! {
        #[test]
        fn any_text_can_be_read(code in r#"([ \n!"$&'()<>\[\]`{|};#=\\a1.-]|<<|\$\(|if |case |\PC){0,60}"#) {
            prop_assert!(commands(&code).iter().all(|command| !command.words.is_empty()));
        }
    }
}
