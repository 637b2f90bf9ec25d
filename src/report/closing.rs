//! The closing report: why the run stopped, and what to do next.

use console::style;

use super::Reporter;
use crate::base::text;
use crate::journal::{Event, OpenStory, Remark, Stamped, Summary};
use crate::stop::Reason;

pub const COMPLETE: &str = "<promise>COMPLETE</promise>";

/// Stories that were never started share one line when there are more than this.
const MOST_UNREACHED: usize = 10;

/// The reporter that prints the closing report on stdout.
pub struct Closing;

impl Reporter for Closing {
    fn report(&mut self, event: &Stamped) {
        if let Event::RunFinished(summary) = &event.event {
            super::out(&render(summary));
        }
    }
}

pub fn render(summary: &Summary) -> String {
    let is_complete = summary.reason == Reason::Complete;
    let headline = style(format!("Stopped: {}.", summary.reason)).bold();
    let headline = if is_complete { headline.green() } else { headline.yellow() };
    let limit =
        if summary.max_iterations == 0 { "no limit".to_owned() } else { summary.max_iterations.to_string() };
    let approved = match &summary.approved[..] {
        [] => String::new(),
        ids => format!(" (approved by a person: {})", text::listed(ids, 8)),
    };
    let mut lines = vec![
        format!("\n{headline} {}\n", text::one_line(&summary.message, 1000)),
        format!(
            "  Stories      {} of {} done{approved}",
            summary.stories - summary.open.len() - summary.skipped.len(),
            summary.stories
        ),
        format!("  Iterations   {} of {limit}", summary.iterations),
        format!("  Time         {}", text::seconds(summary.seconds)),
        format!("  Tokens       {}", summary.usage),
    ];
    if !summary.unchecked.is_empty() {
        lines.push(format!(
            "  Unchecked    {} that nobody judged",
            text::counted(summary.unchecked.len(), "criterion")
        ));
    }
    lines.extend(
        summary.last_result.iter().map(|result| format!("  Last result  {}", text::one_line(result, 200))),
    );

    let unchecked = summary
        .unchecked
        .iter()
        .map(|item| format!("{}: {}", item.story, text::one_line(&item.criterion, 300)));
    let of_stories =
        |remarks: &[Remark]| remarks.iter().map(|it| format!("{}: {}", it.story, it.text)).collect();
    let sections = [
        ("Not done", not_done(&summary.open)),
        ("Skipped", of_stories(&summary.skipped)),
        ("Unchecked, so look for yourself", unchecked.collect()),
        ("The reviewer's concerns", of_stories(&summary.concerns)),
        ("The agent assumed", of_stories(&summary.assumptions)),
        ("Worth knowing", summary.remarks.clone()),
    ];
    for (title, items) in sections.iter().filter(|(_, items)| !items.is_empty()) {
        lines.push(format!("\n{}", style(format!("{title}:")).bold()));
        lines.extend(items.iter().map(|item| format!("  {}", item.replace('\n', "\n    "))));
    }
    lines.push(format!("\n{} {}", style("Next:").bold(), summary.next_step));
    let mut report = lines.join("\n");
    if is_complete && summary.open.is_empty() {
        report += &format!("\n{COMPLETE}");
    }
    report
}

pub(super) fn not_done(open: &[OpenStory]) -> Vec<String> {
    let unreached: Vec<_> = open.iter().filter(|open| open.unreached).map(|open| &open.story).collect();
    let grouped = unreached.len() > MOST_UNREACHED;
    let listed = open.iter().filter(|open| !grouped || !open.unreached);
    let lines =
        listed.map(|open| format!("{} - {}\n{}", open.story, text::one_line(&open.title, 100), open.why));
    lines.chain(grouped.then(|| format!("Not reached: {}", text::listed(&unreached, 200)))).collect()
}
