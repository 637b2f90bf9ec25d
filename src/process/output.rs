//! The files that our own output ends up in, as under `nohup` or through `tee`.

use std::collections::BTreeSet;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub fn output_files() -> BTreeSet<PathBuf> {
    use std::os::unix::fs::PermissionsExt;

    use crate::base::files::entries;

    let mut files = BTreeSet::new();
    let mut pipes = BTreeSet::new();
    let mut descriptors = vec![PathBuf::from("/proc/self/fd/1"), PathBuf::from("/proc/self/fd/2")];
    while let Some(descriptor) = descriptors.pop() {
        // The link's own mode says how the file was opened.
        let is_written =
            descriptor.symlink_metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
        let Some(target) = descriptor.read_link().ok().filter(|_| is_written) else { continue };
        if target.is_absolute() && target.is_file() {
            files.insert(target);
        } else if target.to_string_lossy().starts_with("pipe:") && pipes.insert(target.clone()) {
            let is_reader =
                |process: &PathBuf| process.join("fd/0").read_link().is_ok_and(|input| input == target);
            let readers = entries("/proc".as_ref()).into_iter().filter(is_reader);
            descriptors.extend(readers.flat_map(|reader| entries(&reader.join("fd"))));
        }
    }
    files
}

/// Elsewhere a pipe can't be followed, so only the files that we write to ourselves are found.
#[cfg(not(target_os = "linux"))]
pub fn output_files() -> BTreeSet<PathBuf> {
    use std::os::unix::ffi::OsStringExt;

    let paths = [rustix::fs::getpath(std::io::stdout()), rustix::fs::getpath(std::io::stderr())];
    let paths = paths
        .into_iter()
        .flatten()
        .map(|path| PathBuf::from(std::ffi::OsString::from_vec(path.into_bytes())));
    paths.filter(|path| path.is_file()).collect()
}
