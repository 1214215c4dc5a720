"""The certificates, configuration and command line of each program on the node."""

import json
from pathlib import Path

from harness import tools
from harness.cluster.base import CONTROLLER_FLAGS, KUBELET_SETTINGS
from harness.cluster.native.network import NODE_ADDRESS, POD_RANGE, SERVICE_RANGE
from harness.commands import run

NODE_NAME = "node"
PAUSE_IMAGE = "localhost/pause:1"
CGROUP = "kubepods"


def configure(state: Path, kubeconfig: Path, image_store: Path) -> dict[str, list[str]]:
    """Writes the files that the programs read, and returns their command lines by name."""
    pki = state / "pki"
    _issue_credentials(pki, kubeconfig)
    client = {"kubeconfig": kubeconfig}
    sole_client = {**client, "leader-elect": "false"}
    flags: dict[str, dict[str, object]] = {
        "etcd": {"data-dir": state / "etcd", "unsafe-no-fsync": "true"},
        "containerd": {"config": _containerd_config(state, image_store)},
        "kube-apiserver": {
            "advertise-address": NODE_ADDRESS,
            "authorization-mode": "Node,RBAC",
            "client-ca-file": pki / "ca.crt",
            "etcd-servers": "http://127.0.0.1:2379",
            "kubelet-client-certificate": pki / "apiserver-kubelet-client.crt",
            "kubelet-client-key": pki / "apiserver-kubelet-client.key",
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": pki / "sa.pub",
            "service-account-signing-key-file": pki / "sa.key",
            "service-cluster-ip-range": SERVICE_RANGE,
            "tls-cert-file": pki / "apiserver.crt",
            "tls-private-key-file": pki / "apiserver.key",
        },
        "kube-controller-manager": {
            **sole_client,
            **CONTROLLER_FLAGS,
            "flex-volume-plugin-dir": state / "volume-plugins",
            "root-ca-file": pki / "ca.crt",
            "service-account-private-key-file": pki / "sa.key",
        },
        "kube-scheduler": sole_client,
        "kubelet": {
            **client,
            "cert-dir": pki / "kubelet",
            "config": _kubelet_config(state),
            "hostname-override": NODE_NAME,
            "node-ip": NODE_ADDRESS,
            "root-dir": state / "kubelet",
        },
        "kube-proxy": {
            **client,
            "cluster-cidr": POD_RANGE,
            "conntrack-max-per-core": 0,  # the limit is the whole machine's
            "hostname-override": NODE_NAME,
            "oom-score-adj": 0,
        },
        "coredns": {"conf": _coredns_config(state, kubeconfig)},
    }
    return {
        name: [str(tools.program(name)), *(f"--{flag}={value}" for flag, value in options.items())]
        for name, options in flags.items()
    }


def containerd_socket(state: Path) -> Path:
    return state / "containerd.sock"


def _issue_credentials(pki: Path, kubeconfig: Path) -> None:
    kubeadm = tools.program("kubeadm")
    # Given no version, kubeadm asks the internet for the latest.
    version = run(kubeadm, "version", "--output=short").strip()
    options = [f"--cert-dir={pki}", f"--apiserver-advertise-address={NODE_ADDRESS}", f"--kubernetes-version={version}"]
    run(kubeadm, "init", "phase", "certs", "all", f"--service-cidr={SERVICE_RANGE}", *options)
    run(kubeadm, "init", "phase", "kubeconfig", "super-admin", f"--kubeconfig-dir={pki}", *options)
    (pki / "super-admin.conf").rename(kubeconfig)


def _containerd_config(state: Path, image_store: Path) -> Path:
    addresses = {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    networks = _write(
        state / "cni" / "pods.conflist", json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    )
    return _write(
        state / "containerd.toml",
        f"""\
version = 2
root = "{image_store}"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{containerd_socket(state)}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
# Sandboxed machines often have neither AppArmor nor the capability to lower an OOM score.
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{networks.parent}"
""",
    )


def _kubelet_config(state: Path) -> Path:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        **KUBELET_SETTINGS,
        "authentication": {"x509": {"clientCAFile": str(state / "pki" / "ca.crt")}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": f"unix://{containerd_socket(state)}",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "podLogsDir": str(state / "log" / "pods"),
        "resolvConf": "",
        "volumePluginDir": str(state / "volume-plugins"),
    }
    return _write(state / "kubelet.json", json.dumps(config, indent=2))


def _coredns_config(state: Path, kubeconfig: Path) -> Path:
    context = run(tools.program("kubectl"), f"--kubeconfig={kubeconfig}", "config", "current-context").strip()
    return _write(
        state / "Corefile",
        f"""\
. {{
    bind {NODE_ADDRESS}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig "{kubeconfig}" {context}
    }}
}}
""",
    )


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
