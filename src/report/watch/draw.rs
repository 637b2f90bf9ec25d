//! The screen's layout and words.

use chrono::{DateTime, Local};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, List, Padding, Paragraph, Wrap};

use super::board::{Board, Row};
use super::controls::{Controls, Typing};
use crate::agent::Usage;
use crate::base::text;
use crate::journal::Pace;
use crate::journal::control::Act;
use crate::report::view::State;
use crate::verify::CriterionStanding;

/// On a narrower screen the chosen story goes below the list, and not beside it.
const SIDE_BY_SIDE: u16 = 100;
const MOST_JOBS: usize = 8;

pub fn screen(frame: &mut Frame, board: &Board, controls: &mut Controls, now: DateTime<Local>) {
    let area = frame.area();
    let stories = board.rows();
    let jobs = jobs(board, &stories, now);
    let foot = foot(board, controls, area.width);
    let [top, middle, activity, log, bottom] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(2),
        Constraint::Length(jobs.len() as u16 + 2),
        Constraint::Fill(1),
        Constraint::Length(foot.len() as u16),
    ])
    .areas(area);
    let halves = [Constraint::Fill(1); 2];
    let [list, detail] =
        if area.width >= SIDE_BY_SIDE { Layout::horizontal(halves) } else { Layout::vertical(halves) }
            .areas(middle);

    frame.render_widget(head(board, now), top);
    let id_width = stories.iter().map(|row| row.story.id.chars().count()).max().unwrap_or(0).min(20);
    let rows = List::new(stories.iter().map(|row| story_line(row, id_width)))
        .highlight_style(Style::new().reversed());
    frame.render_stateful_widget(rows.block(pane("Stories")), list, &mut controls.list);
    if let Some(row) = controls.list.selected().and_then(|place| stories.get(place)) {
        let title = text::one_line(&format!("{} - {}", row.story.id, row.story.title), 200);
        frame.render_widget(
            Paragraph::new(story_detail(row)).wrap(Wrap { trim: false }).block(pane(&title)),
            detail,
        );
    }
    frame.render_widget(Paragraph::new(jobs).block(pane("Now")), activity);
    frame.render_widget(Paragraph::new(latest_lines(board, log)).block(pane("Log")), log);
    frame.render_widget(Paragraph::new(foot), bottom);
    if !console::colors_enabled() {
        frame.buffer_mut().set_style(area, Color::Reset);
    }
}

fn pane(title: &str) -> Block<'static> {
    let title = Span::from(format!(" {title} ")).not_dim().bold();
    Block::bordered().border_style(Style::new().dim()).padding(Padding::horizontal(1)).title(title)
}

fn since(start: DateTime<Local>, now: DateTime<Local>) -> String {
    text::duration(std::time::Duration::from_secs((now - start).num_seconds().max(0) as u64))
        .replace(".0s", "s")
}

fn head(board: &Board, now: DateTime<Local>) -> Line<'static> {
    let pace = match board.run.pace {
        Pace::Paused => "paused".yellow(),
        Pace::Pausing => "pausing".yellow(),
        Pace::Running if board.run.waiting_for_person.is_some() => "waiting for you".yellow(),
        Pace::Running => "running".cyan(),
    };
    let mut facts = vec![format!("{} of {} done", board.run.count_done(), board.run.stories.len())];
    facts.extend(board.run.started.map(|started| since(started, now)));
    // The head has one line, and so no room for the tokens by kind.
    let spent = Usage { cached_tokens: 0, output_tokens: 0, ..board.run.spent };
    facts.extend((spent.tokens > 0).then(|| format!("tokens: {spent}")));
    facts.push(text::one_line(&board.run.agent, 30));
    let backlog = format!(" {} ", text::one_line(&board.run.backlog, 40));
    Line::from(vec![backlog.bold(), pace.bold(), format!(" · {}", facts.join(" · ")).into()])
}

fn story_line(row: &Row, id_width: usize) -> Line<'static> {
    let state = Span::from(format!("{:8}", if row.is_approved { "approved" } else { row.state.name() }));
    let state = match row.state {
        State::Passed => state.green(),
        State::Running => state.cyan().bold(),
        State::Human | State::Parked => state.yellow().bold(),
        State::Blocked | State::Skipped => state.dim(),
        State::Ready => state,
    };
    let (id, title) = (text::one_line(&row.story.id, 20), text::one_line(&row.story.title, 200));
    Line::from(vec![state, format!(" {id:id_width$}  {title}").into()])
}

