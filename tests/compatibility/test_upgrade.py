"""The release hands a cluster to the working tree, and takes it back. A black-box test."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import START_AFTER, STOP_AFTER, BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster, is_ready
from tests.support import backups
from tests.support.invariants import CHILD_KINDS, GANG, Invariants, label, name_of, served, uid_of
from tests.support.migration import as_migrated
from tests.support.moves import relabel
from tests.support.proxy import FaultProxy
from tests.support.release import working_tree_python
from tests.support.sets import clique, group, pcs, with_image
from tests.support.steps import image, of_set, settle, uids, wait_at_rest, wait_for_update
from tests.support.topology import binding, within

IN_ORDER, EXPLICIT = "CliqueStartupTypeInOrder", "CliqueStartupTypeExplicit"


def with_spares(name, backend, **template):
    """Spare pods in the base gang, and a scaled gang."""
    cliques = clique("a", 3, 2), clique("b"), clique("c", 2, 1)
    return pcs(*cliques, name=name, backend=backend, groups=[group("x", "bc", 2)], **template)


def with_everything_optional():
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    return pcs(
        clique("a", autoscaling={"maxReplicas": 3}, labels={"example.com/role": "a"}),
        clique("b", starts_after=["a"]),
        name="optional",
        backend="kai",
        groups=[group("x", "b", 2, scaleConfig={"maxReplicas": 3})],
        strategy={"type": "OnDelete"},
        cliqueStartupType=EXPLICIT,
        terminationDelay="1h",
        schedulingPolicy={"preemptible": False, "placement": "Pack"},
        resourceClaimTemplates=[
            {"name": "gpu", "templateSpec": {"spec": {"devices": {"requests": [request]}}}}
        ],
        resourceSharing=[{"name": "gpu", "scope": "PerReplica"}],
        **within("rack", name="fabric"),
    )


AT_REST = [
    pcs(clique("a", 2), name="plain", replicas=2),
    # These two seal their pods' requests, in which the release counted its waiter.
    with_spares("kueue", "kueue", cliqueStartupType=IN_ORDER),
    pcs(
        clique("a", 2, 1),
        clique("b"),
        name="yunikorn",
        backend="yunikorn",
        cliqueStartupType=IN_ORDER,
    ),
    with_spares("koordinator", "koordinator", cliqueStartupType=IN_ORDER),
    with_spares("volcano", "volcano", **within("rack", name="fabric")),
    pcs(clique("a", 2, 1), name="coscheduling", backend="coscheduling"),
    with_everything_optional(),
]


@dataclass
class Change:
    """A rollout, or a switch to `target`, that takes a step only when the test lets it.

    `hold` says where it stands still: with an old pod that does not go, or with a new one that
    does not start.
    """

    manifest: dict
    hold: str
    target: str | None = None
    old: dict = field(default_factory=dict)

    def __post_init__(self):
        self.name = name_of(self.manifest)
        for entry in self.manifest["spec"]["template"]["cliques"]:
            entry["annotations"] = {self.hold: "never"}
            # A held pod must not count as stuck, however slow the machine.
            entry["spec"]["podSpec"]["terminationGracePeriodSeconds"] = 3600

    def begin(self, cluster):
        self.old = uids(cluster, self.name)
        if self.target:
            relabel(cluster, self.target, self.name)
        else:
            cluster.apply(with_image(self.manifest, "app:2"))

    def held(self, pods):
        return [
            name_of(pod)
            for pod in pods
            if pod["metadata"]["annotations"][self.hold] == "never"
            if ("deletionTimestamp" in pod["metadata"]) == (self.hold == STOP_AFTER)
        ]

    def let_go(self, cluster, pods):
        for name in self.held(pods):
            cluster.patch("Pod", name, {"metadata": {"annotations": {self.hold: "0"}}})

    def untouched(self, pods):
        return sum(is_ready(pod) and uid_of(pod) in self.old.values() for pod in pods)

    def advance(self, cluster, taken):
        """Whether it stands still with that many old pods taken. If too few are, it moves on."""
        pods = cluster.list("Pod", of_set(self.name))
        if len(self.old) - self.untouched(pods) >= taken:
            assert self.untouched(pods), f"{self.name} has run to its end"
            return bool(self.held(pods))
        self.let_go(cluster, pods)
        return False

    def is_up(self, cluster, check=lambda pod: True):
        pods = cluster.list("Pod", of_set(self.name))
        self.let_go(cluster, pods)
        return sum(is_ready(pod) and check(pod) for pod in pods) == size_of(self.manifest)

    def is_new(self, pod):
        return label(pod, labels.BACKEND) == self.target if self.target else image(pod) == "app:2"


def changes():
    """Each has 8 pods in 2 replicas, which it replaces one or two at a time."""

    def standalone(name, backend):
        return pcs(clique("a", 4, 3), name=name, backend=backend, replicas=2)

    def grouped(name, backend, **template):
        cliques, groups = (clique("b"), clique("c")), [group("x", "bc", 2)]
        return pcs(*cliques, name=name, backend=backend, replicas=2, groups=groups, **template)

    return [
        Change(standalone("clique-stops", "volcano"), STOP_AFTER),
        Change(standalone("clique-starts", "kueue"), START_AFTER),
        Change(grouped("group-stops", "kai", cliqueStartupType=IN_ORDER), STOP_AFTER),
        Change(grouped("group-starts", "koordinator"), START_AFTER),
        Change(grouped("switch-stops", "kai"), STOP_AFTER, target="volcano"),
        Change(grouped("switch-starts", "koordinator"), START_AFTER, target="kueue"),
    ]


def size_of(manifest):
    template = manifest["spec"]["template"]
    groups = template.get("podCliqueScalingGroups", ())
    copies = {name: entry["replicas"] for entry in groups for name in entry["cliqueNames"]}
    each = sum(c["spec"]["replicas"] * copies.get(c["name"], 1) for c in template["cliques"])
    return each * manifest["spec"]["replicas"]


def until_all(cluster, changing, check, what):
    def passed():
        assert [change.name for change in changing if not check(change)] == []
        return True

    cluster.eventually(passed, what, timeout=120)


def bring_to_rest(cluster, manifests):
    for manifest in manifests:
        cluster.wait_for_pods(size_of(manifest), of_set(name_of(manifest)), timeout=120)
        wait_at_rest(cluster, name_of(manifest))


def stored(cluster):
    """Every set and all that it owns, less status and what the migration changes."""
    found = {}
    for kind, resource in served(cluster, ("pcs", *CHILD_KINDS)).items():
        for obj in cluster.list(resource):
            name = label(obj, labels.PART_OF) if kind == "controllerrevisions" else name_of(obj)
            found[f"{kind}/{name}"] = as_migrated({"kind": resource.kind, **obj})
    return found


def is_migration(request):
    if "/controllerrevisions" in request.path:
        return request.method in ("POST", "DELETE")
    # `stored` shows what changed in a spec.
    has_new_spec = "/scheduling.run.ai/" in request.path or "/podgangs/" in request.path
    parts = {"metadata", "spec"} if has_new_spec else {"metadata"}
    return request.method == "PATCH" and json.loads(request.body).keys() <= parts


def spoil_counts(cluster):
    """An operator that mends these has planned every set and every replica."""
    for kind, count in (("pcs", "availableReplicas"), ("pclq", "readyReplicas")):
        for name in cluster.names(kind):
            cluster.patch(kind, name, {"status": {count: 0}}, subresource="status")


@pytest.fixture
def own_sandbox(release):
    """It has never had any CRDs but the release's."""
    crds = json.loads(release.python("-m", "grove_backends", "crds", "-o", "json"))["items"]
    with BlockingSandbox(Options(crds=crds)) as sandbox:
        yield sandbox


