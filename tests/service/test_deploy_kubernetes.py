"""The chart and the Job, before a real API server. It has no node, so no pod runs."""

import json
import os
import secrets
import subprocess
import tempfile
import textwrap
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from processes import PATIENCE, answers, free_address, http, server, wait_for

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
CHART = DEPLOY / "helm"
STREAM = DEPLOY / "compose/orders.yaml"
ALONE = ["--set", "existingSecret=keys"]
# This is the example in the comments of values.yaml.
EXAMPLE = "".join(line[1:] for line in (CHART / "values.yaml").read_text().splitlines(True) if line.startswith("#   "))
SHARDED = yaml.safe_load(textwrap.dedent(EXAMPLE))["shardedStreams"]["customers"]
ROLE = "arn:aws:iam::123456789012:role/alluvium"
EVERYTHING = {
    "secrets": {"ALLUVIUM_TOKEN": "for-a-test"},
    "env": {"ALLUVIUM_QUERY_MAX_ROWS": 1000000},
    "allowedLocations": ["s3://raw", "s3://lake"],
    "aws": {"region": "eu-west-2", "roleArn": ROLE, "configSecret": "profiles", "allowGlue": True},
    "replicas": 3,
    "database": {"secretName": "postgres"},
    **{part: {"enabled": True, "labels": {"team": part}} for part in ["serviceMonitor", "alerts", "dashboard"]},
    **{key: {"team": "data"} for key in ["serviceAccountAnnotations", "podAnnotations", "podLabels", "nodeSelector"]},
    "image": {"pullSecrets": [{"name": "registry"}]},
    "tolerations": [{"operator": "Exists"}],
    "extraVolumes": [{"name": "landing", "persistentVolumeClaim": {"claimName": "landing"}}],
    "extraVolumeMounts": [{"name": "landing", "mountPath": "/data"}],
    "shardedStreams": {"customers": SHARDED, "suppliers": {**SHARDED, "count": 2}},
}


def helm(*arguments, kubeconfig=os.devnull):
    """It knows no cluster but the one that it is given."""
    with tempfile.TemporaryDirectory() as home:
        variables = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig), "HOME": home}
        return subprocess.run(["helm", *arguments], env=variables, capture_output=True, text=True, timeout=PATIENCE)


def render(*values):
    """Gives the chart's manifests by their kind and name."""
    result = helm("template", "alluvium", CHART, *values)
    assert result.returncode == 0, result.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(result.stdout)}


def sharded(name="customers", **values):
    return [*ALONE, "--set-json", f"shardedStreams={json.dumps({name: SHARDED | values})}"]


