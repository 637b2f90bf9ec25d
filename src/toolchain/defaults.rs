//! The standard commands of toolchains that need little more than their manifest.

use super::folder::Folder;
use super::gate::Gate::{self, *};
use super::gate::Gates;
use super::node;

/// What a command depends on, besides the manifest.
enum When {
    Always,
    Exists(&'static str),
    Both(&'static str, &'static str),
    /// The manifest contains this.
    Mentions(&'static str),
}

use When::*;

pub struct Toolchain {
    pub language: &'static str,
    pub extensions: &'static str,
    pub tool: &'static str,
    pub manifests: &'static str,
    /// A script in the project that stands in for the program that the commands start with.
    wrapper: Option<&'static str>,
    /// For each gate, the first command that applies is used.
    commands: &'static [(Gate, When, &'static str)],
}

const JVM: &str = "java kt scala groovy";

pub const TOOLCHAINS: &[Toolchain] = &[
    Toolchain {
        language: "Rust",
        extensions: "rs",
        tool: "Cargo",
        manifests: "Cargo.toml",
        wrapper: None,
        commands: &[
            (Typecheck, Mentions("[workspace"), "cargo check --workspace"),
            (Typecheck, Always, "cargo check"),
            (Test, Mentions("[workspace"), "cargo test --workspace"),
            (Test, Always, "cargo test"),
            (Lint, Mentions("[workspace"), "cargo clippy --workspace --all-targets -- -D warnings"),
            (Lint, Always, "cargo clippy --all-targets -- -D warnings"),
            (Build, Mentions("[workspace"), "cargo build --workspace"),
            (Build, Always, "cargo build"),
            (Format, Always, "cargo fmt --all --check"),
        ],
    },
    Toolchain {
        language: "Go",
        extensions: "go",
        tool: "",
        manifests: "go.mod",
        wrapper: None,
        commands: &[
            (Typecheck, Always, "go vet ./..."),
            (Test, Always, "go test ./..."),
            (Lint, Exists(".golangci.*"), "golangci-lint run"),
            (Lint, Always, "go vet ./..."),
            (Build, Always, "go build -o /dev/null ./..."),
            (Format, Always, "files=$(gofmt -l .) && echo \"$files\" && test -z \"$files\""),
        ],
    },
    Toolchain {
        language: "TypeScript",
        extensions: node::EXTENSIONS,
        tool: "Deno",
        manifests: "deno.json deno.jsonc",
        wrapper: None,
        commands: &[
            (Typecheck, Always, "deno check ."),
            (Test, Always, "deno test"),
            (Lint, Always, "deno lint"),
            (Format, Always, "deno fmt --check"),
        ],
    },
    Toolchain {
        language: "JVM",
        extensions: JVM,
        tool: "Gradle",
        manifests: "build.gradle.kts build.gradle settings.gradle.kts settings.gradle",
        wrapper: Some("gradlew"),
        commands: &[
            (Typecheck, Mentions("android"), "gradle compileDebugSources"),
            (Typecheck, Mentions("multiplatform"), "gradle assemble"),
            (Typecheck, Always, "gradle classes"),
            (Test, Mentions("multiplatform"), "gradle allTests"),
            (Test, Always, "gradle test"),
            (Lint, Mentions("detekt"), "gradle detekt"),
            (Lint, Mentions("ktlint"), "gradle ktlintCheck"),
            (Lint, Mentions("checkstyle"), "gradle checkstyleMain"),
            (Lint, Mentions("android"), "gradle lint"),
            (Build, Always, "gradle assemble"),
            (Format, Mentions("spotless"), "gradle spotlessCheck"),
        ],
    },
    Toolchain {
        language: "Java",
        extensions: JVM,
        tool: "Maven",
        manifests: "pom.xml",
        wrapper: Some("mvnw"),
        commands: &[
            (Typecheck, Always, "mvn -B compile"),
            (Test, Always, "mvn -B test"),
            (Lint, Mentions("checkstyle"), "mvn -B checkstyle:check"),
            (Build, Always, "mvn -B package -DskipTests"),
            (Format, Mentions("spotless"), "mvn -B spotless:check"),
        ],
    },
    Toolchain {
        language: ".NET",
        extensions: "cs fs",
        tool: "",
        manifests: "*.sln *.slnx *.csproj *.fsproj",
        wrapper: None,
        commands: &[
            (Typecheck, Always, "dotnet build"),
            // `dotnet test` succeeds in silence on a project that has no tests.
            (Test, Mentions("Test"), "dotnet test"),
            (Test, Mentions("test"), "dotnet test"),
            (Lint, Always, "dotnet format analyzers --verify-no-changes"),
            (Build, Always, "dotnet build"),
            (Format, Always, "dotnet format --verify-no-changes"),
        ],
    },
    Toolchain {
        language: "Swift",
        extensions: "swift",
        tool: "SwiftPM",
        manifests: "Package.swift",
        wrapper: None,
        commands: &[
            (Typecheck, Always, "swift build"),
            (Test, Mentions("testTarget"), "swift test"),
            (Lint, Exists(".swiftlint.yml"), "swiftlint lint"),
            (Build, Always, "swift build"),
            (Format, Exists(".swiftformat"), "swiftformat --lint ."),
            (Format, Exists(".swift-format"), "swift format lint --strict --recursive ."),
        ],
    },
    Toolchain {
        language: "Dart",
        extensions: "dart",
        tool: "pub",
        manifests: "pubspec.yaml",
        wrapper: None,
        commands: &[
            (Typecheck, Mentions("sdk: flutter"), "flutter analyze --no-fatal-infos"),
            (Typecheck, Always, "dart analyze"),
            (Test, Mentions("sdk: flutter"), "flutter test"),
            (Test, Always, "dart test"),
            (Lint, Mentions("sdk: flutter"), "flutter analyze"),
            (Lint, Always, "dart analyze --fatal-infos"),
            (Format, Always, "dart format --output=none --set-exit-if-changed ."),
        ],
    },
    Toolchain {
        language: "Ruby",
        extensions: "rb erb rake",
        tool: "Bundler",
        manifests: "Gemfile",
        wrapper: None,
        commands: &[
            (Typecheck, Exists("sorbet"), "bundle exec srb tc"),
            (Typecheck, Exists("Steepfile"), "bundle exec steep check"),
            (Test, Exists(".rspec"), "bundle exec rspec"),
            (Test, Mentions("rspec"), "bundle exec rspec"),
            (Test, Mentions("rails"), "bundle exec rails test"),
            (Test, Both("test", "Rakefile"), "bundle exec rake test"),
            (Lint, Exists(".standard.yml"), "bundle exec standardrb"),
            (Lint, Exists(".rubocop.yml"), "bundle exec rubocop"),
            (Lint, Mentions("rubocop"), "bundle exec rubocop"),
            (Format, Exists(".rubocop.yml"), "bundle exec rubocop --only Layout"),
        ],
    },
    Toolchain {
        language: "Elixir",
        extensions: "ex exs heex",
        tool: "Mix",
        manifests: "mix.exs",
        wrapper: None,
        commands: &[
            (Typecheck, Always, "mix compile --warnings-as-errors"),
            (Test, Always, "mix test"),
            (Lint, Mentions(":credo"), "mix credo"),
            (Build, Always, "mix compile"),
            (Format, Exists(".formatter.exs"), "mix format --check-formatted"),
        ],
    },
    Toolchain {
        language: "PHP",
        extensions: "php",
        tool: "Composer",
        manifests: "composer.json",
        wrapper: None,
        commands: &[
            (Typecheck, Exists("phpstan.neon* phpstan.dist.neon"), "vendor/bin/phpstan analyse"),
            (Typecheck, Exists("psalm.xml*"), "vendor/bin/psalm"),
            (Test, Mentions("\"pestphp/pest\""), "vendor/bin/pest"),
            (Test, Exists("phpunit.xml* phpunit.dist.xml"), "vendor/bin/phpunit"),
            (Test, Mentions("phpunit/phpunit"), "vendor/bin/phpunit tests"),
            (Lint, Exists("phpcs.xml* .phpcs.xml*"), "vendor/bin/phpcs"),
            (Format, Mentions("laravel/pint"), "vendor/bin/pint --test"),
            (Format, Exists(".php-cs-fixer*"), "vendor/bin/php-cs-fixer fix --dry-run"),
        ],
    },
];

