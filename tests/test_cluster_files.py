"""The files in cluster/, offline. scripts/check_launcher.py runs the on-premises ones."""

import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import botocore.session
import kubernetes_validate
import psutil
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.util import prepare_config, validate_config

import lgcn_dist
from lgcn_dist import cli
from lgcn_dist.config import load_config, overrides_of
from lgcn_dist.errors import InputError, TryLater

CHECKOUT = Path(__file__).parents[1]
CLUSTER = CHECKOUT / "cluster"
FILES = sorted(file.name for file in CLUSTER.iterdir() if file.is_file())
LAUNCHERS = ["on-premises.yaml", "aws.yaml"]
OLDEST_KUBERNETES = "1.31"


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def with_rays_defaults(name):
    return prepare_config(load(name))


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launcher_files_pass_rays_schema_and_mount_what_exists(name):
    config = with_rays_defaults(name)
    validate_config(config)
    assert all((CHECKOUT / source).exists() for source in config["file_mounts"].values())


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launchers_require_a_token_hide_the_dashboard_and_stop_no_other_ray(name):
    config = with_rays_defaults(name)
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", str(config)) == ["127.0.0.1"]
    assert "ray stop" not in str(config)


def test_the_two_launchers_install_the_same_files():
    assert load("aws.yaml")["file_mounts"] == load("on-premises.yaml")["file_mounts"]


def test_aws_nodes_get_the_compiler_that_triton_needs():
    assert {"gcc", "libc6-dev"} <= set(" ".join(load("aws.yaml")["setup_commands"]).split())


def test_aws_nodes_pass_ec2s_schema_and_get_none_of_rays_open_defaults():
    config = with_rays_defaults("aws.yaml")
    assert config["provider"]["use_internal_ips"]
    request = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        node = dict(kind["node_config"], MinCount=1, MaxCount=1)
        assert node.pop("SubnetIds") and node["SecurityGroupIds"] and node["IamInstanceProfile"]
        validate_parameters(node, request)


def test_the_cronjob_passes_its_schema_never_overlaps_and_retries_only_what_may_pass():
    cronjob = load("cronjob.yaml")
    kubernetes_validate.validate(cronjob, OLDEST_KUBERNETES, strict=True)
    job = cronjob["spec"]["jobTemplate"]["spec"]
    rules = [rule for rule in job["podFailurePolicy"]["rules"] if "onExitCodes" in rule]
    actions = {code: rule["action"] for rule in rules for code in rule["onExitCodes"]["values"]}
    assert (actions[InputError.exit_code], actions[TryLater.exit_code]) == ("FailJob", "Count")
    assert job["backoffLimit"] > 0 and job["template"]["spec"]["restartPolicy"] == "Never"
    assert cronjob["spec"]["concurrencyPolicy"] == "Forbid"


