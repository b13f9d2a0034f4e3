"""Apache YuniKorn: no objects, only task groups in the pods' metadata."""

import re

import orjson

from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Options, Rendering
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.gang import Gang
from grove_backends.backends.marks import Marks
from grove_backends.backends.placeholders import Placeholders
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import approximated, enforced, ignored, refused

_KEY = "yunikorn.apache.org/"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_MAX_ANNOTATION_BYTES = 200_000
_VERDICTS = {
    asks.ALL_OR_NOTHING: enforced(
        "placeholder pods reserve the room first, given a namespace that admits them; "
        "Pod Security's level restricted does not"
    ),
    asks.ROLE_MINIMUMS: enforced("a task group a role"),
    asks.QUEUE: approximated(
        "YuniKorn takes it only by a provided placement rule, and by default charges "
        "root.NAMESPACE; confirm the rule with the backend's option providedRule"
    ),
    asks.CLAIMS: refused("YuniKorn would bind the pods with no devices; use another backend"),
    asks.TIMEOUT: enforced("placeholderTimeoutInSeconds"),
    asks.PRIORITY: enforced("set on every pod"),
    asks.PREEMPTIBLE: approximated("allow-preemption makes a pod the last victim, not immune"),
    asks.SPREAD: approximated("YuniKorn applies DoNotSchedule, but not ScheduleAnyway"),
    asks.MIN_RESOURCES: ignored("YuniKorn reserves exactly the pods' requests"),
    asks.PLACEMENT: ignored("YuniKorn packs or spreads a whole partition, and scores no affinity"),
    **{
        strength(level): ignored("YuniKorn has no topology, and places placeholders before pods")
        for level in asks.LEVELS
        for strength in (asks.required, asks.preferred)
    },
}
_BY_PLACEHOLDERS = approximated(
    "placeholders follow the rules between the gang's pods by labels of their own, but YuniKorn "
    "can break one while it swaps in two gangs at once"
)


class YuniKornOptions(Options):
    default_queue: str | None = None
    # Its only placement rule is `provided`, which the operator has no right to look up.
    provided_rule: bool = False


@register
class YuniKorn(Backend):
    """Apache YuniKorn."""

    name = "yunikorn"
    scheduler_names = ("yunikorn",)
    queue_keys = (f"{_KEY}queue",)
    own_keys = (_KEY,)
    needs_labels = True
    tested_with = "1.8.0"
    options: YuniKornOptions = YuniKornOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        verdicts = dict(_VERDICTS)
        if self.options.provided_rule:
            verdicts[asks.QUEUE] = enforced("the application's queue, which only YuniKorn checks")
        # A minMember of 0, or no minResource, would turn gang scheduling off for every role.
        needed = [role for role in gang.roles if role.minimum]
        stand_ins = Placeholders(gang, f"{_KEY}app-id")
        if stand_ins.own or stand_ins.shared:
            verdicts["podAffinity"] = _BY_PLACEHOLDERS
        tags = {r.name: stand_ins.own[r.name] | stand_ins.shared[r.name] for r in gang.roles}
        groups = [
            {
                "name": role.label,
                "minMember": role.minimum,
                "minResource": role.shape.requests or {"cpu": "1m"},
                **stand_ins.constraints[role.name],
                **({"labels": tags[role.name]} if tags[role.name] else {}),
            }
            for role in needed
        ]
        if not all(role.shape.name for role in needed):
            verdicts[asks.ALL_OR_NOTHING] = verdicts[asks.ROLE_MINIMUMS] = ignored(
                "placeholders cannot be sized; give every pod group a shape in podShapes"
            )
        definition = orjson.dumps(groups, option=orjson.OPT_SORT_KEYS).decode()
        if len(definition) > _MAX_ANNOTATION_BYTES:
            verdicts[asks.ALL_OR_NOTHING] = refused("the task groups do not fit in an annotation")

        parameters = "gangSchedulingStyle=Hard"  # Soft drops the guarantee at the timeout.
        if gang.schedule_timeout_seconds:
            parameters += f" placeholderTimeoutInSeconds={gang.schedule_timeout_seconds}"
        labels = {f"{_KEY}app-id": gang.name}
        shared = {f"{_KEY}schedulingPolicyParameters": parameters}
        if groups:
            shared[f"{_KEY}task-groups"] = definition
        if gang.preemptible is not None:
            shared[f"{_KEY}allow-preemption"] = str(gang.preemptible).lower()
        if queue := self.queue(gang):
            (labels if _LABEL_VALUE.fullmatch(queue) else shared)[f"{_KEY}queue"] = queue

        marks = {}
        for role in gang.roles:
            member = {f"{_KEY}task-group-name": role.label} if role.minimum else {}
            marks[role.name] = Marks(labels | stand_ins.shared[role.name], shared | member)
        # The first pod that YuniKorn sees fixes the application's definition.
        shapes = [[role.shape.requests, role.shape.constraints()] for role in gang.roles]
        seal = [queue, parameters, shapes]
        return Rendering(
            marks=marks, verdicts=verdicts, seal=seal, single_use=True, exact_requests=True
        )
