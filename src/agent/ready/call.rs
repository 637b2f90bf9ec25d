//! One call: launching the agent, and launching it again where a fallback can fix the failure.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Agent;
use crate::agent::cli::{Extra, Fallback, Launch, Permission, Schema};
use crate::agent::fault::{Cause, Fault};
use crate::agent::placeholders::SandboxPlaceholders;
use crate::agent::sessions::Reported;
use crate::agent::stream::Stream;
use crate::agent::{Activity, AgentRequest, Outcome, Reply, Sequel, Usage, answer, commands};
use crate::base::{files, locked};
use crate::process::{Child, Ending, Transcript};
use crate::sandbox::Needs;

/// What all the launches of one call have in common.
pub(super) struct CallPlan<'a> {
    pub request: &'a AgentRequest<'a>,
    schema: Option<Schema>,
    needs: Needs,
    rules_file: PathBuf,
}

/// What to do after a failed launch, so that the next one may work.
enum Remedy {
    /// Launch again, without the option, model or sandbox that has been noted as the cause.
    LaunchAgain,
    /// The conversation is lost or full, so a new one gets the whole prompt.
    StartAfresh,
}

impl Agent {
    /// Makes one call. Fails only if our own files can't be written, or the system can't start a process.
    pub fn call(&self, request: &AgentRequest, observe: &dyn Fn(Activity)) -> Result<Reply> {
        // The images are copied, because they are among the logs in the user's git directory, where an agent's tools
        // may not look.
        let folder = (!request.images.is_empty()).then(tempfile::tempdir).transpose()?;
        let images =
            folder.as_ref().map_or(Ok(Vec::new()), |folder| copied_to(folder.path(), request.images))?;
        let with_own_paths = |prompt: &str| {
            let prompt = request.relocation.map_or(prompt.to_owned(), |relocation| relocation.text(prompt));
            let copies = request.images.iter().zip(&images);
            copies.fold(prompt, |prompt, (image, copy)| {
                prompt.replace(&*image.to_string_lossy(), &copy.to_string_lossy())
            })
        };
        let (prompt, news) =
            (with_own_paths(request.prompt), with_own_paths(request.sequel.map_or("", |it| it.prompt)));
        let can_continue = |sequel: &Sequel| {
            !self.config.is_always_fresh
                && locked(&self.sessions).can_continue(sequel.conversation, request.dir)
        };
        let sequel = request.sequel.filter(can_continue).map(|sequel| Sequel { prompt: &news, ..sequel });
        let request = AgentRequest { prompt: &prompt, sequel, images: &images, ..request.clone() };
        match sequel {
            Some(_) => self.call_with_fallbacks(&request, observe),
            None => self.call_afresh(&request, observe),
        }
    }