fn story_detail(row: &Row) -> Vec<Line<'static>> {
    let plain = |text: &str| Span::from(text::one_line(text, 1000));
    let labelled = |label: Span<'static>, text: &str| Line::from(vec![label, " ".into(), plain(text)]);
    let mut lines = match (row.state, &row.parked) {
        (State::Parked, Some(why)) => {
            vec![labelled("Parked:".yellow().bold(), why), "Press a to answer.".bold().into()]
        }
        (State::Human, _) => vec![
            "This story is for a person.".yellow().bold().into(),
            "Press o when you have done it, or a to hand it to the agent.".into(),
        ],
        (State::Blocked, _) => {
            vec![plain(&format!("It comes after {}.", text::listed(&row.story.blocked_by, 8))).into()]
        }
        (State::Passed, _) if row.is_approved => vec!["Approved by a person.".into()],
        (State::Passed, _) if row.report.is_none() => vec!["It was done before this run.".into()],
        (State::Skipped, _) => vec!["The backlog says to skip it.".into()],
        (State::Ready, _) => vec!["It waits for its turn.".into()],
        (State::Running, _) => vec!["An attempt is under way.".into()],
        _ => Vec::new(),
    };
    let Some(report) = &row.report else { return lines };
    lines.extend(report.concerns.iter().map(|text| labelled("Concern:".yellow(), text)));
    lines.extend(report.assumptions.iter().map(|text| labelled("Assumed:".yellow(), text)));
    let failure = report
        .failure
        .as_ref()
        .filter(|failure| !row.parked.as_ref().is_some_and(|it| it.contains(&failure.summary)));
    lines.extend(
        failure.map(|failure| labelled(format!("Attempt {}:", report.attempt).red(), &failure.summary)),
    );
    for criterion in
        report.criteria.iter().filter(|it| report.passed || it.standing != CriterionStanding::Unchecked)
    {
        let sign = match criterion.standing {
            CriterionStanding::Met => "✓".green(),
            CriterionStanding::NotMet => "✗".red(),
            CriterionStanding::Unchecked => "?".yellow(),
        };
        lines.push(labelled(sign, &criterion.text));
    }
    let is_news =
        !report.summary.is_empty() && !row.parked.as_ref().is_some_and(|why| why.contains(&report.summary));
    if is_news {
        lines.push(labelled("The agent says:".dim(), &report.summary));
    }
    lines
}

fn jobs(board: &Board, stories: &[Row], now: DateTime<Local>) -> Vec<Line<'static>> {
    let job = |row: &Row| {
        let (attempt, started) = row.running?;
        Some(Line::from(vec![
            text::one_line(&row.story.id, 20).cyan().bold(),
            format!("  attempt {attempt}, {}  ", since(started, now)).dim(),
            text::one_line(board.run.doing.of_story(&row.story.id)?, 300).into(),
        ]))
    };
    let outage = board.run.outage.iter().map(|(why, until)| {
        Line::from(format!("{}. Trying again in {}.", text::one_line(why, 200), since(now, *until))).yellow()
    });
    let others = board.run.doing.of_run().map(|doing| Line::from(text::one_line(doing, 300)));
    let lines: Vec<Line> =
        outage.chain(others).chain(stories.iter().filter_map(job)).take(MOST_JOBS).collect();
    if lines.is_empty() { vec!["Nothing is running.".dim().into()] } else { lines }
}

fn latest_lines(board: &Board, pane: Rect) -> Vec<Line<'_>> {
    let shown =
        board.log.iter().skip(board.log.len().saturating_sub(usize::from(pane.height.saturating_sub(2))));
    let line = |line: &String| {
        let (time, text) = line.split_once(' ').unwrap_or_default();
        Line::from(vec![format!("{time} ").dim(), text.replace('\t', " ").into()])
    };
    shown.map(line).collect()
}

/// The run's latest reply, and then what is being typed, or else the keys.
fn foot(board: &Board, controls: &Controls, width: u16) -> Vec<Line<'static>> {
    let wrapped = |text: &str, color: Color| -> Vec<Line<'static>> {
        let lines = textwrap::wrap(text, usize::from(width.max(1)));
        let latest = lines.iter().skip(lines.len().saturating_sub(4));
        latest.map(|line| Line::from(line.to_string()).fg(color)).collect()
    };
    let mut lines = match &controls.reply {
        Some(Ok(reply)) => wrapped(&text::one_line(reply, 300), Color::Green),
        Some(Err(refusal)) => wrapped(&text::one_line(refusal, 300), Color::Red),
        None => Vec::new(),
    };
    if let Some(Typing { about, text }) = &controls.typing {
        let what = match about {
            Some((Act::Answer, id)) => format!("Your answer for {id}"),
            Some((Act::Approve | Act::ApproveUnchecked, id)) => {
                format!("Approve {id}, with any words for the stories after it")
            }
            Some((Act::Reopen | Act::Revert, id)) => format!("Send {id} back, with one more criterion"),
            None => "A note for every later prompt".to_owned(),
        };
        lines.push(Line::from(vec![text::one_line(&what, 100).bold(), "  Enter sends, Esc cancels".dim()]));
        lines.extend(wrapped(&format!("> {}█", text.replace(['\n', '\t'], " ")), Color::Reset));
        return lines;
    }
    let pause = if board.run.pace == Pace::Running { "pause" } else { "resume" };
    let keys = [
        ("↑↓", "move"),
        ("a", "answer"),
        ("o", "approve"),
        ("r", "reopen"),
        ("s", "steer"),
        ("p", pause),
        ("q", "leave"),
    ];
    lines.push(
        keys.into_iter()
            .flat_map(|(key, does)| [format!(" {key}").bold(), format!(" {does} ").dim()])
            .collect(),
    );
    lines
}
