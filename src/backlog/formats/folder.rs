//! A folder of Markdown files as one text, so that it is marked, guarded and copied as one file is.
//!
//! The text has each file's name, encoding and content in turn, each ended by a NUL, which none of them can hold.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::is_markdown;
use crate::base::encoding::{self, Encoding};
use crate::base::files;

pub struct FolderFile<'a> {
    pub name: &'a str,
    encoding: &'a str,
    /// Where the file's content is in the whole text.
    pub span: Range<usize>,
}

impl FolderFile<'_> {
    fn entry(&self, text: &str) -> String {
        format!("{}\0{}\0{}\0", self.name, self.encoding, &text[self.span.clone()])
    }
}

pub fn files_of(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_hidden = |path: &Path| super::file_name(path).starts_with('.');
    files::entries(folder)
        .into_iter()
        .filter(move |path| is_markdown(path) && path.is_file() && !is_hidden(path))
}

pub fn files(text: &str) -> impl Iterator<Item = FolderFile<'_>> {
    let mut next = 0;
    let mut fields = text.split('\0');
    std::iter::from_fn(move || {
        let (name, encoding, content) = (fields.next()?, fields.next()?, fields.next()?);
        let start = next + name.len() + encoding.len() + 2;
        next = start + content.len() + 1;
        Some(FolderFile { name, encoding, span: start..start + content.len() })
    })
}

fn entry(path: &Path, bytes: &[u8]) -> Result<String> {
    let (Some(name), Some((content, encoding))) =
        (path.file_name().and_then(|it| it.to_str()), encoding::decode(bytes))
    else {
        bail!("{} is not text, or its name is not; save it as UTF-8", path.display());
    };
    Ok(format!("{name}\0{}\0{content}\0", serde_json::to_string(&encoding)?))
}

pub fn read(folder: &Path) -> Result<Vec<u8>> {
    let mut text = String::new();
    for path in files_of(folder) {
        text += &entry(&path, &files::read(&path)?)?;
        if text.len() as u64 > files::SIZE_LIMIT {
            bail!(
                "{} is over the size limit of {} MiB; move finished tasks out",
                folder.display(),
                files::SIZE_LIMIT >> 20
            );
        }
    }
    Ok(text.into_bytes())
}

/// Writes the files that differ from those on disk. Any other file in the folder is left alone.
pub fn write(folder: &Path, bytes: &[u8]) -> Result<()> {
    let text = str::from_utf8(bytes)?;
    for FolderFile { name, encoding, span } in files(text) {
        let bytes = serde_json::from_str::<Encoding>(encoding)?.encode(&text[span]);
        if std::fs::read(folder.join(name)).ok().as_ref() != Some(&bytes) {
            files::replace(&folder.join(name), &bytes)?;
        }
    }
    Ok(())
}

/// The text with another version of one file, or without that file.
pub fn with_file(text: &str, path: &Path, content: Option<&[u8]>) -> Result<Vec<u8>> {
    let mut entries: BTreeMap<&str, String> = files(text).map(|file| (file.name, file.entry(text))).collect();
    let name = super::file_name(path);
    match content.filter(|_| is_markdown(path)) {
        Some(content) => entries.insert(&name, entry(path, content)?),
        None => entries.remove(&*name),
    };
    Ok(entries.into_values().collect::<String>().into_bytes())
}

/// The files on disk that the text lacks, or has another version of.
pub fn differing(folder: &Path, text: &str) -> Vec<PathBuf> {
    let ours: HashSet<String> = files(text).map(|file| file.entry(text)).collect();
    let is_ours = |path: &PathBuf| {
        files::read(path).and_then(|bytes| entry(path, &bytes)).is_ok_and(|it| ours.contains(&it))
    };
    files_of(folder).filter(|path| !is_ours(path)).collect()
}
