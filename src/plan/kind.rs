//! Guessing from a request's words what kind of work it is, and whether it touches the UI.

use clap::ValueEnum;
use serde::Serialize;

/// The words that indicate each kind. English ones match whole words, and a final `*` matches any ending.
const KIND_WORDS: &[(WorkKind, &[&str])] = &[
    (
        WorkKind::Feature,
        &[
            "add",
            "adds",
            "adding",
            "implement",
            "implementing",
            "create",
            "build",
            "introduce",
            "new feature",
        ],
    ),
    (WorkKind::Feature, &["기능 추가", "새 기능", "구현", "만들어", "추가"]),
    (WorkKind::Bugfix, &["fix", "fixes", "fixing", "bug*", "error", "errors", "crash*", "broken", "repair"]),
    (WorkKind::Bugfix, &["버그", "수정", "고쳐", "에러", "오류"]),
    (WorkKind::Refactor, &["refactor*", "clean up", "cleanup", "restructur*", "tidy", "simplify"]),
    (WorkKind::Refactor, &["리팩토링", "리팩터링", "정리", "구조 변경"]),
    (WorkKind::Optimize, &["optimi*", "performance", "faster", "speed up"]),
    (WorkKind::Optimize, &["최적화", "성능", "빠르게"]),
];
const UI_WORDS: &[&str] = &[
    "ui",
    "ux",
    "css",
    "style",
    "styles",
    "styling",
    "layout*",
    "button*",
    "page",
    "pages",
    "screen*",
    "modal*",
    "theme*",
    "dark mode",
    "responsive",
    "color*",
    "colour*",
    "font*",
    "icon*",
    "navbar",
    "sidebar",
    "animation*",
    "frontend",
    "화면",
    "스타일",
    "레이아웃",
    "버튼",
    "디자인",
    "다크모드",
    "다크 모드",
    "페이지",
    "모달",
    "테마",
    "색상",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum WorkKind {
    Feature,
    Bugfix,
    Refactor,
    Optimize,
}

impl WorkKind {
    /// The kind of work that a request asks for. If words of several kinds appear, the main verb decides, which comes
    /// first in English and last in Korean.
    pub fn of(request: &str) -> Option<Self> {
        let request = request.to_lowercase();
        let mut found = Vec::new();
        for (kind, words) in KIND_WORDS {
            found.extend(
                words.iter().filter_map(|word| Some((position(&request, word)?, word.is_ascii(), *kind))),
            );
        }
        found.sort_by_key(|(position, ..)| *position);
        let (&(start, _, first), &(_, is_english, last)) = (found.first()?, found.last()?);
        if !is_english {
            return Some(last);
        }
        let leads = ["", "please", "can you", "could you", "let's"].contains(&request[..start].trim());
        (leads || found.iter().all(|(.., kind)| *kind == first)).then_some(first)
    }

    pub fn promise(self) -> String {
        format!("{self:?}_DONE").to_uppercase()
    }
}

pub fn mentions_ui(request: &str) -> bool {
    let request = request.to_lowercase();
    UI_WORDS.iter().any(|word| position(&request, word).is_some())
}

fn position(text: &str, word: &str) -> Option<usize> {
    let stem = word.trim_end_matches('*');
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let stands_alone = |at: &usize| {
        !text[..*at].ends_with(is_letter) && (stem != word || !text[at + stem.len()..].starts_with(is_letter))
    };
    let mut places = text.match_indices(stem).map(|(at, _)| at);
    if word.is_ascii() { places.find(stands_alone) } else { places.last() }
}

#[test]
fn the_main_verb_tells_the_kind() {
    let cases = [
        ("Add an error page", Some(WorkKind::Feature)),
        ("Please fix the bug when adding items", Some(WorkKind::Bugfix)),
        ("Make search faster", Some(WorkKind::Optimize)),
        ("에러 페이지 만들어줘", Some(WorkKind::Feature)),
        ("추가 버튼 버그 고쳐줘", Some(WorkKind::Bugfix)),
        ("The prefix of the address", None),
        ("Checkout: performance and errors", None),
    ];
    for (request, kind) in cases {
        assert_eq!(WorkKind::of(request), kind, "{request}");
    }
}
