"""A real Kubernetes control plane on loopback, and the tools that talk to it."""

import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

import yaml
from harness import PATIENCE, Daemon, eventually, free_port, loopback
from images import ROOT

TOOLS = ROOT / "build/kubernetes/bin"
CHART = ROOT / "helm/stoker"
CONTROLLERS = (
    "daemonset deployment disruption garbagecollector persistentvolume-binder replicaset"
    " serviceaccount statefulset"
)
# Two have a GPU each, and the taint that clouds give such nodes.
NODES = {"cpu-1": 0, "gpu-1": 1, "gpu-2": 1}


def tool(name, *arguments, home, stdin=None, check=True):
    """Runs one that knows no cluster but that of the kubeconfig in `home`, if there is one."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}
    command = [TOOLS / name, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE * 2
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.daemons = []
        self.token = secrets.token_hex()
        self.url = f"https://{loopback()}"
        self.certificate = folder / "certs/apiserver.crt"
        self.opener = None

    def start(self):
        folder = self.folder
        subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True)
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        etcd = f"http://{loopback()}"
        self._launch(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--cert-dir={self.certificate.parent}",
            f"--token-auth-file={folder}/tokens.csv",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually(self._is_ready, "kube-apiserver")

        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(yaml.dump(config))
        (folder / "kubeconfig").chmod(0o600)
        flags = [f"--kubeconfig={folder}/kubeconfig", "--leader-elect=false", "--secure-port=0"]
        # It can miss that a pod's claim was bound, and would then try again only in five minutes.
        self._launch("kube-scheduler", *flags, "--pod-max-in-unschedulable-pods-duration=1s")
        self._launch(
            "kube-controller-manager",
            *flags,
            f"--controllers={CONTROLLERS.replace(' ', ',')}",
            f"--flex-volume-plugin-dir={folder}/plugins",
        )
        for name, gpus in NODES.items():
            self._add_node(name, gpus)

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            self.url + path,
            data=body and json.dumps(body).encode(),
            method=method,
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": kind},
        )
        with self.opener.open(request, timeout=PATIENCE) as response:
            return json.load(response)

    def close(self):
        for daemon in self.daemons:
            daemon.kill()

    def _launch(self, name, *flags):
        self.daemons.append(Daemon(self.folder / name, [TOOLS / name, *flags], {}, ":0"))

    def _is_ready(self):
        for daemon in self.daemons:
            assert daemon.process.poll() is None, daemon.log()
        with suppress(OSError):
            trust = ssl.create_default_context(cafile=self.certificate)
            self.opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
            )
            return self.call("GET", "/api/v1/namespaces/default")
        return False

    def _add_node(self, name, gpus):
        room = {"cpu": "48", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        labels = {"kubernetes.io/hostname": name, "kind": name.partition("-")[0]}
        taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}] if gpus else []
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": {"capacity": room, "allocatable": room},
        }
        self.call("POST", "/api/v1/nodes", node)


class Namespace:
    def __init__(self, plane, name, security="restricted"):
        self.plane, self.name = plane, name
        self.path = f"/api/v1/namespaces/{name}"
        labels = {"pod-security.kubernetes.io/enforce": security}
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        eventually(lambda: self.find("serviceaccounts", "default"), "the controllers")

    def all(self, kind):
        return self.plane.call("GET", f"{self.path}/{kind}")["items"]

    def find(self, kind, name):
        try:
            return self.plane.call("GET", f"{self.path}/{kind}/{name}")
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None

    def add_secret(self, name, data):
        secret = {"metadata": {"name": name}, "stringData": data}
        self.plane.call("POST", f"{self.path}/secrets", secret)

    def kubectl(self, *arguments, **options):
        return tool("kubectl", "-n", self.name, *arguments, home=self.plane.folder, **options)

    def helm(self, *arguments, values=None):
        if values:
            arguments = [*arguments, "--values=-"]
        arguments = ["-n", self.name, *arguments]
        return tool("helm", *arguments, home=self.plane.folder, stdin=json.dumps(values)).stdout
