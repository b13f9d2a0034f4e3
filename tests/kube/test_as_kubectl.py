# ruff: noqa: E501 - the table reads best at one case a line
"""kubectl and our client each send one request, from the same files to the same servers."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from string import Template

import pytest
import yaml

from grove_backends.kube.client import ApiError, Client, ConfigError
from grove_backends.kube.kind import Kind
from grove_backends.sandbox.binaries import find_binaries
from tests.support.loopback import kubeconfig, recording

pytestmark = pytest.mark.slow

MAPS = Kind("", "configmaps", "ConfigMap", ("v1",))
EXEC = "client.authentication.k8s.io/v1"
TRUST = {"certificate-authority-data": "$root_crt"}
ANN = {"client-certificate-data": "$ann_crt", "client-key-data": "$ann_key"}


def of(server, name=None, *, cluster=TRUST, user=None, namespace=None, **top):
    """A kubeconfig for dev or prod, whose token and namespace are named after that server."""
    user = {"token": server} if user is None else user
    namespace = f"{server}-ns" if namespace is None else namespace
    whole = kubeconfig({"server": f"${server}", **cluster}, user, name or server, namespace)
    return whole | {key.replace("_", "-"): value for key, value in top.items()}


def only(config, *keys):
    return {key: config[key] for key in keys}


def context(name, **fields):
    return {"current-context": name, "contexts": [{"name": name, "context": fields}]}


def plug_in(command="./login", **fields):
    return {"exec": {"apiVersion": EXEC, "interactiveMode": "Never", "command": command, **fields}}


def script(token):
    reply = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": {"token": token}})
    return f"#!/bin/sh\ncat <<END\n{reply}\nEND\n"


def jwt(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode().rstrip("=")
    return f"e30.{claims}.c2ln"


DEV, PROD = of("dev"), of("prod")
BOTH = DEV | {key: DEV[key] + PROD[key] for key in ("contexts", "clusters", "users")}
DEV_YAML = yaml.safe_dump(DEV)
OIDC = {"idp-issuer-url": "$nowhere", "client-id": "cli", "id-token": jwt(2**40)}
# In the current folder. `sub/` also has the certificates.
FILES = {
    "dev": DEV,
    "prod": PROD,
    "both": BOTH,
    "empty": "",
    "comment": "# nothing yet\n",
    "fresh": "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: ''\nkind: Config\npreferences: {}\nusers: null\n",
    "broken": "{unclosed",
    "use-prod": "current-context: prod",
    "dev-unchosen": of("dev", current_context=""),
    "sub/token": "from-file\n",
    "token": "from-the-wrong-folder",
    "sub/login": script("plug-in$${1:-}$${WHO:-}"),
    "login": script("from-the-wrong-folder"),
    "bin/on-path": script("on-path"),
}


@dataclass
class Case:
    """`reaches` is the server, the user and the namespace, or None if no request is sent."""

    reaches: str | None
    variable: str | None = None
    flag: str | None = None
    context: str | None = None
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)


def listed(reaches, *configs, **options):
    """Names of FILES, or contents, which are put in `sub/`."""
    files = {f"sub/{i}": config for i, config in enumerate(configs) if not isinstance(config, str)}
    names = [config if isinstance(config, str) else f"sub/{i}" for i, config in enumerate(configs)]
    return Case(reaches, os.pathsep.join(names), files=files, **options)


def user(who, **fields):
    fields = {key.replace("_", "-"): value for key, value in fields.items()}
    return listed(who and f"dev {who} dev-ns", of("dev", user=fields))


def cluster(works, **fields):
    fields = {key.replace("_", "-"): value for key, value in fields.items()}
    return listed(TO_DEV if works else None, of("dev", cluster=fields))


def proxied(through, **env):
    """The proxy's tunnel ends at prod. 0.0.0.0 is this machine, though not exempt as loopback."""
    far = {"server": "https://0.0.0.0:$dev_port", "tls-server-name": "api.example.invalid", **TRUST}
    reaches = "prod dev dev-ns" if through else TO_DEV
    return listed(reaches, of("dev", cluster=far), env={"HTTPS_PROXY": "$to_prod", **env})


def text(reaches, content):
    return Case(reaches, "written", files={"written": content})


TO_DEV, TO_PROD = "dev dev dev-ns", "prod prod prod-ns"
AT_HOME = {"../.kube/config": PROD}

