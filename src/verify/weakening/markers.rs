//! Markers that skip tests, or run only some.

use super::lines::{Change, NEARBY, compact, is_comment, starts_with_any};

// Entries are matched against a line with its spaces taken out.

/// Markers that switch tests off outright.
const MARKERS: &str = "it.only test.only describe.only context.only suite.only concurrent.only serial.only \
    fit(\" fit(' fdescribe( it.skip( it.skip. test.skip(\" test.skip(' test.skip. describe.skip( \
    describe.skip. context.skip( suite.skip( concurrent.skip( xit( xit\" xit' xtest( xdescribe xcontext \
    test.fixme test.failing test.fails it.failing it.fails test.fail( mark.skip( \
    mark.skip$ mark.xfail unittest.skip( @skip( @skip$ expectedFailure __test__=False #[ignore] cfg(any()) \
    cfg(false) cfg(FALSE) @Disabled$ @Disabled( @Ignore [Ignore (Skip= @tag:skip @moduletag:skip \
    go:buildignore +buildignore Deno.test.ignore \
    ^os._exit(0)";
/// Options that do the same where a test is declared, and are ordinary data elsewhere.
const OPTIONS: &str = "only:true skip:true todo:true focus:true";
const DECLARATIONS: &[&str] = &[
    "it(",
    "it ",
    "test(",
    "describe",
    "suite(",
    "context ",
    "t.test(",
    "await t.test(",
    "Deno.test",
    "def test",
    "async def test",
    "func Test",
    "RSpec.",
];
/// Markers that a new test may need for honest reasons, such as a missing database.
const CONDITIONAL_MARKERS: &str = "mark.skipif unittest.skipIf unittest.skipUnless @skipIf @skipUnless \
    skipTest( SkipTest pytest.skip( pytest.xfail( pytest.exit( importorskip( t.Skip( t.Skipf( t.SkipNow( \
    T().Skip( this.skip( t.skip( ctx.skip( .skip() test.skip( .skipIf( .runIf( #[ignore= ,ignore)] ,ignore= \
    markTestSkipped markTestIncomplete XCTSkip assumeTrue( assumeFalse( @DisabledOn @DisabledIf @EnabledIf \
    Assert.Ignore Assert.Inconclusive GTEST_SKIP .disabled( ^skip$ ^skip\" ^skip' ^skip( ^pending$ \
    ^pending\" ^pending' ^pending( ,skip:\" ,skip:' {skip:\" {skip:' ^//go:build ^#![cfg(";

/// Whether the line marks tests as skipped, or as the only ones to run.
pub fn is_marker(line: &str, counts_conditional: bool) -> bool {
    let compact = compact(line);
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let has = |marker: &str| {
        compact.match_indices(marker).any(|(at, _)| {
            let before = &compact[..at];
            // `model.fit('x')` and `exit(` are no markers.
            let is_inside =
                marker.starts_with(is_name) && before.ends_with(is_name) && !before.ends_with("raise");
            !(is_inside
                || before.ends_with(['"', '\''])
                || marker.starts_with("fit") && before.ends_with('.'))
        })
    };
    let takes_options =
        starts_with_any(line, DECLARATIONS) || starts_with_any(line, &["only", "skip", "{ skip", "{ only"]);
    !is_comment(line)
        && (takes_options && OPTIONS.split(' ').any(has)
            || MARKERS.split(' ').any(has)
            || counts_conditional && CONDITIONAL_MARKERS.split(' ').any(has))
}

/// Whether the added line at `at` is an attribute or a statement of a test that is itself new.
pub fn is_in_new_test(change: &Change, at: usize) -> bool {
    let is_attribute = |text: &str| starts_with_any(text, &["@", "#["]);
    if is_attribute(change.new[at].text) {
        return change.new[at..].iter().take(NEARBY).find(|line| !is_attribute(line.text)).is_some_and(
            |line| {
                line.is_changed
                    && starts_with_any(
                        line.text,
                        &["def test", "async def test", "fn ", "async fn ", "void "],
                    )
            },
        );
    }
    let test = change.ancestors(at).find(|line| starts_with_any(line.text, DECLARATIONS));
    test.is_some_and(|line| line.is_changed && !starts_with_any(line.text, &["func TestMain", "describe"]))
}
