"""moto, which plays Glue, SQS, SNS and EventBridge, and an S3 that sends notifications."""

import os
import secrets
from contextlib import ExitStack

import boto3
from botocore.config import Config
from pyarrow import fs

from processes import answers, free_address, server
from s3 import REGION
from stores import Store


class Moto(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.address = free_address()
        self.url = f"http://{self.address}"
        # moto takes any keys.
        self.key, self.secret = f"key{secrets.token_hex(8)}", secrets.token_hex(20)
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": REGION,
        }
        self.session = boto3.Session(self.key, self.secret, region_name=REGION)
        host, port = self.address.split(":")
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
        command = ["moto_server", "--host", host, "--port", port]
        self.enter_context(server(command, folder / "log", lambda: answers(f"{self.url}/moto-api/"), env=environment))

    def client(self, service):
        return self.session.client(service, endpoint_url=self.url, config=Config(proxies={}))

    def new_bucket(self):
        name = f"bucket-{secrets.token_hex(6)}"
        self.client("s3").create_bucket(Bucket=name)
        client = fs.S3FileSystem(endpoint_override=self.url, access_key=self.key, secret_key=self.secret, region=REGION)
        return Store(name, client, "s3://", {**self.variables, "AWS_ALLOW_HTTP": "true"})


def operation(request):
    """The name of a call to Glue or SQS."""
    return request.headers["x-amz-target"].partition(".")[2]


def signer(request):
    """The access key, region and service of a request's signature."""
    key, _, region, service, _ = request.headers["authorization"].split("Credential=")[1].split(",")[0].split("/")
    return key, region, service