    pub(super) fn prepare<'a>(&self, request: &'a AgentRequest) -> Result<CallPlan<'a>> {
        let needs = match self.access(request.role) == Permission::Workspace && self.has_sandbox() {
            true => commands::needs_in_sandbox(
                request.dir,
                request.relocation,
                self.config.network,
                &request.file("tsx.cjs"),
            )?,
            false => commands::needs(request.dir),
        };
        let schema = request.schema.map(|text| schema(text, request)).transpose()?;
        Ok(CallPlan { request, schema, needs, rules_file: request.file("rules.md") })
    }

    /// The call's launch, without whatever this agent is known to refuse.
    pub(super) fn plan<'a>(&'a self, call: &'a CallPlan, continues: Option<&'a str>) -> Result<Launch<'a>> {
        let request = call.request;
        let is_known = |model: &&str| !locked(&self.unknown_models).iter().any(|unknown| unknown == model);
        let launch = Launch {
            config: &self.config,
            request,
            access: self.access(request.role),
            model: self.config.model.as_deref().or(request.model.filter(is_known)),
            schema: call.schema.as_ref(),
            needs: &call.needs,
            fallback: self.fallback.load(SeqCst),
            continues,
            rules: request.rules_and_story().map(|_| &*call.rules_file),
            extras: Vec::new(),
        };
        let mut extras = self.cli().extras(&launch);
        extras.retain(|extra| !locked(&self.refused).contains(&extra.name));
        if let Some((rules, _)) =
            request.rules_and_story().filter(|_| extras.iter().any(|it| it.carries_rules))
        {
            files::store(&call.rules_file, rules.as_bytes())?;
        }
        Ok(Launch { extras, ..launch })
    }

    pub(super) fn call_with_fallbacks(
        &self,
        request: &AgentRequest,
        observe: &dyn Fn(Activity),
    ) -> Result<Reply> {
        let call = self.prepare(request)?;
        let mut continues = request.sequel.map(|sequel| sequel.conversation);
        let mut usage = Usage::default();
        loop {
            let launch = self.plan(&call, continues)?;
            let mut stream = Stream::new(self.cli().facts(), request.dir, observe);
            stream.conversation = continues.map(str::to_owned);
            let ending = match self.launch(&launch, &mut stream)? {
                Ok(ending) => ending,
                Err(why) => return Ok(Reply { outcome: why, usage, ..stream.finish(Ending::Dismissed) }),
            };
            let (fault, has_worked, spent) = (stream.fault(ending), stream.has_worked(), stream.spent);
            let mut reply = stream.finish(ending);
            usage.add(self.spent_on(&launch, &reply, spent));

            match self.remedy(&launch, fault.as_ref(), &reply.outcome, has_worked, observe) {
                Some(Remedy::StartAfresh) => {
                    continues = None;
                    continue;
                }
                Some(Remedy::LaunchAgain) => continue,
                None => {}
            }
            // What an agent said before it died is a remark, however much it looks like an answer.
            let (said, schema) =
                (reply.answer.take(), launch.schema.filter(|_| reply.outcome == Outcome::Finished));
            let answer = schema.and_then(|schema| answer::find(said, &reply.message, &schema.json));
            return Ok(Reply { model: launch.model.map(str::to_owned), answer, usage, ..reply });
        }
    }

    /// Finds a remedy for a failed launch. The remedies that give up least are tried first.
    fn remedy(
        &self,
        launch: &Launch,
        fault: Option<&Fault>,
        outcome: &Outcome,
        has_worked: bool,
        observe: &dyn Fn(Activity),
    ) -> Option<Remedy> {
        let cause = fault.map(|fault| fault.cause);
        let never_began =
            !has_worked && (cause == Some(Cause::Setup) || matches!(outcome, Outcome::Failed(_)));
        if let Some(fault) = fault {
            let is_named = |extra: &Extra| never_began && extra.is_named_in(&fault.message);
            if self.fall_back(fault, launch, observe) || self.do_without(launch, is_named, observe) {
                return Some(Remedy::LaunchAgain);
            }
        }
        if launch.continues.is_some() && (never_began || cause == Some(Cause::Full)) {
            return Some(Remedy::StartAfresh);
        }
        (cause == Some(Cause::Setup) && self.do_without(launch, |_| true, observe))
            .then_some(Remedy::LaunchAgain)
    }

    /// Notes the launch in its conversation, and gives what it alone has spent.
    fn spent_on(&self, launch: &Launch, reply: &Reply, reported: Reported) -> Usage {
        let Some(id) = &reply.conversation else { return reply.usage };
        let mut sessions = locked(&self.sessions);
        if launch.continues != Some(id) {
            sessions.forget(id);
        }
        sessions.note(id, launch.request.dir, reported, reply.outcome == Outcome::Finished)
    }

    /// Leaves the extras that `refused` picks out of every later launch, and says whether this launch had any.
    fn do_without(
        &self,
        launch: &Launch,
        refused: impl Fn(&Extra) -> bool,
        observe: &dyn Fn(Activity),
    ) -> bool {
        let refused: Vec<&Extra> = launch.extras.iter().filter(|extra| refused(extra)).collect();
        for Extra { name, .. } in &refused {
            let is_new = locked(&self.refused).insert(name.clone());
            if let Some(level) = name.strip_prefix("effort=").filter(|_| is_new) {
                observe(Activity::Warning(format!(
                    "{} refuses --effort {level}; using its default",
                    self.name()
                )));
            }
        }
        !refused.is_empty()
    }

    /// Runs the CLI once. Gives how it ended, or why it could not start.
    fn launch(&self, launch: &Launch, stream: &mut Stream) -> Result<Result<Ending, Outcome>> {
        let cli = self.cli();
        let request = launch.request;
        let prompt = request.file("prompt.md");
        let has_rules = launch.extras.iter().any(|extra| extra.carries_rules);
        let text = match (request.sequel, request.rules_and_story()) {
            (Some(sequel), _) if launch.continues.is_some() => sequel.prompt,
            (_, Some((_, story))) if has_rules => story,
            _ => request.prompt,
        };
        files::store(&prompt, cli.prompt(&AgentRequest { prompt: text, ..request.clone() }).as_bytes())?;
        if let Some(schema) = launch.schema {
            files::store(&schema.file, answer::all_required(schema.json.clone()).to_string().as_bytes())?;
        }
        let child = Child::new(&self.program)
            .args(cli.arguments(launch))
            .dir(request.dir)
            .envs(request.env)
            .env("RALPH_ROLE", request.role.to_string())
            .stdin(&prompt)
            .cancelled_by(&request.cancel)
            .timeout(self.config.timeout)
            .idle_timeout(self.config.idle_timeout);
        let _placeholders = self.has_sandbox().then(|| SandboxPlaceholders::expect_in(request.dir));
        let mut log = Transcript::logged(&request.file("log"));
        let ending =
            cli.run(cli.environment(launch, child)?.relocated(request.relocation), launch, stream, &mut log);
        log.finish();
        let failed = || format!("cannot start {} in {}", self.program.display(), request.dir.display());
        match ending {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                Ok(Err(Outcome::Unavailable(format!("{} ({error}); check that both exist", failed()))))
            }
            ending => ending.map(Ok).with_context(failed),
        }
    }

    /// Arranges for the next launch to avoid this fault, if there is a way that is no less confined.
    fn fall_back(&self, fault: &Fault, launch: &Launch, observe: &dyn Fn(Activity)) -> bool {
        let has_fallback = launch.access == Permission::Workspace && !launch.fallback;
        if has_fallback && let Some(fallback) = self.cli().fallback_for(fault) {
            let is_first = !self.fallback.swap(true, SeqCst);
            if is_first && let Fallback::Restricted(why) = fallback {
                observe(Activity::Warning(self.restriction(&why)));
            }
            return true;
        }
        let storys_model = launch.model.filter(|_| self.config.model.is_none());
        let Some(model) = storys_model.filter(|_| fault.cause == Cause::Model) else { return false };
        locked(&self.unknown_models).push(model.to_owned());
        let name = self.name();
        observe(Activity::Warning(format!("{name} does not know the model `{model}`; using its default")));
        true
    }
}

fn schema(text: &str, request: &AgentRequest) -> Result<Schema> {
    let mut json: Value = serde_json::from_str(text).context("the answer's schema is not JSON")?;
    if let Some(keywords) = json.as_object_mut() {
        // These keys are removed, because Claude Code's validator knows only one draft of JSON Schema.
        keywords.retain(|key, _| key != "$schema" && key != "$id");
    }
    Ok(Schema { json, file: request.file("schema.json") })
}

fn copied_to(folder: &Path, images: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let copy = |image: &PathBuf| {
        let copy = folder.join(image.file_name().unwrap_or_default());
        std::fs::copy(image, &copy).with_context(|| format!("cannot copy {}", image.display()))?;
        Ok(copy)
    };
    images.iter().map(copy).collect()
}
