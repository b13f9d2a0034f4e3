"""What a Volcano Job's plug-ins give its pods: variables, host files and SSH keys."""

import re

import orjson

from grove_backends.api.problems import Problem, join_path, show, suggest
from grove_backends.convert.draft import (
    INDEX_IN_CLIQUE,
    INDEX_IN_GROUP,
    Draft,
    Group,
    Role,
    first_of,
)
from grove_backends.convert.fields import Fields
from grove_backends.convert.hosts import rename_pods
from grove_backends.convert.metadata import present

_KEY_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys")
_TF_TASKS = ("ps", "worker", "chief", "evaluator")
_SSH_CONFIG = "ssh_config"
# Each plug-in's flags, with their defaults.
_FLAGS: dict[str, dict[str, str]] = {
    "env": {},
    "svc": {"publish-not-ready-addresses": "false", "disable-network-policy": "false"},
    "ssh": {
        "ssh-key-file-path": "/root/.ssh",
        "ssh-port": "22",
        "ssh-private-key": "",
        "ssh-public-key": "",
    },
    "mpi": {"master": "master", "worker": "worker", "port": "22"},
    "pytorch": {
        "master": "master",
        "worker": "worker",
        "port": "23456",
        "wait-master-enabled": "false",
        "wait-master-timeout": "",
        "wait-master-image": "",
    },
    "tensorflow": {"port": "2222"} | {task: task for task in _TF_TASKS},
}
_FLAG = re.compile(r"--?([\w-]+)(?:=(.*))?", re.DOTALL)
_TRUE = ("1", "t", "T", "true", "TRUE", "True")


