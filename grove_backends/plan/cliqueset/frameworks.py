"""What PyTorch, JAX and MPI need in a pod to find its peers."""

from collections.abc import Mapping
from typing import NamedTuple

from grove_backends.api import labels, names
from grove_backends.api.frameworks import (
    HOST_FILE_FOLDER,
    HOST_FILE_VOLUME,
    Ranks,
    processes,
    read_ranks,
)
from grove_backends.api.types import Obj
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.gang.pod import label_path
from grove_backends.plan.settings import Settings

_PORT = "29500"
_HOST_FILE = f"{HOST_FILE_FOLDER}/hostfile"
_SSH_ARGUMENTS = "-o ConnectionAttempts=10"
_MPI_VARIABLES = {
    # Open MPI 4.
    "OMPI_MCA_orte_default_hostfile": _HOST_FILE,
    "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
    "OMPI_MCA_plm_rsh_args": _SSH_ARGUMENTS,
    # Open MPI 5.
    "PRTE_MCA_prte_default_hostfile": _HOST_FILE,
    "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
    "PRTE_MCA_plm_ssh_args": _SSH_ARGUMENTS,
}
_MOUNT = {"name": HOST_FILE_VOLUME, "mountPath": HOST_FILE_FOLDER, "readOnly": True}
_VOLUME = {
    "name": HOST_FILE_VOLUME,
    "downwardAPI": {
        "defaultMode": 0o444,
        "items": [
            {
                "path": "hostfile",
                "fieldRef": {"fieldPath": f"metadata.annotations['{labels.HOST_FILE}']"},
            }
        ],
    },
}


class Peers(NamedTuple):
    """A clique's pods, and those that they run one program with."""

    ranks: Ranks
    clique: CliqueLayout
    service: str

    def pod_spec(self, spec: Obj) -> Obj:
        is_mpi = self.ranks.framework == "MPI"
        if is_mpi and not self._has_launcher:
            return spec
        fields = (field for field in ("initContainers", "containers") if field in spec)
        spec = {**spec, **{field: [self._container(c) for c in spec[field]] for field in fields}}
        return {**spec, "volumes": [*spec.get("volumes", ()), _VOLUME]} if is_mpi else spec

    def annotations(self, index: int) -> dict[str, str]:
        """Only the launcher has the host file. On every pod, it would cost the square of them."""
        if index or self.ranks.framework != "MPI" or not self._has_launcher:
            return {}
        lines = (
            f"{self._address(part.clique, host)} slots={part.slots}\n"
            for part in self.ranks.hosts
            for host in range(part.pods)
        )
        return {labels.HOST_FILE: "".join(lines)}

    @property
    def _has_launcher(self) -> bool:
        return self.ranks.parts[0].clique == self.clique.template.name

    def _address(self, template: str, index: int) -> str:
        group, name = self.clique.group, self.clique.name
        if group:
            name = names.member(group.name, self.clique.group_index, template)
        return f"{names.pod(name, index)}.{self.service}"

    def _container(self, container: Obj) -> Obj:
        own = container.get("env", ())
        taken = {variable["name"] for variable in own}
        ours = (
            {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
            for name, value in self._variables(container).items()
            if name not in taken
        )
        # Ours come first, so that the user's can refer to them as $(NAME).
        container = {**container, "env": [*ours, *own]}
        if self.ranks.framework == "MPI":
            container["volumeMounts"] = [*container.get("volumeMounts", ()), _MOUNT]
        return container

    def _variables(self, container: Obj) -> Mapping[str, str | Obj]:
        if self.ranks.framework == "MPI":
            return _MPI_VARIABLES
        first, size = self._address(self.ranks.parts[0].clique, 0), str(self.ranks.size)
        label = labels.GROUP_POD_INDEX if self.clique.group else labels.POD_INDEX
        rank = {"fieldRef": {"fieldPath": label_path(label)}}
        if self.ranks.framework == "JAX":
            return {
                "JAX_COORDINATOR_ADDRESS": f"{first}:{_PORT}",
                "JAX_NUM_PROCESSES": size,
                "JAX_PROCESS_ID": rank,
            }
        return {
            "PET_MASTER_ADDR": first,
            "PET_MASTER_PORT": _PORT,
            "PET_NNODES": size,
            "PET_NODE_RANK": rank,
            "PET_NPROC_PER_NODE": str(processes(container)),
            # For a script that is one process a pod. torchrun sets its own for those it starts.
            "MASTER_ADDR": first,
            "MASTER_PORT": _PORT,
            "WORLD_SIZE": size,
            "RANK": rank,
        }


def peers_of(
    layout: Layout, clique: CliqueLayout, annotations: Mapping[str, str], settings: Settings
) -> Peers | None:
    """`annotations` are those of the template that the pod is made from."""
    if (ranks := read_ranks(annotations)) is None:
        return None
    service = names.replica(layout.accepted.name, layout.index)
    return Peers(ranks, clique, f"{service}.{layout.namespace}.svc.{settings.cluster_domain}")
