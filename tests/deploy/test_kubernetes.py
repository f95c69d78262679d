import copy

import pytest
import yaml

from tests.support.deployment import DEPLOY, library
from trimtab.cli.main import main

FOLDER = DEPLOY / "kubernetes"
FILES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
RESOURCES = {
    f"{resource['kind']}/{resource['metadata']['name']}": resource
    for file in FILES
    for resource in yaml.safe_load_all((FOLDER / file).read_text())
}
POD = RESOURCES["Deployment/trimtab"]["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
@pytest.mark.parametrize("name", RESOURCES)
@pytest.mark.slow
def test_manifests_follow_kubernetes_schemas(name, version):
    assert library("kubernetes_validate").validate(RESOURCES[name], version, strict=True) == version


@pytest.mark.slow
def test_the_schema_check_finds_a_mistyped_key():
    validator = library("kubernetes_validate")
    mistyped = copy.deepcopy(RESOURCES["Deployment/trimtab"])
    mistyped["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(validator.ValidationError):
        validator.validate(mistyped, "1.37", strict=True)


def test_every_manifest_is_applied():
    assert {file.name for file in FOLDER.iterdir()} == {*FILES, "kustomization.yaml"}


def test_services_and_budgets_select_their_pods():
    for workload, name in [("Deployment/trimtab", "trimtab"), ("StatefulSet/redis", "redis")]:
        labels = RESOURCES[workload]["spec"]["template"]["metadata"]["labels"]
        assert RESOURCES[f"Service/{name}"]["spec"]["selector"] == labels
    budget = RESOURCES["PodDisruptionBudget/trimtab"]["spec"]["selector"]
    assert budget == RESOURCES["Deployment/trimtab"]["spec"]["selector"]


def test_a_pod_is_not_killed_before_its_streams_drain():
    [drain] = [int(variable["value"]) for variable in CONTAINER["env"] if variable["name"] == "TRIMTAB_DRAIN_SECONDS"]
    wait = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert POD["terminationGracePeriodSeconds"] > wait + drain


def test_the_memory_limit_follows_from_the_limits_on_load():
    env = {variable["name"]: variable.get("value") for variable in CONTAINER["env"]}
    worker = (
        192
        + int(env["TRIMTAB_CACHE_MIB"])
        + 4 * int(env["TRIMTAB_MAX_INFLIGHT_MIB"])
        + 256 * int(env["TRIMTAB_MAX_HEAVY"])
    )
    assert CONTAINER["resources"]["limits"]["memory"] == f"{worker * int(env.get('TRIMTAB_WORKERS', 1))}Mi"


def test_the_service_does_not_overwrite_trimtab_port():
    assert POD["enableServiceLinks"] is False


def test_the_policies_load(tmp_path):
    for name, text in RESOURCES["ConfigMap/trimtab-policies"]["data"].items():
        (tmp_path / name).write_text(text)
    assert main(["check", str(tmp_path)]) == 0


def test_the_admin_key_comes_from_a_secret_that_the_docs_create():
    [variable] = [variable for variable in CONTAINER["env"] if variable["name"] == "TRIMTAB_ADMIN_KEY"]
    secret = variable["valueFrom"]["secretKeyRef"]
    docs = "".join(page.read_text() for page in (DEPLOY.parent / "docs").glob("*.md"))
    assert "value" not in variable and f"secret generic {secret['name']} --from-literal={secret['key']}=" in docs