def definition_run_by(pod, config_map):
    """Follows the container's arguments through its mount and the pod's volume to a file of the ConfigMap."""
    [container] = pod["containers"]
    command, path = container["args"][0], Path(container["args"][1])
    [mount] = [mount for mount in container["volumeMounts"] if Path(mount["mountPath"]) == path.parent]
    [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
    assert (command, volume["configMap"]["name"]) == ("run", config_map["metadata"]["name"])
    return config_map["data"][path.name]


def on_disk(definition, disk):
    """Saves a definition with folders in the place of its buckets."""
    disk.write("definition.yaml", definition.replace("s3://", disk.url("")))
    return Path(disk.url("definition.yaml"))


@dataclass
class Cluster:
    url: str
    token: str
    folder: Path

    def request(self, method, path, **options):
        headers, authority = {"Authorization": f"Bearer {self.token}"}, self.folder / "apiserver.crt"
        return http.request(method, self.url + path, headers=headers, verify=authority, timeout=PATIENCE, **options)

    def is_ready(self):
        try:
            return self.request("GET", "/readyz").ok
        except OSError:
            return False

    def collection(self, version, kind):
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return f"{root}/namespaces/lake/{kind.lower()}s"

    def create(self, manifest, path=None, **parameters):
        """An unknown field, a deprecation or a breach of the namespace's pod security fails."""
        path = path or self.collection(manifest["apiVersion"], manifest["kind"])
        reply = self.request("POST", path, json=manifest, params={"fieldValidation": "Strict", **parameters})
        assert (reply.status_code, reply.headers.get("Warning")) == (201, None), reply.text

    def get(self, version, kind, name="alluvium"):
        reply = self.request("GET", f"{self.collection(version, kind)}/{name}")
        assert reply.ok, reply.text
        return reply.json()

    def add_kind(self, kind):
        """A stand-in for the Prometheus Operator's definition, which takes any `spec`."""
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.create({"metadata": {"name": f"{plural}.{group}"}, "spec": spec}, definitions)
        wait_for(lambda: self.request("GET", self.collection(f"{group}/v1", kind)).ok, kind)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    store, peer, address = f"http://{free_address()}", f"http://{free_address()}", free_address()
    cluster = Cluster(f"https://{address}", token, folder)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
    config = {
        "clusters": [{"name": "test", "cluster": {"server": cluster.url, "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "lake"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(mode=0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peer}"]
    apiserver = f"""
        kube-apiserver --etcd-servers={store} --cert-dir=. --token-auth-file=tokens --authorization-mode=RBAC
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={address.split(":")[1]}
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer={cluster.url}
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    """.split()
    with (
        server(etcd, folder / "etcd.log", lambda: answers(f"{store}/health"), cwd=folder),
        server(apiserver, folder / "apiserver.log", cluster.is_ready, cwd=folder),
    ):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        cluster.create({"metadata": {"name": "lake", "labels": labels}}, "/api/v1/namespaces")
        cluster.add_kind("ServiceMonitor")
        cluster.add_kind("PrometheusRule")
        yield cluster


@pytest.fixture
def everything(tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(EVERYTHING))
    return ["--values", tmp_path / "values.json", "--set-file", f"streams.orders={STREAM}"]


def test_the_chart_passes_lint_and_strict_validation(cluster, everything):
    for values in [ALONE, everything]:
        linted, rendered = helm("lint", "--strict", CHART, *values), helm("template", "strict", CHART, *values)

        assert linted.returncode == 0, linted.stdout
        assert rendered.returncode == 0, rendered.stderr
        for manifest in yaml.safe_load_all(rendered.stdout):
            cluster.create(manifest, dryRun="All")


def test_a_release_grows_from_one_daemon_to_replicas(cluster, everything):
    def deploy(values):
        result = helm("upgrade", "--install", "alluvium", CHART, *values, kubeconfig=cluster.folder / "kubeconfig")
        assert result.returncode == 0, result.stderr
        return cluster.get("apps/v1", "Deployment")["spec"]

    alone = deploy(ALONE)
    shared = deploy(everything)

    assert (alone["replicas"], alone["strategy"]["type"]) == (1, "Recreate")
    assert (shared["replicas"], shared["strategy"]["type"]) == (3, "RollingUpdate")
    assert cluster.get("v1", "PersistentVolumeClaim")["metadata"].get("deletionTimestamp") is None
    assert cluster.get("policy/v1", "PodDisruptionBudget")["spec"]["selector"] == shared["selector"]
    [container] = shared["template"]["spec"]["containers"]
    assert {"name": "ALLUVIUM_QUERY_MAX_ROWS", "value": "1000000"} in container["env"]
    assert cluster.get("v1", "ConfigMap", "alluvium-streams")["data"] == {"orders.yaml": STREAM.read_text()}
    dashboard = cluster.get("v1", "ConfigMap", "alluvium-dashboard")["data"]["alluvium.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files/dashboard.json").read_text())
    alerts = cluster.get("monitoring.coreos.com/v1", "PrometheusRule")["spec"]
    assert alerts == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    monitor, service = cluster.get("monitoring.coreos.com/v1", "ServiceMonitor")["spec"], cluster.get("v1", "Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    for name, stream in EVERYTHING["shardedStreams"].items():
        assert cluster.get("apps/v1", "StatefulSet", f"alluvium-shards-{name}")["spec"]["replicas"] == stream["count"]


def test_a_shard_has_the_settings_of_the_daemon(everything):
    manifests = render(*everything)
    daemon = manifests["Deployment", "alluvium"]["spec"]["template"]["spec"]
    shard = manifests["StatefulSet", "alluvium-shards-customers"]["spec"]["template"]["spec"]
    [serving], [running] = daemon["containers"], shard["containers"]

    def differences(ours, theirs):
        return {key for key in ours | theirs if ours.get(key) != theirs.get(key)}

    def named_differences(ours, theirs):
        return differences(*({item["name"]: item for item in items} for items in (ours, theirs)))

    assert differences(daemon, shard) == {"containers", "volumes", "topologySpreadConstraints"}
    assert named_differences(daemon["volumes"], shard["volumes"]) == {"catalog", "streams"}
    for_the_api = {"ports", "startupProbe", "livenessProbe", "readinessProbe", "lifecycle"}
    assert differences(serving, running) == {"args", "env", "volumeMounts", *for_the_api}
    assert named_differences(serving["volumeMounts"], running["volumeMounts"]) == {"catalog"}
    variables = {"ALLUVIUM_ALLOWED_LOCATIONS", "ALLUVIUM_DATABASE_URL", "SHARD_INDEX", "SHARD_COUNT"}
    assert named_differences(serving["env"], running["env"]) == variables


def test_the_aws_values_give_the_pods_a_role_a_region_profiles_and_glue(everything):
    manifests = render(*everything)
    pod = manifests["Deployment", "alluvium"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}

    annotations = manifests["ServiceAccount", pod["serviceAccountName"]]["metadata"]["annotations"]
    assert annotations == {"eks.amazonaws.com/role-arn": ROLE, "team": "data"}
    assert variables["AWS_REGION"] == "eu-west-2"
    assert variables["ALLUVIUM_ALLOWED_LOCATIONS"] == "s3://raw,s3://lake,https://glue.eu-west-2.amazonaws.com"
    [volume] = [each["name"] for each in pod["volumes"] if each.get("secret") == {"secretName": "profiles"}]
    [folder] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume]
    assert variables["AWS_CONFIG_FILE"] == f"{folder}/config"
    assert variables["AWS_SHARED_CREDENTIALS_FILE"] == f"{folder}/credentials"


def test_each_selector_takes_only_the_pods_of_its_own_workload(everything):
    manifests = render(*everything)
    specs = {key: manifest.get("spec", {}) for key, manifest in manifests.items()}
    pods = {name: spec["template"]["metadata"]["labels"] for (_, name), spec in specs.items() if "template" in spec}

    assert len(pods) == 3
    for (kind, name), spec in specs.items():
        if kind in ["Deployment", "StatefulSet", "Service", "PodDisruptionBudget"]:
            selector = spec["selector"].get("matchLabels", spec["selector"])
            assert [owner for owner, labels in pods.items() if selector.items() <= labels.items()] == [name]


def test_an_edit_of_a_sharded_stream_replaces_only_its_own_pods(everything):
    edit = json.dumps(SHARDED["definition"] + "trigger: {interval: 1m}\n")

    before = render(*everything)
    after = render(*everything, "--set-json", f"shardedStreams.customers.definition={edit}")

    changed = {key for key in before if before[key] != after[key]}
    assert changed == {(kind, "alluvium-shards-customers") for kind in ["ConfigMap", "StatefulSet"]}


def test_the_shards_of_the_chart_keep_one_table_up_to_date(alluvium, disk):
    manifests = render(*sharded())
    shards = manifests["StatefulSet", "alluvium-shards-customers"]["spec"]
    pod = shards["template"]["spec"]
    path = on_disk(definition_run_by(pod, manifests["ConfigMap", "alluvium-shards-customers"]), disk)

    def variables(index):
        """Gives what the kubelet would, for the pod that its controller has labelled with this index."""
        fields = {"metadata.labels['apps.kubernetes.io/pod-index']": str(index)}
        return {
            each["name"]: each["value"] if "value" in each else fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in pod["containers"][0]["env"]
        }

    def deliver(day, name):
        rows = "".join(f"{key},{name},2024-12-{day:02} 08:00:00\n" for key in range(100))
        disk.write(f"raw/customers/{day}.csv", f"id,name,updated_at\n{rows}")
        return Counter((key, name) for key in range(100))

    def has(rows):
        assert [process.poll() for process in processes] == [None] * len(processes)
        exists = any(Path(disk.url("lake/customers/_delta_log")).glob("*.json"))
        return exists and disk.rows("lake/customers", ["id", "name"]) == rows

    old, processes = deliver(1, "old"), []
    with ExitStack() as stack:
        for index in range(shards["replicas"]):
            environment = alluvium.environment(**variables(index))
            processes.append(stack.enter_context(subprocess.Popen([alluvium.binary, "run", path], env=environment)))
            stack.callback(processes[-1].kill)
        wait_for(lambda: has(old), "the rows of every shard")
        new = deliver(2, "new")
        wait_for(lambda: has(new), "the changes of every shard")

    assert len(list(Path(disk.url("lake/customers/_alluvium")).iterdir())) == SHARDED["count"]


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ([], "ALLUVIUM_TOKEN"),
        ([*ALONE, "--set", "replicas=2"], "database.secretName"),
        ([*ALONE, "--set", "streams.orders.name=orders"], "as text"),
        ([*ALONE, "--set", "aws.allowGlue=true"], "aws.region"),
        (sharded(definition={"name": "customers"}), "as text"),
        (sharded(definition=STREAM.read_text()), "index: ${SHARD_INDEX}"),
        (sharded(count=0), "shardedStreams.customers.count"),
        (sharded("Customers"), "lowercase"),
        (sharded("c" * 52), "at most 52"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_remedy(values, remedy):
    result = helm("template", CHART, *values)

    assert result.returncode == 1
    assert remedy in result.stderr


def test_the_job_is_accepted_and_has_a_pod_for_each_shard(cluster):
    for manifest in yaml.safe_load_all((DEPLOY / "backfill-job.yaml").read_text()):
        cluster.create(manifest)

    definitions = cluster.get("v1", "ConfigMap", "alluvium-backfill")["data"].values()
    job = cluster.get("batch/v1", "Job", "alluvium-backfill")
    counts = {yaml.safe_load(definition)["source"]["files"]["shard"]["count"] for definition in definitions}
    assert counts == {job["spec"]["completions"]}


def test_the_pods_of_the_job_together_keep_the_latest_row_of_each_order(alluvium, disk):
    config_map, job = yaml.safe_load_all((DEPLOY / "backfill-job.yaml").read_text())
    path = on_disk(definition_run_by(job["spec"]["template"]["spec"], config_map), disk)
    # The newest version of each order is neither in the first file nor in the last.
    for file, (day, country) in enumerate([(2, "DE"), (3, "FR"), (1, "NL")]):
        rows = "".join(f"{order},2024-12-{day:02} 08:00:00,{country},1,9.99\n" for order in range(100))
        disk.write(f"raw/orders/{file}.csv", f"order_id,updated_at,country,quantity,price\n{rows}")

    pods = [alluvium.run(path, JOB_COMPLETION_INDEX=str(index)) for index in range(job["spec"]["completions"])]

    assert disk.rows("lake/orders", ["order_id", "country"]) == Counter((order, "FR") for order in range(100))
    assert all(pod["rows_read"] for pod in pods)
    assert sum(pod["rows_read"] for pod in pods) == 300
