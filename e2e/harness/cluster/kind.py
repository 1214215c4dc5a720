"""The cluster for a Linux machine with a Docker engine."""

import ipaddress
import json
from pathlib import Path

from harness import tools
from harness.cluster.base import CONTROLLER_FLAGS, KUBELET_SETTINGS, Cluster
from harness.commands import HarnessError, run, succeeds

NAME = "batchinference"
NODE = f"{NAME}-control-plane"
# Pinned so that the kubeadm patch below keeps its format whichever kind is installed.
NODE_IMAGE = f"kindest/node:v{tools.KUBERNETES_VERSION}"
ENGINE_BASE = f"vllm/vllm-openai-cpu:v{tools.VLLM_VERSION}"
LABEL = "batchinference.dev/harness"
BUSYBOX_BASE = "busybox:1.37"


class DockerImages:
    def has(self, name: str) -> bool:
        return succeeds("docker", "exec", NODE, "crictl", "inspecti", name)

    def add_build(self, name: str, context: Path) -> None:
        self._build(name, context)

    def add_engine(self, name: str) -> None:
        settings = " ".join(f"{key}={value}" for key, value in tools.ENGINE_ENV.items())
        self._build(name, "-", f"FROM {ENGINE_BASE}\nENV {settings}\n")

    def add_busybox(self, name: str) -> None:
        self._build(name, "-", f"FROM {BUSYBOX_BASE}\n")

    def _build(self, name: str, context: Path | str, dockerfile: str | None = None) -> None:
        run("docker", "build", f"--label={LABEL}", "--tag", name, context, input=dockerfile)
        run(tools.program("kind"), "load", "docker-image", "--name", NAME, name)


class KindCluster(Cluster):
    driver = "kind"
    images = DockerImages()

    @property
    def host_address(self) -> str:
        networks = json.loads(run("docker", "inspect", "--format={{json .NetworkSettings.Networks}}", NODE))
        for network in networks.values():
            if (gateway := network.get("Gateway")) and ipaddress.ip_address(gateway).version == 4:
                return gateway
        raise HarnessError(f"The Docker network of {NODE} has no IPv4 gateway, so pods cannot reach this machine.")

    def remove_images(self) -> None:
        if names := run("docker", "images", f"--filter=label={LABEL}", "--quiet").split():
            run("docker", "rmi", "--force", *set(names))

    def _create(self) -> None:
        patches = [
            {"kind": "KubeletConfiguration", **KUBELET_SETTINGS},
            {"kind": "ClusterConfiguration", "controllerManager": {"extraArgs": CONTROLLER_FLAGS}},
        ]
        mount = {"hostPath": str(self.volumes), "containerPath": str(self.volumes)}
        config = {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "nodes": [{"role": "control-plane", "image": NODE_IMAGE, "extraMounts": [mount]}],
            "kubeadmConfigPatches": [json.dumps(patch) for patch in patches],
        }
        self._kind("create", "--config=-", input=json.dumps(config))

    def _destroy(self) -> None:
        # Pods wrote these files as another user, so only the node's root is sure to be allowed to remove them.
        succeeds("docker", "exec", NODE, "find", self.volumes, "-mindepth", "1", "-delete", timeout=120)
        self._kind("delete")

    def _exists(self) -> bool:
        return succeeds("docker", "exec", NODE, "true")

    def _run_api_server(self, wanted: bool) -> None:
        # The kubelet runs a static pod for as long as its file is in the manifests folder.
        active, parked = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kube-apiserver.yaml"
        source, target = (parked, active) if wanted else (active, parked)
        run("docker", "exec", NODE, "sh", "-c", f"test -e {target} || mv {source} {target}")

    def _kind(self, verb: str, *arguments: str, input: str | None = None) -> None:
        options = [f"--name={NAME}", f"--kubeconfig={self.kubeconfig}"]
        run(tools.program("kind"), verb, "cluster", *options, *arguments, input=input)