@pytest.mark.timeout(600)
def test_an_upgrade_and_a_rollback_restart_no_pod_and_finish_what_was_begun(
    release, own_sandbox, start_operator
):
    def advance(taken):
        what = f"each change to stand still with {taken} pods taken"
        until_all(busy, changing, lambda change: change.advance(busy, taken), what)

    @contextmanager
    def handed_over(operator, crds=None, **options):
        """Replaces the operator. Of the sets at rest, it may only migrate and write status."""
        assert operator.stop() == 0
        before, since = stored(quiet), len(proxy.requests)
        if crds:
            admin.apply(crds)
        spoil_counts(quiet)
        yield start_operator(proxy.kubeconfig, **options)
        for name in quiet.names("pcs"):
            wait_at_rest(quiet, name)
        assert [
            (request.method, request.path, request.body)
            for request in proxy.requests[since:]
            if request.write and f"/{quiet.namespace}/" in request.path
            if not (request.path.endswith("/status") or is_migration(request))
        ] == []
        # A default in a CRD changes what is read without any write.
        assert stored(quiet) == before

    with ExitStack() as stack:
        admin = stack.enter_context(Cluster(own_sandbox.kubeconfig))
        proxy = stack.enter_context(FaultProxy(own_sandbox.operator_kubeconfig))
        first = start_operator(proxy.kubeconfig, env=release.env, patient=False)
        quiet, busy = (stack.enter_context(admin.fresh_namespace()) for _ in range(2))
        changing = changes()

        # The release stores the sets, and begins the changes.
        admin.apply(binding("fabric"))
        for cluster, manifests in ((quiet, AT_REST), (busy, [c.manifest for c in changing])):
            own_sandbox.add_local_queue(cluster.namespace, "default")
            for manifest in manifests:
                cluster.apply(manifest)
        until_all(busy, changing, lambda change: change.is_up(busy), "the sets to start")
        bring_to_rest(quiet, AT_REST)
        watch = stack.enter_context(Invariants(busy, true_status=False))
        for change in changing:
            change.begin(busy)
        advance(taken=2)
        assert release.wrote(first.log())

        # The working tree takes them into their second replicas, and stores a set of its own.
        crds = working_tree_python("-m", "grove_backends", "crds")
        with handed_over(first, crds) as second:
            advance(taken=6)
            for manifest in AT_REST:
                backups.wait_until_owned(quiet, name_of(manifest))
        # What the release stored can now be orphaned, and adopted again.
        running = uids(quiet, name_of(AT_REST[0]))
        backups.orphan(quiet, name=name_of(AT_REST[0]))
        quiet.apply(AT_REST[0])
        backups.wait_until_owned(quiet, name_of(AT_REST[0]))
        bring_to_rest(quiet, AT_REST[:1])
        assert uids(quiet, name_of(AT_REST[0])) == running
        newcomer = with_spares("newcomer", "kueue", cliqueStartupType=IN_ORDER)
        for entry in newcomer["spec"]["template"]["cliques"]:
            # The release would add its waiter's 10m and 16Mi to the shape of a smaller pod.
            resources = entry["spec"]["podSpec"]["containers"][0]["resources"]
            resources["limits"] = {"cpu": "10m", "memory": "16Mi"}
        quiet.apply(newcomer)
        bring_to_rest(quiet, [newcomer])
        settle(quiet, "newcomer")
        assert not release.wrote(second.log())

        # The release ends them. A rollback leaves the newer CRDs in place.
        with handed_over(second, env=release.env, patient=False) as third:
            until_all(busy, changing, lambda c: c.is_up(busy, c.is_new), "every pod to be replaced")
        for change in changing:
            if change.target:
                busy.wait_for(
                    "pcs", change.name, lambda s: s["status"]["switch"]["state"] == "Done"
                )
                gangs = busy.list(GANG, of_set(change.name))
                assert {gang["status"]["backend"] for gang in gangs} == {change.target}
            else:
                assert wait_for_update(busy, change.name)["updatedReplicas"] == 2
            wait_at_rest(busy, change.name)
        assert release.wrote(third.log())

        replaced = sorted(name for change in changing for name in change.old)
        assert sorted(watch.deleted()) == sorted(watch.created()) == replaced
        for change in changing:
            assert watch.lowest_available(change.manifest) >= 1, change.name
