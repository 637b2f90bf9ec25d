use std::path::Path;
use std::time::Duration;

use super::*;
use crate::agent::{AgentChain, Budget, Config, Lineup, Program};
use crate::backlog::{Criterion, Story};
use crate::tree::{Nobody, Tree};

const AGENT: &str = r#"if [ $RALPH_ROLE = review ]
    then grep -q '+earlier' && echo '{"criteria": [{"index": 1, "met": true, "evidence": "cart.txt:2"}]}'
    else grep -q 'Be brief' && echo now >> cart.txt
    fi"#;

fn git(folder: &Path, args: &[&str]) {
    duct::cmd("git", args).dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null").run().unwrap();
}

fn open(folder: &Path) -> Tree {
    Tree::users(&Project::find(folder).unwrap(), Default::default(), Default::default()).unwrap()
}

/// The input of a second attempt, whose first has left an edit that no commit holds.
fn input_from(origin: &Path) -> AttemptInput {
    std::fs::write(origin.join("app.txt"), "app\n").unwrap();
    Project::create(origin, "Test", "test@example.com").unwrap();
    std::fs::write(origin.join("cart.txt"), "earlier\n").unwrap();
    let mut tree = open(origin);
    let now = tree.now().unwrap();
    tree.project().pin("start", Some(&now.snapshot.tree)).unwrap();
    AttemptInput {
        story: Story {
            id: "US-1".into(),
            criteria: vec![Criterion { text: "The cart keeps its items".into(), command: None }],
            verify: vec!["grep -q now cart.txt".into()],
            ..Story::default()
        },
        base: now.head.commit,
        start: now.snapshot.tree,
        rules: Rules { has_reviewer: true, check_timeout: Duration::from_secs(60), ..Rules::default() },
        stages: Stage::ALL.to_vec(),
        briefing: Briefing { steering: vec!["Be brief".into()], ..Briefing::default() },
        ..AttemptInput::default()
    }
}

#[test]
fn a_serialised_input_runs_in_a_fresh_clone() {
    let origin = tempfile::tempdir().unwrap();
    let sent = serde_json::to_string(&input_from(origin.path())).unwrap();
    let clone = tempfile::tempdir().unwrap();
    git(clone.path(), &["clone", "-q", origin.path().to_str().unwrap(), "."]);
    git(clone.path(), &["fetch", "-q", "origin", "refs/ralph-flow/*:refs/ralph-flow/*"]);
    assert!(!sent.contains(origin.path().to_str().unwrap()));
    drop(origin);

    let minute = Duration::from_secs(60);
    let agent = Config {
        program: Program::Shell(AGENT.into()),
        model: None,
        sandbox: Default::default(),
        dangerous: false,
        network: false,
        browser_tools: false,
        args: Vec::new(),
        timeout: minute,
        idle_timeout: minute,
    };
    let lineup = Lineup { implementer: agent, reviewer: None, escalation: None, fallbacks: Vec::new() };
    let agents = AgentChain::new(&lineup, Budget::default()).unwrap();
    let mut tree = open(clone.path());
    let host = Host::new(tree.project(), false).unwrap();
    let tools = Tools { agents: Some(&agents), ..Tools::new(&host, &|_| {}) };
    let cx = &mut Context { tree: &mut tree, owner: &mut Nobody, tools };
    let returned = serde_json::to_string(&run(&serde_json::from_str(&sent).unwrap(), cx).unwrap()).unwrap();

    assert!(!returned.contains(clone.path().to_str().unwrap()));
    let output: AttemptOutput = serde_json::from_str(&returned).unwrap();
    assert_eq!(output.end, Ok(Verdict::Pass));
    assert_eq!(output.findings.criteria()[0].review.as_deref(), Some("cart.txt:2"));
    let [change] = &output.files[..] else { panic!("{:?}", output.files) };
    assert_eq!(tree.checkout().objects.text(change.new.as_ref()).as_deref(), Some("earlier\nnow\n"));
}