def test_the_rayjobs_pods_pass_their_schema_and_stay_inside_kubernetes():
    """No package holds KubeRay's schema, so the fields around the pods are not checked against it."""
    job = load("rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        kubernetes_validate.validate(pod, OLDEST_KUBERNETES, strict=True)
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["authOptions"] == {"mode": "token"}
    settings = load_config(*(word for word in job["entrypoint"].split() if "=" in word)).cluster
    assert (settings.address, settings.workers) == ("auto", cluster["workerGroupSpecs"][0]["replicas"])


def test_the_docker_context_is_what_the_dockerfile_copies():
    copied = re.findall(r"^COPY (.*) \S+$", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    rules = (CHECKOUT / ".dockerignore").read_text().splitlines()
    admitted = {rule[1:] for rule in rules[rules.index("*") :] if rule.startswith("!")}
    assert admitted == set(" ".join(copied).split())
    assert all((CHECKOUT / name).exists() for name in admitted)


@pytest.mark.parametrize(("code", "mail"), [(0, ""), (75, "lgcn-dist retrain exited with 75\n")])
def test_the_crontab_line_keeps_a_log_and_prints_only_on_failure(tmp_path, code, mail):
    (line,) = (line for line in (CLUSTER / "crontab").read_text().splitlines() if not line.startswith("#"))
    assert "%" not in line  # which cron would turn into a line break
    program = tmp_path / "bin" / "lgcn-dist"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >&2\nexit {code}\n')
    program.chmod(0o755)
    command = line.split(maxsplit=5)[5].replace("<VENV>", shlex.quote(str(tmp_path)))
    command = command.replace("<CONFIG>", "job.yaml")
    assert subprocess.check_output(["/bin/sh", "-c", command], env={"HOME": str(tmp_path)}, text=True) == mail
    assert (tmp_path / "lgcn-retrain.log").read_text() == "retrain job.yaml\n"


@pytest.mark.parametrize("name", FILES)
def test_no_file_holds_a_secret_opens_a_port_or_takes_the_project_from_an_index(name):
    forbidden = (
        r"AKIA[A-Z0-9]{16}|PRIVATE KEY|://[^/\s]*@|(password|secret\w*|token|access_key\w*)\s*[:=]\s*\S",
        r"0\.0\.0\.0|::/0|NodePort|LoadBalancer|host(Port|Network)|Ingress|^EXPOSE",
        r"(pip install|install\.sh).*\s['\"]?lgcn[-_]dist",
    )
    assert not re.search("|".join(forbidden), (CLUSTER / name).read_text(), re.IGNORECASE | re.MULTILINE)


def test_every_file_and_placeholder_is_documented():
    page = (CHECKOUT / "docs" / "launching.md").read_text()
    placeholders = re.findall(r"<[A-Z_]+>", "".join((CLUSTER / name).read_text() for name in FILES))
    assert {name for name in (*FILES, *placeholders) if f"`{name}`" not in page} == set()


@pytest.fixture
def submit(monkeypatch):
    """Runs the entry script, and returns its exit code. What it changes in this process is put back."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    for command in cli.app.registered_commands:
        monkeypatch.setattr(command, "callback", command.callback)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["submit.py", *arguments])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(CLUSTER / "submit.py"), run_name="__main__")
        return ended.value.code

    return run


@pytest.mark.parametrize(
    ("arguments", "address"),
    [
        ("train", "auto"),
        ("train --json plain.yaml seed=1", "auto"),
        ("train placed.yaml", "head:6379"),
        ("prepare placed.yaml cluster.address=local", "local"),
        ("retrain plain.yaml", "auto"),
        ("predict run --output out --embeddings", "auto"),
        ("evaluate run cluster.address=null", None),
    ],
)
def test_the_entry_script_joins_its_cluster_unless_told_otherwise(
    submit, arguments, address, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("plain.yaml").write_text("seed: 2")
    Path("placed.yaml").write_text("cluster: {address: 'head:6379'}")
    seen = {}

    def job(*sources, **_):
        seen.update(overrides_of(source for source in sources if source != "run"))
        return {}

    monkeypatch.setattr(lgcn_dist, arguments.split()[0], job)
    assert submit(*arguments.split()) == 0
    assert seen["cluster.address"] == address
    assert "OMP_NUM_THREADS" not in os.environ


@pytest.mark.parametrize("arguments", ["--help", "train --help", "dataset synthetic . --nodes=99 --edges=99"])
def test_the_entry_script_runs_commands_that_take_no_settings(submit, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert submit(*arguments.split()) == 0


def test_the_entry_script_gives_rollback_no_setting(submit, monkeypatch, capsys):
    monkeypatch.setattr(lgcn_dist, "rollback", lambda *given: {"given": given})
    assert submit("rollback", "models", "--json") == 0
    assert json.loads(capsys.readouterr().out) == {"given": ["models"]}


def test_commands_take_settings_under_the_names_that_the_entry_script_knows():
    signatures = (inspect.signature(command.callback) for command in cli.app.registered_commands)
    parameters = (parameter for signature in signatures for parameter in signature.parameters.values())
    names = {each.name for each in parameters if each.annotation in (cli.Settings, cli.Overrides)}
    assert names == {"settings", "overrides"}


def test_a_node_gives_a_stopped_job_time_to_save(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    node = runpy.run_path(str(CLUSTER / "node.py"))
    assert node["start"](["sh", "-c", '[ "$RAY_JOB_STOP_WAIT_TIME_S" -ge 60 ]']) == 0


def test_a_node_is_stopped_by_its_ids_unless_they_were_used_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    node = runpy.run_path(str(CLUSTER / "node.py"))
    assert node["start"](["sh", "-c", "sleep 30 & exit 3"]) == 3
    (record,) = tmp_path.glob("lgcn/*.json")
    ((pid, began),) = json.loads(record.read_text())
    own, stranger = psutil.Process(pid), subprocess.Popen(["sleep", "30"])
    try:
        record.write_text(json.dumps([(pid, began), (stranger.pid, began - 3600)]))
        node["stop"]()
        assert not own.is_running() or own.status() == psutil.STATUS_ZOMBIE
        assert stranger.poll() is None
    finally:
        stranger.kill()
        stranger.wait()
