"""A model on loopback that chooses each step from the conversation that it is sent, and from nothing else."""

import json
import re
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from price import Block, Cache, Charge, Json, blocks_of, compact, flat
from workload import FLAKE, Story, Workload

ONE_STORY, EVERY_STORY = "Do that one story", "Do every story"  # How a rival's prompt hands over the PRD.
REQUEST_SECONDS, CHECK_SECONDS = 15, 30
FILES_A_TURN, FILES_A_REVIEW = 2, 3
LEARNING = "Amounts are whole cents, and each module's tests are in a file of their own under tests/."


@dataclass
class Step:
    tool: str  # read, shell, edit, write or answer
    args: tuple[Any, ...]
    is_checked: bool = False  # Tests run before the next request.


@dataclass
class Exchange:
    role: str
    request: Json
    step: Step


def seen(talk: list[Block], text: str, *kinds: str) -> bool:
    """Codex's edits are inside a quoted string, so look for that spelling too."""
    quoted = json.dumps(text)[1:-1]
    return any(text in b.text or quoted in b.text for b in talk if not kinds or b.kind in kinds)


def summary(story: Story) -> str:
    return f"Added {story.name} to {story.files[0]}, with a rate for each kind of item, and a test of each rate in {story.test_file}."


class Policy:
    def __init__(self, workload: Workload, is_careful: bool) -> None:
        self.workload, self.is_careful = workload, is_careful
        self.stories = {story.id: story for story in workload.stories}

    def choose(self, request: Json) -> tuple[str, Step]:
        blocks = blocks_of(request)
        if "messages" in request and not request.get("tools"):  # The judge of Claude Code's /goal.
            return "judge", Step("answer", ({"parts": [], "failing": "none", "ok": True, "reason": "Every story passes."},))
        refused = refusals(request)
        if refused and blocks[-1].text == refused[-1][1]:
            return "implement", Step("read", (refused[-1][0]["input"]["file_path"],))
        talk = [b for b in blocks if b.text not in [flat(call) for call, _ in refused]]
        if seen(talk, ONE_STORY, "prompt") or seen(talk, EVERY_STORY, "prompt"):
            return "implement", self.drive(talk)
        prompt = next(b.text for b in reversed(talk) if b.kind == "prompt")
        named = re.search(r"^#+ \w+ (US-\d+)", prompt, re.MULTILINE) or re.search(r"(US-\d+)", prompt)
        if seen(talk, '"criteria":{', "tools"):
            return "review", self.review(self.stories[named[1]], prompt, talk) if named else verdict(0, "")
        answer = {"status": "done", "summary": summary(self.stories[named[1]]) if named else "Ready.",
                  "learnings": [LEARNING] if named else [], "assumptions": []}
        step = self.implement(self.stories[named[1]], talk, self.is_careful) if named else None
        return "implement", step or Step("answer", (answer,), is_checked=bool(named))

    def unread(self, paths: list[str], talk: list[Block]) -> list[str]:
        text = "\n".join(block.text for block in talk)
        return [path for path in paths if not all(line in text for line in self.workload.headings(path))]

    def implement(self, story: Story, talk: list[Block], runs_check: bool) -> Step | None:
        target = story.files[0]
        search = f"grep -no '^def [a-z0-9_]*' {target} # {story.id}"
        if not seen(talk, search, "reply"):
            return Step("shell", (search,))
        if unread := self.unread(story.files, talk):
            return Step("read", tuple(unread[:FILES_A_TURN]))
        if not seen(talk, story.signature):
            return Step("edit", (target, story.anchor, story.code() + story.anchor))
        if not seen(talk, story.test_class):
            is_mine = seen(talk, story.signature, "reply")
            return Step("write", (story.test_file, story.tests())) if is_mine else Step("read", (story.test_file,))
        for defect in (story.lint, story.prose):
            if seen(talk, defect.symptom) and not seen(talk, defect.right):
                return Step("edit", (target, defect.wrong, defect.right))
        tests = story.check if runs_check else f"python3 -m unittest {story.test_file}"
        last = max(i for i, block in enumerate(talk) if block.kind in ("reply", "prompt"))
        if tests not in talk[last].text or talk[last].kind == "prompt" or seen(talk[last:], FLAKE):
            return Step("shell", (tests,), is_checked=True)
        return None

    def review(self, story: Story, prompt: str, talk: list[Block]) -> Step:
        if unread := self.unread(story.files[:FILES_A_REVIEW], talk):
            return Step("read", tuple(unread[:FILES_A_TURN]))
        if not seen(talk, story.signature):
            return Step("read", (story.files[0],))
        count = int(re.findall(r"^(\d+)\. ", prompt, re.MULTILINE)[-1])
        return verdict(count, "" if seen(talk, story.prose.right) else story.prose.symptom)

    def drive(self, talk: list[Block]) -> Step:
        """With no executor, the model also picks the story, runs the whole check, keeps the books and commits."""
        prd = "\n".join(block.text for block in talk if block.kind == "result" and '"userStories"' in block.text)
        if not prd:
            return Step("read", ("prd.json", "progress.txt"))
        is_open = [name for name, passes in re.findall(r'"id": "(US-\d+)".*?"passes": (\w+)', prd, re.DOTALL) if passes == "false"]
        for story in map(self.stories.__getitem__, is_open[:1] if seen(talk, ONE_STORY, "prompt") else is_open):
            marker = f'      "priority": {story.number},\n      "passes": '
            commit = f"git commit -qm 'feat: {story.id}'"
            if seen(talk, commit, "reply"):
                continue
            if not seen(talk, f'"priority": {story.number},', "reply"):
                return self.implement(story, talk, True) or Step("edit", ("prd.json", marker + "false", marker + "true"))
            note = f"## {story.id}\n- {summary(story)}\n- {LEARNING}"
            return Step("shell", (f'echo "{note}" >> progress.txt && git add shop tests prd.json progress.txt && {commit}',))
        is_last = len(is_open) <= 1 or seen(talk, EVERY_STORY, "prompt")
        return Step("answer", ("<promise>COMPLETE</promise>" if is_last else "That story is done.",))


