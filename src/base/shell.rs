//! Shell code as a list of the simple commands in it. Code with a syntax error is read as far as it can be.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// Some odd code takes quadratic time to parse. Past this limit, it is taken to have no commands.
const PARSE_TIME_LIMIT: Duration = Duration::from_secs(5);

/// A program and its arguments. The definition of a function counts as a call of it.
#[derive(Debug)]
pub struct ShellCommand<'a> {
    /// The command as it is written, with its `!`, variables and redirections.
    pub text: &'a str,
    /// The program and its arguments, unquoted. Nothing in them is expanded.
    pub words: Vec<String>,
    /// Where each of the `words` is written in the code.
    pub spans: Vec<Range<usize>>,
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
struct Unvisited<'t> {
    node: Node<'t>,
    is_read: bool,
    /// The offset at which the node ends, including the redirections that apply to it.
    end: usize,
    shell_end: usize,
}

/// The commands in the order in which they are written, those inside others included.
pub fn commands(code: &str) -> Vec<ShellCommand<'_>> {
    let Some(tree) = parse(code) else { return Vec::new() };
    let mut commands = Vec::new();
    // The tree is walked with a stack, since a long `&&` chain makes it too deep for recursion.
    let mut stack =
        vec![Unvisited { node: tree.root_node(), is_read: false, end: code.len(), shell_end: code.len() }];
    let mut previous_token: Option<Node> = None;
    while let Some(pending) = stack.pop() {
        let node = pending.node;
        if let Some(words) = word_nodes(node) {
            let negation = previous_token.filter(|token| token.kind() == "!");
            let start = negation.unwrap_or(node).start_byte();
            commands.push(ShellCommand {
                text: code.get(start..pending.end).unwrap_or_default(),
                words: words.iter().map(|word| unquoted(*word, code)).collect(),
                spans: words.iter().map(Node::byte_range).collect(),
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

/// The code with some commands' words replaced. `edit` gets each command with its words as they are written, and gives
/// the text for their place. A command is left as it is if it lies within another's words, or if anything but spaces
/// lies between its own.
pub fn replace_words<'a>(
    code: &'a str,
    mut edit: impl FnMut(&ShellCommand, Vec<&'a str>) -> Option<String>,
) -> String {
    let (mut edited, mut done) = (String::new(), 0);
    let between = |start: usize, end: usize| code.get(start..end);
    for command in commands(code) {
        let (Some(first), Some(last)) = (command.spans.first(), command.spans.last()) else { continue };
        let has_only_words = command.spans.windows(2).all(|pair| {
            between(pair[0].end, pair[1].start).is_some_and(|gap| gap.trim_matches(' ').is_empty())
        });
        let written = command.spans.iter().map(|span| between(span.start, span.end)).collect();
        if let (Some(before), Some(written), true) = (between(done, first.start), written, has_only_words)
            && let Some(words) = edit(&command, written)
        {
            edited.extend([before, &words]);
            done = last.end;
        }
    }
    edited + code.get(done..).unwrap_or_default()
}

/// One of the commands of a pipeline.
pub struct PipeStage {
    /// The byte range of the stage, with its redirections but without the text of a here-document.
    pub range: Range<usize>,
    /// The words of the first simple command in it.
    pub words: Vec<String>,
}

/// The pipelines whose status the shell can use, or `None` if the code is not fully understood.
pub fn pipelines(code: &str) -> Option<Vec<Vec<PipeStage>>> {
    // The grammar nests these kinds of node differently from the shell, so only the order of their parts is used.
    const CHAINS: &[&str] =
        &["list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect"];
    let tree = parse(code).filter(|tree| !tree.root_node().has_error())?;
    let mut pipelines = Vec::new();
    let mut unread = vec![(tree.root_node(), false)];
    while let Some((node, is_in_background)) = unread.pop() {
        let parts: Vec<Node> = node.children(&mut node.walk()).collect();
        if node.kind() == "command" && parts.windows(2).any(|pair| ends_line(code, pair[0], pair[1])) {
            return None;
        }
        if !CHAINS.contains(&node.kind()) {
            // Pipelines within `${…}` are left out. The caller adds braces, and old shells would end the expansion at
            // one.
            let inside = parts.iter().enumerate().filter(|_| node.kind() != "expansion");
            let is_followed = |at: usize| parts.get(at + 1).is_some_and(|next| next.kind() == "&");
            unread.extend(inside.map(|(at, part)| (*part, is_followed(at))));
            continue;
        }
        let (mut stages, mut is_open) = (Vec::<PipeStage>::new(), false);
        let mut parts: Vec<Node> = parts.into_iter().rev().collect();
        while let Some(part) = parts.pop() {
            match part.kind() {
                kind if CHAINS.contains(&kind) => {
                    let inside: Vec<Node> = part.children(&mut part.walk()).collect();
                    if kind == "heredoc_redirect" && !inside.iter().all(|it| is_before_text(*it, part)) {
                        return None;
                    }
                    parts.extend(inside.into_iter().rev());
                }
                "!" | "comment" | "\n" | "heredoc_body" | "heredoc_end" => {}
                "|" | "|&" => is_open = false,
                "&&" | "||" => {
                    pipelines.push(std::mem::take(&mut stages));
                    is_open = false;
                }
                _ => {
                    match stages.last_mut().filter(|_| is_open) {
                        Some(stage) => stage.range.end = part.end_byte(),
                        None => stages
                            .push(PipeStage { range: part.byte_range(), words: first_words(part, code) }),
                    }
                    is_open = true;
                    unread.push((part, false));
                }
            }
        }
        pipelines.extend((!is_in_background).then_some(stages));
    }
    pipelines.retain(|stages| stages.len() > 1);
    Some(pipelines)
}

/// Whether a line ends between these nodes. The grammar at times takes the next line for more arguments.
fn ends_line(code: &str, before: Node, after: Node) -> bool {
    code.get(before.end_byte()..after.start_byte()).unwrap_or_default().replace("\\\n", "").contains('\n')
}

/// Whether this part of a here-document is free of misread text. When the opening line ends in `|`, the grammar reads
/// the document's text as code.
fn is_before_text(part: Node, document: Node) -> bool {
    matches!(part.kind(), "heredoc_body" | "heredoc_end" | "\n")
        || part.end_position().row == document.start_position().row
}

fn first_words(node: Node, code: &str) -> Vec<String> {
    let mut firsts = std::iter::successors(Some(node), |node| node.named_child(0));
    firsts.find_map(word_nodes).into_iter().flatten().map(|word| unquoted(word, code)).collect()
}

fn parse(code: &str) -> Option<Tree> {
    // The grammar's C scanner passes whole code points to `isdigit`, and crashes on high ones. Shell syntax is all
    // ASCII, so each byte beyond ASCII is replaced with a letter, which keeps the offsets right.
    let ascii: Vec<u8> = code.bytes().map(|byte| if byte.is_ascii() { byte } else { b'x' }).collect();
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let started = Instant::now();
    let mut go_on = |_: &ParseState| match started.elapsed() < PARSE_TIME_LIMIT {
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
fn word_nodes(node: Node) -> Option<Vec<Node>> {
    let mut cursor = node.walk();
    match node.kind() {
        "command" | "function_definition" => {
            let arguments = node.children_by_field_name("argument", &mut cursor);
            Some(std::iter::once(node.child_by_field_name("name")?).chain(arguments).collect())
        }
        // `[`, `export` and `unset` have rules of their own in the grammar.
        "test_command" | "declaration_command" | "unset_command" => {
            Some(node.children(&mut cursor).collect())
        }
        _ => None,
    }
}

fn unquoted(word: Node, code: &str) -> String {
    match shell_words::split(source(word, code)) {
        Ok(mut parts) if parts.len() == 1 => parts.remove(0),
        _ => source(word, code).to_owned(),
    }
}

fn children<'t>(parent: &Unvisited<'t>, code: &str) -> Vec<Unvisited<'t>> {
    let nodes: Vec<Node> = parent.node.children(&mut parent.node.walk()).collect();
    let place = |(index, &node): (usize, &Node<'t>)| {
        let is_last = index + 1 == nodes.len();
        let plain = Unvisited { node, is_read: false, end: node.end_byte(), shell_end: parent.shell_end };
        match parent.node.kind() {
            "subshell" => Unvisited { shell_end: parent.node.end_byte(), ..plain },
            "command_substitution" | "process_substitution" => {
                Unvisited { is_read: true, shell_end: parent.node.end_byte(), ..plain }
            }
            "redirected_statement" if index == 0 => {
                let is_saved = nodes.iter().any(|redirection| saves_output(*redirection, code));
                Unvisited { is_read: parent.is_read || is_saved, end: parent.end, ..plain }
            }
            // The grammar hangs a redirection on the whole list, though it applies to the last command.
            "list" | "pipeline" | "negated_command" if is_last => Unvisited { node, ..*parent },
            "pipeline" => Unvisited { is_read: true, ..plain },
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

    fn programs(code: &str, wanted: fn(&ShellCommand) -> bool) -> String {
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
            prop_assert_eq!(&replace_words(&code, |_, _| None), &code);
            let mut stages = pipelines(&code).into_iter().flatten().flatten();
            prop_assert!(stages.all(|stage| stage.range.end <= code.len()));
        }
    }
}
