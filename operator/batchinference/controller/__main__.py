"""The operator's process. Outside a pod it uses the kubeconfig."""

import asyncio
import os
import socket

from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from batchinference.controller import logs, polling
from batchinference.controller.election import Election
from batchinference.controller.kube import Kube
from batchinference.controller.running import Operator
from batchinference.controller.settings import Settings


async def main() -> None:
    env = os.environ
    settings = Settings.model_validate_json(env.get("BATCHINFERENCE_SETTINGS", "{}"))
    logs.configure(settings)
    configuration = Configuration()
    if "KUBERNETES_SERVICE_HOST" in env:
        config.load_incluster_config(client_configuration=configuration)
    else:
        await config.load_kube_config(client_configuration=configuration)
    async with ApiClient(configuration) as client, polling.session() as http:
        kube = Kube(client)
        identity = env.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}"
        election = Election(kube, env.get("POD_NAMESPACE", "default"), settings.lease, identity)
        await Operator(kube, settings, election, http).run(int(env.get("BATCHINFERENCE_PORT", 8080)))


asyncio.run(main())