def verdict(count: int, defect: str) -> Step:
    evidence = "The function in the diff does this, and the new tests assert each rate."
    criteria = [{"index": i, "met": not (defect and i == 1), "evidence": defect if defect and i == 1 else evidence}
                for i in range(1, count + 1)]
    return Step("answer", ({"criteria": criteria, "concerns": []},))


def refusals(request: Json) -> list[tuple[Json, str]]:
    """The edits that Claude Code refused, as it does when it has no record that the file was read."""
    parts = [part for m in request.get("messages", []) if isinstance(m["content"], list) for part in m["content"]]
    edits = {part["id"]: part for part in parts if part.get("name") == "Edit"}
    return [(edits[part["tool_use_id"]], flat(part)) for part in parts if part.get("is_error") and part["tool_use_id"] in edits]


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def spoken(answer: str | Json) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer)


def claude_events(step: Step, request: Json, charge: Charge) -> Iterator[Json]:
    calls: list[tuple[str, Json]] = []
    match step.tool, step.args:
        case "read", paths:
            calls = [("Read", {"file_path": path}) for path in paths]
        case "shell", (command,):
            calls = [("Bash", {"command": command})]
        case "edit", (path, old, new):
            calls = [("Edit", {"file_path": path, "old_string": old, "new_string": new})]
        case "write", (path, content):
            calls = [("Write", {"file_path": path, "content": content})]
        case "answer", (answer,) if any(tool["name"] == "StructuredOutput" for tool in request.get("tools", [])):
            calls = [("StructuredOutput", answer)]
    parts = [({"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}},
              {"type": "input_json_delta", "partial_json": json.dumps(args)}) for name, args in calls]
    parts = parts or [({"type": "text", "text": ""}, {"type": "text_delta", "text": spoken(step.args[0])})]
    usage = {"input_tokens": round(charge.plain), "cache_read_input_tokens": round(charge.read),
             "cache_creation_input_tokens": round(charge.written), "output_tokens": len(compact(step.args)) // 4}
    yield {"type": "message_start", "message": {"type": "message", "id": new_id("msg"), "role": "assistant",
                                                "model": request["model"], "content": [], "usage": usage}}
    for index, (start, delta) in enumerate(parts):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "usage": usage, "delta": {"stop_reason": "tool_use" if calls else "end_turn"}}
    yield {"type": "message_stop"}


def codex_events(step: Step, request: Json, charge: Charge) -> Iterator[Json]:
    def shell(command: str) -> str:
        return f"text((await tools.exec_command({json.dumps({'cmd': command, 'yield_time_ms': 30_000})})).output);"

    def patch(head: str, old: str, new: str) -> str:
        lines = [f"-{line}" for line in old.splitlines()] + [f"+{line}" for line in new.splitlines()]
        whole = "\n".join(["*** Begin Patch", head, *lines, "*** End Patch"])
        return f"text(await tools.apply_patch({json.dumps(whole)}));"

    script = ""
    match step.tool, step.args:
        case "read", paths:
            script = shell(f"cat {' '.join(paths)}")
        case "shell", (command,):
            script = shell(command)
        case "edit", (path, old, new):
            script = patch(f"*** Update File: {path}\n@@", old, new)
        case "write", (path, content):
            script = patch(f"*** Add File: {path}", "", content)
    item = {"type": "custom_tool_call", "call_id": new_id("call"), "name": "exec", "input": script} if script else {
        "type": "message", "id": new_id("msg"), "role": "assistant", "content": [{"type": "output_text", "text": spoken(step.args[0])}]}
    size, output = round(charge.tokens), len(compact(step.args)) // 4
    usage = {"input_tokens": size, "output_tokens": output, "total_tokens": size + output,
             "input_tokens_details": {"cached_tokens": round(charge.read), "cache_write_tokens": round(charge.written)}}
    response = {"id": new_id("resp")}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def seconds(step: Step) -> int:
    return REQUEST_SECONDS + CHECK_SECONDS * step.is_checked


class Model(ThreadingHTTPServer):
    def __init__(self, policy: Policy) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.policy, self.cache, self.lock = policy, Cache(), threading.Lock()
        self.log: list[Exchange] = []

    def reply(self, request: Json) -> Iterator[Json]:
        with self.lock:
            assert len(self.log) < 50 * len(self.policy.stories), "the model is going round in circles"
            role, step = self.policy.choose(request)
            charge = self.cache.charge(request, sum(seconds(earlier.step) for earlier in self.log))
            self.log.append(Exchange(role, request, step))
        return (claude_events if "messages" in request else codex_events)(step, request, charge)


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.path.split("?")[0].endswith(("/messages", "/responses")):
            return self.send_error(404)
        events = self.server.reply(json.loads(request))
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