# fmt: off
CASES = {
    # Which files are read.
    "home": Case(TO_PROD, files=AT_HOME),
    "nothing": Case(None),
    "variable-beats-home": Case(TO_DEV, "dev", files=AT_HOME),
    "empty-variable-is-unset": Case(TO_PROD, "", files=AT_HOME),
    "variable-of-separators": Case(None, ":", files=AT_HOME),
    "missing-file-does-not-mean-home": Case(None, "missing", files=AT_HOME),
    "empty-file-does-not-mean-home": Case(None, "empty", files=AT_HOME),
    "tilde-is-not-expanded": Case(TO_DEV, "~/.kube/config:dev", files=AT_HOME),
    "flag-beats-variable": Case(TO_DEV, "prod", flag="dev"),
    "flag-is-not-merged": Case(None, "prod", flag="use-prod"),
    "flag-hides-a-broken-variable": Case(TO_DEV, "broken", flag="dev"),
    "flag-names-no-file": Case(None, "prod", flag="missing"),
    "flag-names-an-empty-file": Case(None, "prod", flag="empty"),
    "flag-names-a-file-with-a-colon": Case(TO_PROD, flag="dev:x", files={"dev:x": PROD}),
    "folder-in-the-list": Case(None, "sub:dev"),
    "path-through-a-file": Case(None, "prod/x:dev"),
    # How they merge.
    "first-context-wins": listed(TO_DEV, "dev", "prod"),
    "first-context-wins-reversed": listed(TO_PROD, "prod", "dev"),
    "blank-context-is-passed-over": listed(TO_PROD, "dev-unchosen", "prod"),
    "later-blank-context": listed(TO_PROD, "prod", "dev-unchosen"),
    "context-from-a-file-of-its-own": listed(TO_PROD, "use-prod", "dev", "prod"),
    "empty-and-missing-are-passed-over": listed(TO_PROD, "", "empty", "missing", "comment", "fresh", "prod", "dev", ""),
    "repeated-file": listed(TO_DEV, "dev", "prod", "dev"),
    "broken-file-first": listed(None, "broken", "dev"),
    "broken-file-last": listed(None, "dev", "broken"),
    "same-names": listed(TO_PROD, of("prod", "x"), of("dev", "x")),
    "first-cluster-of-a-name": listed("prod dev dev-ns", only(of("prod", "dev"), "clusters"), "dev"),
    "first-user-of-a-name": listed("dev prod dev-ns", only(of("prod", "dev"), "users"), "dev"),
    "first-context-of-a-name": listed("dev prod default", context("dev", cluster="dev", user="prod"), "dev", "prod"),
    "users-do-not-mix": listed("dev ann dev-ns", of("dev", user=ANN), of("dev", user={"token": "t", "as": "root"})),
    "clusters-do-not-mix": listed(None, of("dev", cluster={}), "dev"),
    "a-part-in-each-file": listed(TO_DEV, *(only(DEV, key) for key in ("users", "current-context", "clusters", "contexts"))),
    "name-twice-in-one-file": listed(None, DEV | {"users": DEV["users"] * 2}),
    # Which context.
    "context-flag": listed(TO_PROD, "both", context="prod"),
    "context-flag-from-a-later-file": listed(TO_PROD, "dev", "prod", context="prod"),
    "context-flag-with-kubeconfig-flag": Case(TO_PROD, flag="both", context="prod"),
    "empty-context-flag": listed(TO_DEV, "both", context=""),
    "unknown-context-flag": listed(None, "both", context="test"),
    "context-flag-hides-an-unknown-one": listed(TO_DEV, "use-prod", "dev", context="dev"),
    "unknown-current-context": listed(None, "use-prod", "dev"),
    "no-current-context": listed(None, "dev-unchosen"),
    "unknown-cluster": listed(None, context("c", cluster="x", user="dev"), "dev"),
    "unknown-user": listed(None, context("c", cluster="dev", user="x"), "dev"),
    "no-namespace": listed("dev dev default", of("dev", namespace="")),
    "name-of-an-eks-context": listed(TO_DEV, of("dev", "arn:aws:eks:eu-west-1:1:cluster/ü x")),
    "unused-entries-may-be-wrong": listed(TO_DEV, "dev", of("prod", user={"tokenFile": "missing", "username": "x"}, cluster={"certificate-authority": "missing"})),
    # How a file is written.
    "yaml": text(TO_DEV, DEV_YAML),
    "json-with-tabs": text(TO_DEV, json.dumps(DEV, indent="\t")),
    "windows-line-ends-and-mark": text(TO_DEV, "\ufeff" + DEV_YAML.replace("\n", "\r\n")),
    "tabs-around-a-value": text(TO_DEV, DEV_YAML.replace(" dev-ns", "\tdev-ns\t")),
    "merge-key-first": text(TO_DEV, "<<: {current-context: prod}\n" + yaml.safe_dump(BOTH)),
    "merge-key-last": text(TO_PROD, yaml.safe_dump(BOTH) + "<<: {current-context: prod}\n"),
    "second-document": text(TO_DEV, f"---\n{DEV_YAML}---\n{yaml.safe_dump(PROD)}"),
    "repeated-key": text(TO_PROD, yaml.safe_dump(BOTH) + "current-context: prod\n"),
    "date-as-a-name": text("dev dev 2026-01-02", DEV_YAML.replace("dev-ns", "2026-01-02")),
    "number-as-a-name": text(None, DEV_YAML.replace("dev-ns", "123")),
    "unknown-fields": listed(TO_DEV, DEV | {"extensions": [{"name": "x", "extension": {"a": 1}}], "colour": "red"}),
    "field-in-the-wrong-case": listed(TO_DEV, {"Current-Context": "prod"}, "both"),
    "another-kind": listed(None, {"apiVersion": "v1", "kind": "Pod"}, "dev"),
    # Whom to trust.
    "authority-beside-its-file": cluster(True, certificate_authority="root.crt"),
    "authority-beside-a-later-file": listed(TO_DEV, "fresh", of("dev", cluster={"certificate-authority": "../sub/root.crt"})),
    "authority-is-an-intermediate": cluster(True, certificate_authority="middle.crt"),
    "authority-is-the-servers-own": cluster(True, certificate_authority="server.crt"),
    "authority-is-a-strangers": cluster(False, certificate_authority="stranger.crt"),
    "authority-is-missing": cluster(False, certificate_authority="missing"),
    "authority-twice": cluster(False, certificate_authority="root.crt", **TRUST),
    "insecure": cluster(True, insecure_skip_tls_verify=True),
    "insecure-with-an-authority": cluster(False, insecure_skip_tls_verify=True, **TRUST),
    "server-name": cluster(True, tls_server_name="api.example.invalid", **TRUST),
    "wrong-server-name": cluster(False, tls_server_name="other.example.invalid", **TRUST),
    "server-with-a-path": listed("dev/k8s/c-1 dev dev-ns", of("dev", cluster={"server": "$dev/k8s/c-1/", **TRUST})),
    "proxy-url": listed("prod dev dev-ns", of("dev", cluster={"proxy-url": "$to_prod", **TRUST})),
    "proxy-variable": proxied(True),
    "proxy-variable-in-lower-case": proxied(True, HTTPS_PROXY="", https_proxy="$to_prod"),
    "proxy-variable-for-plain-http": proxied(False, HTTPS_PROXY="", HTTP_PROXY="$to_prod"),
    "no-proxy-cidr": proxied(False, NO_PROXY=".svc, 0.0.0.0/24"),
    "no-proxy-other-cidr": proxied(True, NO_PROXY="10.0.0.0/8"),
    "no-proxy-port": proxied(False, NO_PROXY="0.0.0.0:$dev_port"),
    "no-proxy-other-port": proxied(True, NO_PROXY="0.0.0.0:1"),
    "no-proxy-upper-case-wins": proxied(True, NO_PROXY=".svc", no_proxy="*"),
    "loopback-has-no-proxy": listed(TO_DEV, "dev", env={"HTTPS_PROXY": "$to_prod"}),
    # As whom.
    "token-file-beside-its-file": user("from-file", tokenFile="token"),
    "token-file-beats-token": user("from-file", tokenFile="token", token="inline"),
    "missing-token-file": user(None, tokenFile="missing"),
    "missing-token-file-and-a-token": user("inline", tokenFile="missing", token="inline"),
    "password": user("YW5uOnB3", username="ann", password="pw"),
    "password-and-token": user(None, username="ann", password="pw", token="t"),
    "certificate-beside-its-file": user("bob", client_certificate="bob.crt", client_key="bob.key"),
    "certificate-and-token": user("t+ann", token="t", **ANN),
    "certificate-inline-and-key-in-a-file": user("ann", client_certificate_data="$ann_crt", client_key="ann.key"),
    "certificate-without-a-key": user(None, client_certificate="bob.crt"),
    "certificate-with-another-key": user(None, client_certificate="bob.crt", client_key="ann.key"),
    "as": user("t+viewer", token="t", **{"as": "viewer"}),
    "as-in-full": user("t+a+b+g1+g2+7+viewer", token="t", as_uid="7", as_groups=["g1", "g2"], as_user_extra={"example.com/scope": ["a", "b"]}, **{"as": "viewer"}),
    "as-groups-alone": user(None, token="t", as_groups=["g"]),
    "plug-in-beside-its-file": user("plug-in", **plug_in()),
    "plug-in-on-the-path": user("on-path", **plug_in("on-path")),
    "plug-in-is-not-sought-in-the-folder": user(None, **plug_in("login")),
    "plug-in-arguments-and-variables": user("plug-in-a-b", **plug_in(args=["-a"], env=[{"name": "WHO", "value": "-b"}])),
    "plug-in-with-nulls": user("plug-in", **plug_in(args=None, env=None)),
    "plug-in-of-another-version": user(None, **plug_in(apiVersion=f"{EXEC}beta1")),
    "plug-in-needs-a-terminal": user(None, **plug_in(interactiveMode="Always")),
    "token-beats-plug-in": user("t", token="t", **plug_in()),
    "certificate-beats-plug-in": user("ann", **ANN, **plug_in()),
    "oidc": user(OIDC["id-token"], auth_provider={"name": "oidc", "config": OIDC}),
    "retired-auth-provider": user(None, auth_provider={"name": "gcp", "config": {"access-token": "t"}}),
}
# fmt: on


