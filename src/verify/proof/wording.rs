//! Stories whose own words ask for no new behaviour, so that their tests pass on the old source too.

use crate::backlog::Story;
use crate::base::text;

/// These count in the title only, and at its start, since a feature may be about renaming or moving things too.
const OPENINGS: &str = "rename ,move ,extract ,split ,inline ,simplify,tidy,clean up,cleanup,reorgani,restructure,\
    consolidate,dedup,de-dup,unify,migrate ,port ,rewrite,moderni,upgrade ,annotate,document ,optimi,speed up,\
    memoi,perf:,cover ,test:,test ,add test,add a test,add unit test,add more test,add missing test,write test,\
    write unit test,add types,chore,style:";
/// These count anywhere.
const PHRASES: &str = "refactor,no behavio,no functional change,no change in behavio,no change to behavio,\
    no new behavio,without changing behavio,without changing its behavio,without changing the behavio,\
    same behavio,preserve behavio,preserves behavio,behaves as before,behaves the same,behaves exactly,\
    characterization test,characterisation test,faster,speed-up,speedup,type annotation,type hint,\
    рефактор,refator,リファクタ,重构,重構,리팩토링,리팩터링";
const UNCHANGED: &[&str] = &["unchanged", "not change", "the same", "identical", "preserved"];

pub fn asks_for_no_new_behaviour(story: &Story) -> bool {
    let title = story.title.to_lowercase();
    let says_so = |text: &String| {
        let text = text::head(text, 2000).to_lowercase();
        // "Existing behaviour is unchanged" is what a feature says.
        let is_unchanged = text.trim_start_matches("the ").starts_with("behavio")
            && UNCHANGED.iter().any(|word| text.contains(word));
        is_unchanged || PHRASES.split(',').any(|phrase| text.contains(phrase))
    };
    let criteria = story.criteria.iter().map(|criterion| &criterion.text);
    OPENINGS.split(',').any(|opening| title.trim_start().starts_with(opening))
        || criteria.chain([&story.title, &story.description]).any(says_so)
}
