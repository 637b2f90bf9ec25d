//! What a file is, by its path: a manifest, a lock file or the output of a tool.

use super::defaults::TOOLCHAINS;
use super::folder::matches;
use super::paths::{extension, file_name};
use super::python;

const OTHER_MANIFESTS: &str =
    "package.json pnpm-workspace.yaml go.work CMakeLists.txt *.gemspec libs.versions.toml";
const LOCK_FILES: &str = "*.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl \
    npm-shrinkwrap.json go.sum go.work.sum Package.resolved";
const GENERATED_FILES: &str = "*.min.js *.min.mjs *.min.css *.js.map *.mjs.map *.css.map *.ts.map \
    *.bundle.js *.pb.go *.pb.cc *.pb.h *_pb2.py *_pb2.pyi *_pb2_grpc.py *_pb.js *_pb.ts *.g.dart \
    *.freezed.dart *.g.cs *.Designer.cs *.gen.go *_gen.go *.gen.ts *.generated.ts *.generated.cs \
    zz_generated* *.tsbuildinfo *.pyc .pnp.cjs";
const GENERATED_FOLDERS: &str = "node_modules __generated__ __pycache__ .next .nuxt .svelte-kit .venv";

/// The names of manifests, as lists of patterns.
pub(super) fn manifests() -> impl Iterator<Item = &'static str> {
    TOOLCHAINS.iter().map(|toolchain| toolchain.manifests).chain([python::MANIFESTS, OTHER_MANIFESTS])
}

/// Whether the file declares a project and its dependencies.
pub fn is_manifest(path: &str) -> bool {
    let name = file_name(path);
    manifests().any(|patterns| matches(patterns, name))
}

pub fn is_lock_file(path: &str) -> bool {
    matches(LOCK_FILES, file_name(path))
}

/// Whether the file is written for people to read.
pub fn is_prose(path: &str) -> bool {
    let is_text = matches("md mdx markdown rst adoc txt org tex", extension(path)) && !is_manifest(path);
    is_text || matches("LICENSE* COPYING* NOTICE CHANGELOG CHANGES README AUTHORS", file_name(path))
}

/// Whether a tool wrote the file, so that its content is not worth reading.
pub fn is_generated(path: &str) -> bool {
    matches(GENERATED_FILES, file_name(path))
        || path.split('/').rev().skip(1).any(|folder| matches(GENERATED_FOLDERS, folder))
}

/// Whether a change to the file may call for packages to be installed.
pub fn names_packages(path: &str) -> bool {
    is_manifest(path) || is_lock_file(path)
}