impl Toolchain {
    pub fn gates(&self, folder: &Folder) -> Gates {
        let manifest = folder.read(self.manifests);
        let applies = |when: &When| match when {
            Always => true,
            Exists(files) => folder.has(files),
            Both(one, other) => folder.has(one) && folder.has(other),
            Mentions(text) => manifest.contains(text),
        };
        // The commands are collected last to first, so that the first for each gate overwrites the others.
        let commands = self.commands.iter().rev().filter(|(_, when, _)| applies(when));
        commands.map(|(gate, _, command)| (*gate, self.wrapped(command, folder))).collect()
    }

    fn wrapped(&self, command: &str, folder: &Folder) -> String {
        match (self.wrapper.filter(|name| folder.has(name)), command.split_once(' ')) {
            (Some(name), Some((_, arguments))) => {
                // Checkouts from Windows and archives lose the executable bit.
                let is_executable = crate::base::files::is_executable(&folder.path.join(name));
                format!("{}./{name} {arguments}", if is_executable { "" } else { "sh " })
            }
            _ => command.to_owned(),
        }
    }
}

pub fn gates(folder: &Folder) -> Gates {
    let present = TOOLCHAINS.iter().rev().filter(|toolchain| folder.has(toolchain.manifests));
    present.flat_map(|toolchain| toolchain.gates(folder)).collect()
}
