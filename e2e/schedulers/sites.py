"""One test's part of the cluster: its namespaces, its nodes, and what is bound where."""

import json
import secrets
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

from e2e.schedulers.administrators import ADMINISTRATORS, Administrator
from e2e.schedulers.nodes import BLOCK, HOST, POD_CPUS, POOL, RACK, Pool
from e2e.support import builders
from e2e.support.cluster import BINDING, CLIQUE, GANG, NAMESPACE, POD, SET, Cluster, run
from e2e.support.waits import eventually, is_ready, throughout

PART_OF, OF_CLIQUE = "app.kubernetes.io/part-of", "grove.io/podclique"
OF_GANG = "grove.io/podgang"
# The operator gives these reasons only when it has the scheduler's own word for them.
TURNED_DOWN = ("NoRoom", "OverQuota", "Topology")
# The word may be from before the last change, and no event marks a cycle that bound nothing.
A_FEW_CYCLES = 3
# Koordinator can miss new room until its queue is next flushed, by default after five minutes.
PATIENCE = {"koordinator": 400}


class Site:
    def __init__(self, cluster: Cluster, backend: str):
        self.cluster, self.backend = cluster, backend
        self.namespaces = []
        self.breaks_promises = False
        self.patience = PATIENCE.get(backend, 120)
        self._administrators = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.pool = stack.enter_context(Pool(self.cluster, f"e2e-{secrets.token_hex(3)}"))
            stack.callback(self._clean_up)
            self.administrator = self.administer(self.backend)
            self.namespace = self.add_namespace()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def administer(self, backend):
        administrator = ADMINISTRATORS.get(backend, Administrator)(self.cluster, self.pool)
        self._administrators[backend] = administrator
        for namespace in self.namespaces:
            administrator.prepare(namespace)
            administrator.nodes_changed()
        return administrator

    def add_namespace(self):
        namespace = self.cluster.create(builders.namespace())["metadata"]["name"]
        self.namespaces.append(namespace)
        account = ("v1", "ServiceAccount")
        eventually(lambda: self.cluster.get(account, "default", namespace), "a service account")
        for administrator in self._administrators.values():
            administrator.prepare(namespace)
        return namespace

    def add_nodes(self, count, **where):
        self.pool.add(count, **where)
        self._nodes_changed()

    def remove_node(self, node):
        self.pool.remove(node)
        self._nodes_changed()

    def draw_topology(self):
        """Returns the name of a binding with the levels block, rack and host."""
        keys = {"block": BLOCK, "rack": RACK, "host": HOST}
        spec = {"levels": [{"domain": domain, "key": key} for domain, key in keys.items()]}
        identity = {"apiVersion": BINDING[0], "kind": BINDING[1]}
        self.administrator.draw_topology()
        self.cluster.create(identity | {"metadata": {"name": self.pool.name}, "spec": spec})
        return self.pool.name

    def clique(self, name, replicas=1, minimum=None, **more):
        resources = {"requests": {"cpu": str(POD_CPUS), "memory": "16Mi"}}
        pod = builders.pod_spec(
            "busybox:1.37",
            container={"resources": resources},
            automountServiceAccountToken=False,
            nodeSelector={POOL: self.pool.name},
            tolerations=[{"key": POOL, "operator": "Exists"}],
        )
        clique = builders.clique(name, pod, replicas, minAvailable=minimum or replicas)
        # The pool runs its pods itself, in the sandbox as on any other cluster.
        return clique | {"annotations": {"sandbox.grove.io/behavior": "ignore"}, **more}

    def create(self, name, *cliques, namespace=None, **fields):
        labels = {k: v for one in self._administrators.values() for k, v in one.labels().items()}
        manifest = builders.clique_set(
            name, *cliques, backend=self.backend, labels=labels, **fields
        )
        self.cluster.create(manifest, namespace or self.namespace)

    def get(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)

    def delete(self, kind, name, namespace=None):
        self.cluster.delete(kind, name, namespace or self.namespace)

    def scale(self, kind, name, replicas):
        eventually(lambda: self.get(kind, name), f"{name} exists")
        self.cluster.patch(kind, name, {"spec": {"replicas": replicas}}, self.namespace, "scale")

    def pods(self, labels=PART_OF, namespace=None):
        """The live ones. A scheduler's placeholders have none of our labels."""
        found = self.cluster.list(POD, namespace or self.namespace, labels)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def bound(self, labels=PART_OF, namespace=None):
        return [pod for pod in self.pods(labels, namespace) if pod["spec"].get("nodeName")]

    def bound_by_clique(self):
        return Counter(pod["metadata"]["labels"][OF_CLIQUE] for pod in self.bound())

    def reserved(self):
        """How many nodes a scheduler's placeholders hold, by the gang of the pod that owns them."""
        gangs = {p["metadata"]["uid"]: p["metadata"]["labels"][OF_GANG] for p in self.pods()}
        return Counter(
            gangs.get(owner["uid"])
            for pod in self.bound(f"!{PART_OF}")
            for owner in pod["metadata"].get("ownerReferences", [])[:1]
        )

    def domains(self, key, labels=PART_OF):
        return {self.pool.labels[pod["spec"]["nodeName"]][key] for pod in self.bound(labels)}

    def running(self, count, labels=PART_OF, namespace=None):
        """Waits for exactly that many bound pods, all ready, and returns them."""

        def check():
            pods = self.bound(labels, namespace)
            assert [is_ready(pod) for pod in pods] == [True] * count, f"{len(pods)} are bound"
            return pods

        return eventually(check, f"{count} pods run", self.patience)

    def waiting(self, gang, namespace=None):
        found = self.cluster.get(GANG, gang, namespace or self.namespace) or {}
        waiting = found.get("status", {}).get("waiting", {})
        if waiting.get("reason") == "Unscheduled" and (
            reason := self.administrator.turned_down(namespace or self.namespace, gang)
        ):
            return waiting | {"reason": reason}
        return waiting

    def none_binds(self, gang, labels=PART_OF, namespace=None):
        """Returns why the gang waits, once the scheduler has tried it and bound no pod."""

        def tried():
            waiting = self.waiting(gang, namespace)
            assert self.bound(labels, namespace) or waiting.get("reason") in TURNED_DOWN, waiting
            return waiting or True

        waiting = eventually(tried, f"the scheduler tries {gang}")
        throughout(lambda: not self.bound(labels, namespace), "no pod is bound", A_FEW_CYCLES)
        return waiting

    def at_rest(self, pods):
        """Waits until no gang is part-bound and nothing that waits would fit. Returns how many
        of the `pods` that the gangs name are bound."""
        eventually(lambda: self._is_at_rest(pods), "the scheduler comes to rest", self.patience)
        if len(self.bound()) < pods:
            throughout(lambda: self._is_at_rest(pods), "the scheduler is at rest", A_FEW_CYCLES)
        return len(self.bound())

    def cli(self, *arguments):
        where = ["--kubeconfig", self.cluster.kubeconfig, "--namespace", self.namespace]
        return run(sys.executable, "-m", "grove_backends", *arguments, *where).stdout

    def doctor_blames(self):
        """The requirements that `doctor` finds broken on this backend."""
        where = ["--kubeconfig", self.cluster.kubeconfig, "--namespace", self.namespace]
        command = ["-m", "grove_backends", "doctor", "--backend", self.backend, "-o", "json"]
        done = subprocess.run([sys.executable, *command, *where], capture_output=True, text=True)
        (examined,) = json.loads(done.stdout)["backends"]
        broken = [found for found in examined["findings"] if found["state"] == "broken"]
        return {name for found in broken for name in found["requirements"]}

    def _is_at_rest(self, pods):
        gangs = self.cluster.list(GANG, self.namespace)
        roles = {gang["metadata"]["name"]: gang["spec"]["podgroups"] for gang in gangs}
        named = sum(len(role["podReferences"]) for held in roles.values() for role in held)
        assert named == pods, f"the gangs name {named} pods"
        bound, reserved = self.bound_by_clique(), self.reserved()
        free = len(self.pool) - bound.total() - reserved.total()
        started = {name for name in roles if any(bound[role["name"]] for role in roles[name])}
        base_of = {
            clique["metadata"]["name"]: clique["metadata"]["labels"].get("grove.io/base-podgang")
            for clique in self.cluster.list(CLIQUE, self.namespace)
        }
        for gang in gangs:
            name = gang["metadata"]["name"]
            if name in started:
                for role in roles[name]:
                    have = bound[role["name"]]
                    assert have >= role["minReplicas"], f"{name} is part-bound: {bound}"
                    assert have == len(role["podReferences"]) or not free, f"a spare of {name} fits"
            elif base_of.get(roles[name][0]["name"]) in (None, *started):
                needed = sum(role["minReplicas"] for role in roles[name])
                assert needed > free + reserved[name], f"{name} fits"
                waiting = self.waiting(name)
                assert waiting.get("reason") in TURNED_DOWN, f"{name} is not tried yet: {waiting}"
        return True

    def _nodes_changed(self):
        for administrator in self._administrators.values():
            administrator.nodes_changed()

    def _clean_up(self):
        for namespace in self.namespaces:
            for obj in self.cluster.list(SET, namespace):
                self.delete(SET, obj["metadata"]["name"], namespace)
            self.cluster.delete(NAMESPACE, namespace)
        # Pods that linger would hold quota and shares that the next test needs.
        eventually(
            lambda: (
                not any(self.cluster.list(k, n) for n in self.namespaces for k in (CLIQUE, POD))
            ),
            "the test's pods go",
        )
        self.cluster.delete(BINDING, self.pool.name)
        for administrator in self._administrators.values():
            administrator.close()