class Plugins:
    def __init__(self, fields: Fields, draft: Draft, roles: dict[str, Role]) -> None:
        """`roles` are by the names of their tasks."""
        self._fields, self._draft, self._roles = fields, draft, roles
        self._files: dict[str, str] = {}
        for name in ("ray", "hcclrank"):
            if name in fields:
                fields.refuse(name, "a set has no such plug-in", "put what it adds in the pods")
        flags = {name: self._flags(name) for name in _FLAGS}
        on = {name for name in _FLAGS if name in fields}
        on |= {"svc"} if on & {"mpi", "pytorch", "tensorflow"} else set()
        on |= {"ssh"} if "mpi" in on else set()
        self._on = {name: values for name, values in flags.items() if name in on}

    def group_ranks(self) -> None:
        """Ranks run over two cliques, which takes a group with the master first."""
        if flags := self._on.get("pytorch"):
            group, draft = Group("group"), self._draft
            ranked = [self._task("pytorch", "master"), self._roles.get(flags["worker"])]
            for role in filter(None, ranked):
                role.group = group
            draft.roles.sort(key=lambda role: role is not ranked[0])

    def apply(self) -> None:
        draft = self._draft
        steps = {
            "env": self._env,
            "svc": self._svc,
            "ssh": self._ssh,
            "mpi": self._mpi,
            "pytorch": self._pytorch,
            "tensorflow": self._tensorflow,
        }
        for name, flags in self._on.items():
            steps[name](flags)
        if self._files:
            metadata = present({"name": self._map, "namespace": draft.metadata["namespace"]})
            identity = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
            draft.companions.append(identity | {"data": self._files})
        for name, role in self._roles.items():
            if own := role.pod_spec.get("hostname"):
                cause = f"other pods knew it as {show(own)}, and a set names its pods itself"
                draft.report.refuse(Problem(f"{role.path}.spec.hostname", cause, "remove it"))
            subdomain = role.pod_spec.get("subdomain") or draft.name
            rename_pods(draft, role, f"{draft.name}-{name}-", subdomain)

    @property
    def _map(self) -> str:
        """Not Volcano's own name for it, which is deleted with the old job."""
        return f"{self._draft.name}-hosts"

    def _flags(self, plugin: str) -> dict[str, str]:
        flags, path = dict(_FLAGS[plugin]), self._fields.at(plugin)
        words = enumerate(self._fields.texts(plugin, "variables and files of the pods"))
        for index, word in words:
            match = _FLAG.fullmatch(word)
            if match and match[1] in flags:
                if (value := match[2]) is None:
                    is_switch = _FLAGS[plugin][match[1]] == "false"
                    value = "true" if is_switch else next(words, (0, ""))[1]
                flags[match[1]] = value
            else:
                # Only the flag's name is quoted, since its value may be a private key.
                cause = f"{show(match[1])} is not a flag of it" if match else "this is not a flag"
                remedy = suggest(match[1] if match else "", flags)
                self._draft.report.refuse(Problem(join_path(path, index), cause, remedy))
        for name in (name for name in flags if name.endswith("port")):
            if not re.fullmatch("[0-9]{1,5}", flags[name]):
                self._fields.refuse(plugin, f"--{name} is not a port", "give it a number")
        return flags

    def _task(self, plugin: str, flag: str) -> Role | None:
        if (name := self._on[plugin][flag]) not in self._roles:
            cause = f"no task is named {show(name)}, so the plug-in did nothing"
            self._fields.refuse(plugin, cause, f"name one with --{flag}, or remove the plug-in")
        return self._roles.get(name)

    def _hosts(self, role: Role) -> list[str]:
        return [self._draft.address(role, index) for index in range(role.replicas)]

    def _env(self, _: dict[str, str]) -> None:
        for role in self._draft.roles:
            role.variables |= dict.fromkeys(["VC_TASK_INDEX", "VK_TASK_INDEX"], INDEX_IN_CLIQUE)

    def _svc(self, flags: dict[str, str]) -> None:
        variables = {}
        for name, role in self._roles.items():
            stem, hosts = name.replace("-", "_"), self._hosts(role)
            self._files[f"{stem}.host"] = "\n".join(hosts)
            variables[f"VC_{stem.upper()}_HOSTS"] = ",".join(hosts)
            variables[f"VC_{stem.upper()}_NUM"] = str(len(hosts))
        self._files |= variables
        for role in self._draft.roles:
            role.variables |= variables
            volume = {"configMap": {"name": self._map}}
            role.mount("volcano-hosts", volume, {"mountPath": "/etc/volcano"}, init_too=True)
        if flags["disable-network-policy"] not in _TRUE:
            cause = "the NetworkPolicy that kept other pods out is lost"
            remedy = "write one for the label app.kubernetes.io/part-of"
            self._fields.approximate("svc", cause, remedy)

    def _ssh(self, flags: dict[str, str]) -> None:
        draft, folder = self._draft, flags["ssh-key-file-path"]
        secret = f"{draft.name}-keys"
        # Launchers cut a name at its first dot before they connect.
        self._files[_SSH_CONFIG] = (
            "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
            f"Host {draft.name}-0-* !*.*\n  HostName %h.{draft.name}-0\n"
            f"  Port {flags['ssh-port']}\n"
        )
        keys = [{"key": name, "path": f".ssh/{name}"} for name in _KEY_FILES]
        config = [{"key": _SSH_CONFIG, "path": ".ssh/config"}]
        sources = [
            {"secret": {"name": secret, "items": keys}},
            {"configMap": {"name": self._map, "items": config}},
        ]
        mode = {"defaultMode": 0o600} if folder == "/root/.ssh" else {}
        # A volume's own folder is writable by all, which sshd refuses.
        mount = {"mountPath": folder, "subPath": ".ssh"}
        for role in draft.roles:
            role.mount("ssh-keys", {"projected": mode | {"sources": sources}}, mount, init_too=True)
        cause = "the operator makes no keys, and pods wait for them"
        remedy = f"make the Secret {secret}, with {', '.join(_KEY_FILES)}"
        self._fields.approximate("ssh" if "ssh" in self._fields else "mpi", cause, remedy)

    def _mpi(self, _: dict[str, str]) -> None:
        master, worker = self._task("mpi", "master"), self._task("mpi", "worker")
        if master and worker:
            master.variables["MPI_HOST"] = ",".join(self._hosts(worker))

    def _pytorch(self, flags: dict[str, str]) -> None:
        master, worker = self._roles.get(flags["master"]), self._roles.get(flags["worker"])
        if not master:
            return
        ranked = [role for role in (master, worker) if role]
        if master.replicas != 1:
            self._fields.refuse("pytorch", "each master would be rank 0", "use one master")
        for role in self._draft.roles:
            variables = {
                "MASTER_ADDR": first_of(master)
                if role in ranked
                else self._draft.address(master, 0),
                "MASTER_PORT": flags["port"],
                "WORLD_SIZE": str(sum(role.replicas for role in ranked)),
                **({"RANK": INDEX_IN_GROUP} if role in ranked else {}),
            }
            role.variables |= variables
            role.not_for_init |= set(variables)
        if flags["wait-master-enabled"] in _TRUE:
            cause = "workers do not wait for the master's port; PyTorch itself tries again"
            self._fields.approximate("pytorch", cause)

    def _tensorflow(self, flags: dict[str, str]) -> None:
        if sum(role.replicas for role in self._draft.roles) == 1:
            return
        kinds = {flags[kind]: kind for kind in _TF_TASKS}
        cluster = {
            kinds[name]: [f"{host}:{flags['port']}" for host in self._hosts(role)]
            for name, role in self._roles.items()
            if name in kinds and role.replicas
        }
        for name, role in self._roles.items():
            task = {"type": kinds.get(name, name), "index": orjson.Fragment(INDEX_IN_CLIQUE)}
            role.variables["TF_CONFIG"] = orjson.dumps({"cluster": cluster, "task": task}).decode()
            role.not_for_init.add("TF_CONFIG")
