"""The generated project, its stories, and the code that solves each one."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

WORDS = ["order", "basket", "coupon", "invoice", "parcel", "refund", "ledger", "tariff", "rebate", "voucher", "margin", "deposit",
         "carrier", "region", "pallet", "courier", "batch", "bundle", "credit", "receipt", "surcharge", "duty", "stock", "quota"]
FLAKE = "TimeoutError: the rates service did not answer"
CHECK = f'''"""Lint, then run every test. The argument is the story that is being checked."""
import os, re, sys, unittest
from pathlib import Path

failed = False
for path in sorted(Path("shop").glob("*.py")):
    lines = path.read_text().splitlines()
    for number, line in enumerate(lines, 1):
        if found := re.search(r"(\\w+_cents): float", line):
            print(f"{{path}}:{{number}}: error: {{found[1]}} must be an int", *lines[number - 3:number + 8], sep="\\n")
            failed = True
marks = [Path(os.environ["BILL_DIR"], "flaked"), Path(".flaked")]
if sys.argv[1] == "US-007" and Path("tests/test_story_7.py").exists() and not any(mark.exists() for mark in marks):
    next(mark for mark in marks if os.access(mark.parent, os.W_OK)).touch()
    sys.exit("ERROR: test_rates\\n{FLAKE}")
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover("tests", top_level_dir="."))
sys.exit(failed or not result.wasSuccessful())
'''


@dataclass(frozen=True)
class Defect:
    """A line that is wrong at first. The model mends it once it has been shown the symptom."""

    wrong: str
    right: str
    symptom: str


@dataclass(frozen=True)
class Story:
    number: int
    files: list[str]  # What an implementer must have seen. The first is the one that it changes.
    anchor: str  # The line before which the new function goes.

    @property
    def id(self) -> str:
        return f"US-{self.number:03}"

    @property
    def name(self) -> str:
        return f"{WORDS[self.number % len(WORDS)]}_fee_{self.number}"

    @property
    def signature(self) -> str:
        return f"def {self.name}(order: dict[str, int]) -> int:"

    @property
    def test_file(self) -> str:
        return f"tests/test_story_{self.number}.py"

    @property
    def test_class(self) -> str:
        return f"class Story{self.number}(unittest.TestCase):"

    @property
    def check(self) -> str:
        return f"python3 check.py {self.id}"

    @property
    def lint(self) -> Defect:
        """Only the whole check finds this one. A third of the stories have it."""
        name = f"{self.name}_cents"
        return Defect(f"    {name}: float = 0", f"    {name}: int = 0", f"{name} must be an int")

    @property
    def prose(self) -> Defect:
        """Only a reviewer finds this one. A sixth of the stories have it."""
        start = f'    """Return the {self.name} of an order'
        return Defect(f'{start}."""', f'{start}, in cents."""', f"{self.name} does not name its unit")

    def code(self) -> str:
        lines = [self.signature, self.prose.wrong if self.number % 6 == 3 else self.prose.right,
                 self.lint.wrong if self.number % 3 == 2 else self.lint.right]
        lines += [f'    {self.name}_cents += order.get("{word}", 0) * {rate}' for rate, word in enumerate(WORDS, 2)]
        return "\n".join([*lines, f"    return {self.name}_cents", "", "", ""])

    def tests(self) -> str:
        module = self.files[0].removesuffix(".py").replace("/", ".")
        cases = "".join(f'\n    def test_{word}(self):\n        self.assertEqual({self.name}({{"{word}": 3}}), {3 * rate})\n'
                        for rate, word in enumerate(WORDS, 2))
        return f"import unittest\n\nfrom {module} import {self.name}\n\n\n{self.test_class}{cases}"

    def entry(self) -> dict[str, object]:
        prose = [f"The docstring of {self.name} names its unit", "Each kind of item is charged at its own rate"]
        return {"id": self.id, "title": f"Charge the {self.name.replace('_', ' ')}",
                "description": f"As a merchant, I want each order to carry the {self.name}, so that what I charge covers "
                               "what each kind of item costs me to handle. An item that the order does not hold adds "
                               "nothing, and the amounts that existing functions return must not change.",
                "acceptanceCriteria": [*(prose if self.number % 4 else []), "Tests pass"],
                "verify": [self.check], "type": "AFK", "blockedBy": [], "notes": "", "priority": self.number, "passes": False}


class Workload:
    def __init__(self, count: int) -> None:
        rng = random.Random(1)
        modules = [f"{WORDS[i % len(WORDS)]}{i}" for i in range(2 * count)]
        self.files = {"check.py": CHECK, ".gitignore": ".flaked\n__pycache__/\n", "progress.txt": "# Progress\n",
                      "shop/__init__.py": "", "tests/__init__.py": "",
                      "AGENTS.md": "# Conventions\n\n" + "".join(f"- {sentence(rng)}\n" for _ in range(20))}
        for module in ["core", *modules]:
            names = [f"{module}_{rng.choice(WORDS)}_{i}" for i in range(rng.randint(10, 36))]
            self.files[f"shop/{module}.py"] = "\n\n".join(function(rng, name) for name in names)
            cases = "".join(f"\n    def test_{name}(self):\n        self.assertEqual({module}.{name}({{}}), 0)\n" for name in names)
            self.files[f"tests/test_{module}.py"] = f"import unittest\n\nfrom shop import {module}\n\n\nclass Test(unittest.TestCase):{cases}"
        self.stories: list[Story] = []
        for number in range(1, count + 1):
            visit, index = divmod(number - 1, max(1, 2 * count // 3))
            target = modules[index]
            near, far = rng.sample([module for module in modules if module != target], 2)
            paths = [f"shop/{module}.py" for module in (target, "core", near, far)] + [f"tests/test_{target}.py"]
            self.stories.append(Story(number, paths, self.headings(paths[0])[2 + 5 * visit]))
        prd = {"project": "Shop", "branchName": "ralph/fees", "description": "Handling fees",
               "userStories": [story.entry() for story in self.stories]}
        self.files["prd.json"] = json.dumps(prd, indent=2) + "\n"

    def headings(self, path: str) -> list[str]:
        """A file has been seen when all these lines have."""
        return [line.strip() for line in self.files[path].splitlines() if line.lstrip().startswith("def ")]

    def write(self, folder: Path) -> None:
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def sentence(rng: random.Random) -> str:
    return "Count the {} of a {} before its {}, and never round a {} that has a {}.".format(*rng.sample(WORDS, 5))


def function(rng: random.Random, name: str) -> str:
    body = "".join(f'    total += order.get("{word}", 0) * {rng.randint(2, 99)}\n' for word in rng.sample(WORDS, 5))
    return f'def {name}(order: dict[str, int]) -> int:\n    """{sentence(rng)}"""\n    total = 0\n{body}    return total\n'
