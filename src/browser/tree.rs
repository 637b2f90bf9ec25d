//! Chromium's accessibility tree, as an outline that a reviewer can read.

use std::collections::HashMap;

use serde_json::Value;

use crate::base::text;

const LONGEST: usize = 12_000;
const DEEPEST_INDENT: usize = 16;
/// Roles that say nothing unless they have a name.
const WRAPPERS: &[&str] = &["generic", "none", "StaticText", "LabelText", "MenuListPopup"];
/// These roles are only pieces of text layout, so they are left out.
const NOISE: &[&str] = &["InlineTextBox", "LineBreak", "ListMarker"];
const STATES: &[&str] = &["checked", "disabled", "expanded", "invalid", "pressed", "required", "selected"];

/// One line a node, such as `checkbox "Agree" checked`. The first node is the root.
pub(super) fn outline(nodes: &[Value]) -> String {
    let mut unvisited: HashMap<&str, &Value> =
        nodes.iter().filter_map(|node| Some((node["nodeId"].as_str()?, node))).collect();
    let mut pending = Vec::from_iter(nodes.first().map(|root| (root, 0, "")));
    let mut outline = String::new();
    while let Some((node, mut depth, mut parent_name)) = pending.pop() {
        if outline.len() > LONGEST {
            outline += "[… the rest is left out …]\n";
            break;
        }
        let [role, name] = ["role", "name"].map(|key| node[key]["value"].as_str().unwrap_or_default().trim());
        let says_nothing = WRAPPERS.contains(&role) && (name.is_empty() || name == parent_name);
        if node["ignored"] != true && !says_nothing && !NOISE.contains(&role) {
            outline += &format!("{}{}\n", "  ".repeat(depth.min(DEEPEST_INDENT)), line(node, role, name));
            // Text that repeats its parent's name is left out, as in a button. The root's name is the page's title,
            // which is not made of its text, so it hides nothing.
            (depth, parent_name) = (depth + 1, if depth == 0 { "" } else { name });
        }
        let children = node["childIds"].as_array().into_iter().flatten().rev();
        pending.extend(
            children.filter_map(|id| unvisited.remove(id.as_str()?)).map(|child| (child, depth, parent_name)),
        );
    }
    outline
}

fn line(node: &Value, role: &str, name: &str) -> String {
    let quoted = |text: &str| format!("\"{}\"", text::one_line(text, 300));
    let mut words = vec![if role == "StaticText" { "text" } else { role }.to_owned()];
    words.extend((!name.is_empty()).then(|| quoted(name)));
    match &node["value"]["value"] {
        Value::String(value) => words.push(format!("= {}", quoted(value))),
        Value::Number(value) => words.push(format!("= {value}")),
        _ => {}
    }
    for property in node["properties"].as_array().into_iter().flatten() {
        let value = &property["value"]["value"];
        if *value == true || *value == "true" {
            words.extend(property["name"].as_str().filter(|name| STATES.contains(name)).map(str::to_owned));
        }
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(id: usize, role: &str, name: &str, children: &[usize]) -> Value {
        let children: Vec<String> = children.iter().map(usize::to_string).collect();
        json!({"nodeId": id.to_string(), "role": {"value": role}, "name": {"value": name}, "childIds": children})
    }

    #[test]
    fn wrappers_and_repeated_names_are_left_out() {
        let nodes = [
            node(0, "RootWebArea", "Shop", &[1]),
            node(1, "generic", "", &[2, 4]),
            node(2, "button", "Buy", &[3]),
            node(3, "StaticText", "Buy", &[]),
            node(4, "StaticText", "Shop", &[]),
        ];
        assert_eq!(outline(&nodes), "RootWebArea \"Shop\"\n  button \"Buy\"\n  text \"Shop\"\n");
    }

    #[test]
    fn a_deep_tree_is_cut_short() {
        let nodes: Vec<Value> = (0..5000).map(|id| node(id, "group", "", &[id + 1])).collect();
        let outline = outline(&nodes);
        assert!(outline.len() < LONGEST + 200 && outline.ends_with("left out …]\n"));
    }
}
