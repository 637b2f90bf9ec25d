//! Filling in from the config file what was not given as a flag.
//!
//! Each struct is written out in full, so that a new option that is forgotten here does not compile.

use super::flags::*;

impl Flags {
    /// These flags, with whatever they leave unset taken from the config `file`.
    pub(super) fn over(self, mut file: Self) -> Self {
        let configured = file.verifying.program().or(file.agent.program());
        let chosen = self.verifying.program().or(file.verifying.program()).or(self.agent.program());
        // One agent's model means nothing to another.
        if configured.zip(chosen).is_some_and(|(configured, chosen)| configured != chosen) {
            file.verifying.reviewer_model = None;
        }
        let temporal = self.remote.temporal.or(file.remote.temporal);
        Self {
            project_args: ProjectArgs {
                project: self.project_args.project,
                // A tag is for the file that it was given with.
                tag: self.project_args.tag.or(file.project_args.tag.filter(|_| {
                    self.project_args.prd.is_none() || self.project_args.prd == file.project_args.prd
                })),
                prd: self.project_args.prd.or(file.project_args.prd),
                progress: self.project_args.progress.or(file.project_args.progress),
            },
            story: self.story,
            agent: self.agent.over(file.agent),
            verifying: self.verifying.over(file.verifying),
            git: GitArgs { worktree: self.git.worktree || temporal.is_some(), ..self.git }.over(file.git),
            remote: RemoteArgs {
                temporal,
                queue: self.remote.queue.or(file.remote.queue),
                remote: self.remote.remote.or(file.remote.remote),
            },
            limits: self.limits.over(file.limits),
            output: OutputArgs {
                dry_run: self.output.dry_run,
                json: self.output.json,
                detach: self.output.detach || file.output.detach,
                wait: self.output.wait || file.output.wait,
                notify: self.output.notify.or(file.output.notify),
            },
        }
    }
}

impl AgentArgs {
    fn over(self, mut file: Self) -> Self {
        if let Some(chosen) = self.program() {
            if file.program().is_some_and(|configured| configured != chosen) {
                file.model = None;
                file.agent_args.clear();
                file.fallbacks.retain(|who| who.program.is_some());
                file.escalate.take_if(|who| who.program.is_none());
            }
            (file.agent, file.agent_cmd) = (None, None);
        }
        Self {
            agent: self.agent.or(file.agent),
            agent_cmd: self.agent_cmd.or(file.agent_cmd),
            agent_args: if self.agent_args.is_empty() { file.agent_args } else { self.agent_args },
            model: self.model.or(file.model),
            effort: if self.effort.is_empty() { file.effort } else { self.effort },
            fresh: self.fresh || file.fresh,
            max_usage: self.max_usage.or(file.max_usage),
            fallbacks: if self.fallbacks.is_empty() { file.fallbacks } else { self.fallbacks },
            escalate: self.escalate.or(file.escalate),
            sandbox: self.sandbox.or(file.sandbox),
            dangerous: self.dangerous || (file.dangerous && self.sandbox.is_none()),
            network: self.network || file.network,
            browser_tools: self.browser_tools || file.browser_tools,
        }
    }
}

impl VerifyArgs {
    fn over(self, mut file: Self) -> Self {
        if self.program().is_some() {
            (file.reviewer, file.reviewer_cmd, file.no_review) = (None, None, false);
        }
        // `--check` and `--protect` add to the file's lists, so that a flag never drops a safeguard by surprise.
        Self {
            basic: CheckArgs {
                checks: [file.basic.checks, self.basic.checks].concat(),
                allow_test_edits: self.basic.allow_test_edits || file.basic.allow_test_edits,
            },
            protect: [self.protect, file.protect].concat(),
            reviewer: self.reviewer.or(file.reviewer),
            reviewer_cmd: self.reviewer_cmd.or(file.reviewer_cmd),
            reviewer_model: self.reviewer_model.or(file.reviewer_model),
            no_review: self.no_review || file.no_review,
            proof: self.proof.or(file.proof),
            strict: self.strict || file.strict,
            confining: self.confining.over(file.confining),
        }
    }
}

impl ConfineArgs {
    fn over(self, file: Self) -> Self {
        Self {
            confine_checks: self.confine_checks || (file.confine_checks && !self.no_confine),
            no_confine: self.no_confine || (file.no_confine && !self.confine_checks),
            writable: [self.writable, file.writable].concat(),
        }
    }
}

impl GitArgs {
    /// Merges the git options, and turns on those that others imply.
    fn over(self, file: Self) -> Self {
        let asks_for_copies = self.worktree || self.jobs.is_some_and(|jobs| jobs > 1);
        let jobs = self.jobs.or(file.jobs.filter(|_| !self.in_place));
        let worktree =
            self.worktree || (file.worktree && !self.in_place) || jobs.is_some_and(|jobs| jobs > 1);
        Self {
            commit: self.commit || file.commit || worktree || file.worktree,
            in_place: self.in_place || (file.in_place && !asks_for_copies),
            checkout_branch: self.checkout_branch || file.checkout_branch,
            on_fail: self.on_fail.or(file.on_fail),
            jobs,
            worktree,
            independent: self.independent || file.independent,
        }
    }
}

impl LimitArgs {
    fn over(self, file: Self) -> Self {
        Self {
            basic: LoopLimitArgs {
                max_iterations: self.basic.max_iterations.or(file.basic.max_iterations),
                stall: self.basic.stall.or(file.basic.stall),
                timeout: self.basic.timeout.or(file.basic.timeout),
                check_timeout: self.basic.check_timeout.or(file.basic.check_timeout),
            },
            max_attempts: self.max_attempts.or(file.max_attempts),
            auto_split: self.auto_split || file.auto_split,
            agent_timeout: self.agent_timeout.or(file.agent_timeout),
            idle_timeout: self.idle_timeout.or(file.idle_timeout),
            max_tokens: self.max_tokens.or(file.max_tokens),
            max_cost: self.max_cost.or(file.max_cost),
        }
    }
}