@pytest.fixture(scope="module")
def kubectl():
    return asyncio.run(find_binaries())["kubectl"]


@pytest.fixture(scope="module")
def servers(certificates):
    with ExitStack() as stack:
        found = {name: stack.enter_context(recording(certificates)) for name in ("dev", "prod")}
        found["nowhere"] = stack.enter_context(recording())
        found["to_prod"] = stack.enter_context(recording(behind=found["prod"]))
        yield found


@pytest.fixture
def lay_out(home, certificates, servers, monkeypatch):
    folder = home / "work"
    shutil.copytree(certificates, folder / "sub")
    (folder / "bin").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    # With no cluster kubectl would try localhost:8080, which is not this test's.
    monkeypatch.setenv("KUBERNETES_MASTER", servers["nowhere"].url)
    values = {name: server.url for name, server in servers.items()}
    values["dev_port"] = servers["dev"].server_address[1]
    for name in ("root.crt", "ann.crt", "ann.key"):
        values[name.replace(".", "_")] = base64.b64encode(
            (certificates / name).read_bytes()
        ).decode()

    def lay_out(case):
        if case.variable is not None:
            monkeypatch.setenv("KUBECONFIG", case.variable)
        for name, value in case.env.items():
            monkeypatch.setenv(name, Template(value).substitute(values))
        for name, content in (FILES | case.files).items():
            written = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_bytes(Template(written).substitute(values).encode())
            (folder / name).chmod(0o700)

    return lay_out


