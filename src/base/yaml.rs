//! Loading YAML within limits, so that a file can't exhaust the memory or the stack.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

/// The most bytes that a document may stand for. The loader copies what an alias names, so a few nested ones could fill
/// the memory.
const LARGEST_EXPANDED: usize = 400_000;
const LARGEST: usize = 200_000;
const DEEPEST: usize = 50;

/// The first document, or a bad value if the text is not YAML, or is too large or complex to load safely.
pub fn parse(text: &str) -> Yaml {
    let documents = is_safe_to_load(text).then(|| YamlLoader::load_from_str(text).ok()).flatten();
    documents.into_iter().flatten().next().unwrap_or(Yaml::BadValue)
}

fn is_safe_to_load(text: &str) -> bool {
    let mut parser = Parser::new_from_str(text);
    // Each open list or mapping has its anchor's number, and the size of the document where it began.
    let (mut size, mut open, mut anchored) = (0, Vec::new(), HashMap::new());
    while text.len() <= LARGEST && size <= LARGEST_EXPANDED && open.len() <= DEEPEST {
        match parser.next_token().map(|(event, _)| event) {
            Ok(Event::Alias(anchor)) => size += anchored.get(&anchor).unwrap_or(&0),
            Ok(Event::Scalar(value, _, anchor, _)) => {
                anchored.insert(anchor, value.len() + 1);
                size += value.len() + 1;
            }
            Ok(Event::MappingStart(anchor, _) | Event::SequenceStart(anchor, _)) => {
                open.push((anchor, size));
                size += 1;
            }
            Ok(Event::MappingEnd | Event::SequenceEnd) => {
                anchored.extend(open.pop().map(|(anchor, start)| (anchor, size - start)));
            }
            Ok(Event::StreamEnd) => return true,
            Ok(_) => {}
            Err(_) => break,
        }
    }
    false
}

#[test]
fn aliases_are_followed_unless_they_multiply() {
    assert_eq!(parse("a: &a [1, 2]\nb: *a")["b"][1].as_i64(), Some(2));
    let levels = (1..7).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1));
    let text = format!("k0: &k0 [{}]\n{}", "1,".repeat(90_000), levels.collect::<String>());
    assert!(parse(&text).is_badvalue());
}
