//! The steps that a story's browser check plays.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A step is written as an object whose key is the verb, such as `{"fill": "Name", "with": "Ada"}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum BrowserStep {
    Goto { goto: String },
    Fill { fill: String, with: String },
    Click { click: String },
    Select { select: String, with: String },
    Press { press: String },
    Viewport { viewport: [u16; 2] },
    Expect { expect: String },
    ExpectNo { expect_no: String },
}

impl BrowserStep {
    pub const FORMS: &str = r#"{"goto": PATH}, {"fill": NAME, "with": TEXT}, {"click": NAME}, {"select": NAME, "with": TEXT}, {"press": KEY}, {"viewport": [WIDTH, HEIGHT]}, {"expect": TEXT} or {"expect_no": TEXT}"#;

    /// Returns `None` if the value is not a step. A number is read as text, so `{"expect": 3}` looks for "3".
    pub fn read(mut value: Value) -> Option<Self> {
        for field in value.as_object_mut()?.values_mut().filter(|field| field.is_number()) {
            *field = field.to_string().into();
        }
        serde_json::from_value(value).ok()
    }
}

impl std::fmt::Display for BrowserStep {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", serde_json::to_string(self).unwrap_or_default())
    }
}