def received(servers):
    """What dev and prod were sent since this was last asked."""
    found = []
    for name in ("dev", "prod"):
        calls, servers[name].calls = servers[name].calls, []
        found += [(name, c.path, c.authorization, c.certificate, c.impersonation) for c in calls]
    return found


def summary(server, path, authorization, certificate, impersonation):
    prefix, _, rest = path.partition("/api/v1/namespaces/")
    who = [authorization and authorization.split()[1], certificate, *(v for _, v in impersonation)]
    return f"{server}{prefix} {'+'.join(filter(None, who))} {rest.split('/')[0]}"


async def create_a_config_map(case):
    with suppress(ConfigError, ApiError):
        async with await Client.connect(case.flag, case.context) as client:
            await client.request("POST", MAPS.path(client.namespace), body={}, direct=True)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_we_reach_the_cluster_that_kubectl_does_as_its_user_in_its_namespace(
    case, kubectl, servers, lay_out
):
    lay_out(case)
    options = {"kubeconfig": case.flag, "context": case.context}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    command = [kubectl, "create", "configmap", "probe", "--validate=false", *flags]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr
    theirs = received(servers)

    asyncio.run(create_a_config_map(case))

    assert received(servers) == theirs, said
    assert [summary(*call) for call in theirs] == ([case.reaches] if case.reaches else []), said
