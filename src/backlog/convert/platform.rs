//! Telling a native app from a web app, since "Verify in browser" could never be checked for a native one.

use std::path::Path;

use crate::base::files;

#[rustfmt::skip]
const NATIVE_FILES: &[&str] = &[
    "app/src/main/AndroidManifest.xml", "android", "ios", "pubspec.yaml", "Package.swift", "project.godot", "ProjectSettings",
];
#[rustfmt::skip]
const NATIVE_WORDS: &[&str] = &[
    "android", "ios", "ipados", "watchos", "iphone", "swiftui", "uikit", "appkit", "jetpack", "flutter", "expo", "wpf", "winui",
    "winforms", "qt", "gtk", "tkinter", "godot", "unity", "tui", "ratatui", "ncurses",
];
const WEB_WORDS: &[&str] = &["browser", "web", "website", "webapp", "html", "css", "pwa"];

/// Whether the project's files and `text`, which describes the work, point to a native app. If only one of the two
/// does, a word about the web in `text` overrules it.
pub fn is_native(text: &str, project: &Path) -> bool {
    let text = text.to_lowercase();
    let says = |known: &[&str]| text.split(|c: char| !c.is_alphanumeric()).any(|word| known.contains(&word));
    let is_xcode = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "xcodeproj");
    let has_native_files = NATIVE_FILES.iter().any(|name| project.join(name).exists())
        || files::entries(project).iter().any(is_xcode);
    match (has_native_files, says(NATIVE_WORDS) || text.contains("react native")) {
        (true, true) => true,
        (false, false) => false,
        _ => !says(WEB_WORDS),
    }
}
