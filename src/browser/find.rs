//! Finding the element that a step names, in Chromium's accessibility tree. Nothing here does I/O.

use itertools::Itertools;
use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Fill,
    Click,
    Select,
}

const FIELDS: &[&str] = &[
    "textbox",
    "searchbox",
    "spinbutton",
    "combobox",
    "slider",
    "Date",
    "DateTime",
    "InputTime",
    "ColorWell",
];
const CONTROLS: &[&str] = &[
    "button",
    "link",
    "checkbox",
    "radio",
    "switch",
    "tab",
    "menuitem",
    "menuitemcheckbox",
    "menuitemradio",
    "option",
    "treeitem",
    "DisclosureTriangle",
];
/// Nodes with these roles have a name, but are not elements of the page.
const NO_ELEMENTS: &[&str] = &["RootWebArea", "InlineTextBox"];

pub(super) fn squeezed(text: &str) -> String {
    text.split_whitespace().join(" ")
}

/// The id of the first element that fits best, or why there is none. A control is preferred to plain text, then an
/// exact name to a loose one, then an enabled element to a disabled one.
pub(super) fn element(nodes: &[Value], name: &str, purpose: Purpose) -> Result<u64, String> {
    let name = squeezed(name);
    // A label often ends in a colon or a star, and a button may start with a sign.
    let core = |name: &str| name.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let fit = |node: &Value| {
        let [role, own] = ["role", "name"].map(|key| node[key]["value"].as_str().unwrap_or_default());
        let is_plain_text = match purpose {
            _ if node["ignored"] == true || NO_ELEMENTS.contains(&role) => return None,
            Purpose::Fill if FIELDS.contains(&role) || has(node, "editable") && role != "StaticText" => false,
            Purpose::Select if ["combobox", "listbox", "PopUpButton"].contains(&role) => false,
            Purpose::Fill | Purpose::Select => return None,
            Purpose::Click => !CONTROLS.contains(&role) && !FIELDS.contains(&role),
        };
        let is_loose = squeezed(own) != name;
        let is_named = !is_loose || (!core(&name).is_empty() && core(&squeezed(own)) == core(&name));
        is_named.then_some((
            is_plain_text,
            is_loose,
            has(node, "disabled"),
            node["backendDOMNodeId"].as_u64()?,
        ))
    };
    match nodes
        .iter()
        .filter_map(fit)
        .min_by_key(|(is_text, is_loose, is_disabled, _)| (*is_text, *is_loose, *is_disabled))
    {
        Some((_, _, false, id)) => Ok(id),
        Some(_) => Err("it is disabled".to_owned()),
        None => Err(match purpose {
            Purpose::Fill => "no field has that name",
            Purpose::Click => "nothing has that name",
            Purpose::Select => "no list has that name",
        }
        .to_owned()),
    }
}

fn has(node: &Value, property: &str) -> bool {
    let mut properties = node["properties"].as_array().into_iter().flatten();
    properties.any(|it| it["name"] == property && it["value"]["value"] != false)
}
