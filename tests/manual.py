"""The commands of the README and docs, and where each is run."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SHELL = "bash|sh|shell|console"

CANNOT_RUN = {
    r"docker ": "needs a Docker engine and a registry",
    r"kubectl ": "needs a Kubernetes cluster",
    r"python scripts/check_gpu\.py(?!.*--device cpu)": "needs a GPU",
}
# .ci/test_manual.py appends the options, which make the work small, and looks for the pattern in the output.
SMALL = {
    r"scripts/setup\.sh": ("", ""),
    r"scripts/test\.sh": ("tests/test_help.py -k help", r"\d+ passed"),
    r"scripts/demo\.sh": ("", r"test: accuracy"),
    r"source \.venv/bin/activate": ("&& lgcn-dist --version", r"\d\.\d"),
    r"\.venv/bin/pre-commit install": ("", r"pre-commit installed"),
    r"lgcn-dist dataset cora": ("--raw DATA/planetoid_raw", r"nodes\.parquet"),
    r"python scripts/benchmark_accuracy\.py": ("--graphs cora --tables examples --seeds 2", r"\| cora \| \d"),
    r"python scripts/benchmark_defaults\.py": (
        "--graphs cora --nodes 2000 --seeds 1 --seeds-without-lgcl 0 --tables real large",
        r"\| large \| \d",
    ),
    r"python scripts/benchmark_partition\.py": ("", r"\| \w+ \| [\d.]+% \|"),
    r"python scripts/benchmark_prepare\.py": ("--nodes 5000 --edges 50000 --rounds 1", r"\| Ratio \| \d"),
    r"python scripts/benchmark_scale\.py": (
        "--nodes 5000 --edges 50000 train.steps=20",
        r"5,000 predictions",
    ),
    r"python scripts/benchmark_speed\.py": (
        "--nodes 5000 --edges 50000 --rounds 1 --seconds 0.1 --score 0.1 --plot ratios.svg",
        r"\| [\d.]+× \|",
    ),
    r"python scripts/benchmark_task_speed\.py": ("--nodes 2000 train.steps=5", r"\| graph \| \d"),
    r"python scripts/benchmark_tasks\.py": (
        "--seeds 1 --try train.steps=4 train.eval_every=2",
        r"\| cora_links \| \w+ \| roc_auc \| \d",
    ),
    r"python scripts/benchmark_warm_start\.py": ("--seeds 1 --steps 8", r'"warm_accuracy": \d'),
    r"python scripts/check_faults\.py": ("--kills 1", r"weights bit for bit"),
    r"python scripts/check_gpu\.py.*--device cpu": ("", r"All passed"),
    r"python scripts/check_three_hosts\.py": ("--nodes 20000", r"ok +weights equal"),
    r"python scripts/simulate_retraining\.py": ("--targets classes --days 2", r"\| classes \| \d"),
}
# Each of these has a test of its own there.
PIP, TENSORBOARD = r"pip install ", r"tensorboard "
LAUNCHER, RAY = r"python scripts/check_launcher\.py", r"ray (up|exec|submit|dashboard|job submit) "
ON_A_CLUSTER = r"lgcn-dist .*cluster\.address=\d"
SECOND_STAGE = (*SMALL, PIP, TENSORBOARD, LAUNCHER, RAY, ON_A_CLUSTER)


def blocks(language):
    """By a name made of the page's."""
    return {
        f"{page.name}-{number}": text
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)
        )
    }


def lines_of(block):
    """Without comments, and without `sudo`, since CI is root."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [shlex.join(word for word in words if word not in ("sudo", "&")) for words in lines if words]


def all_lines():
    """Each once, with those that stand in a sentence."""
    prose = "".join(page.read_text() for page in PAGES)
    texts = [*blocks(SHELL).values(), *re.findall(r"`((?:python scripts/|pip install )[^`]+)`", prose)]
    return list(dict.fromkeys(line for text in texts for line in lines_of(text)))


def matches(line, *patterns):
    return any(re.match(pattern, re.sub(r"^\.venv/bin/python", "python", line)) for pattern in patterns)


def runs_in_the_suite(line):
    return line.startswith("lgcn-dist ") and not matches(line, *SECOND_STAGE)
