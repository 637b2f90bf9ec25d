//! Markers that skip tests, or run only some.

use super::lines::{compact, is_comment};

// Entries are matched against a line with its spaces taken out.

/// Markers that switch tests off outright.
const MARKERS: &str = "it.only test.only describe.only context.only suite.only concurrent.only serial.only \
    fit(\" fit(' fdescribe( only:true it.skip( it.skip. test.skip(\" test.skip(' test.skip. describe.skip( \
    describe.skip. context.skip( suite.skip( concurrent.skip( xit( xit\" xit' xtest( xdescribe xcontext \
    test.fixme test.failing test.fails it.failing it.fails test.fail( skip:true todo:true mark.skip( \
    mark.skip$ mark.xfail unittest.skip( @skip( @skip$ expectedFailure __test__=False #[ignore] cfg(any()) \
    cfg(false) cfg(FALSE) @Disabled$ @Disabled( @Ignore [Ignore (Skip= @tag:skip @moduletag:skip \
    go:buildignore +buildignore focus:true Deno.test.ignore \
    ^os._exit(0)";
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
    !is_comment(line)
        && (MARKERS.split(' ').any(has) || counts_conditional && CONDITIONAL_MARKERS.split(' ').any(has))
}
