"""A queue on moto that the binary reaches through a tap, and the events that S3 puts in one."""

import json
import secrets
from dataclasses import replace
from urllib.parse import quote_plus, urlsplit

from aws import operation


def created(bucket, *keys, name="ObjectCreated:Put"):
    """S3's own event. Its size and ETag are wrong on purpose, since an event is only a hint."""
    objects = [{"key": quote_plus(key, safe="/"), "size": 1, "eTag": "0", "sequencer": "00"} for key in keys]
    record = {"eventVersion": "2.1", "eventSource": "aws:s3", "eventName": name}
    return {"Records": [record | {"s3": {"bucket": {"name": bucket.root}, "object": each}} for each in objects]}


class Queue:
    def __init__(self, moto, tap):
        self.client, self.tap = moto.client("sqs"), tap
        self.own_url = self.client.create_queue(QueueName=f"events-{secrets.token_hex(6)}")["QueueUrl"]
        self.url = tap.url + urlsplit(self.own_url).path
        self.arn = self.attributes()["QueueArn"]

    def attributes(self):
        return self.client.get_queue_attributes(QueueUrl=self.own_url, AttributeNames=["All"])["Attributes"]

    def send(self, *events):
        for event in events:
            body = event if isinstance(event, str) else json.dumps(event)
            self.client.send_message(QueueUrl=self.own_url, MessageBody=body)

    def size(self):
        """Counts the messages that are not deleted, whether or not they have been received."""
        attributes = self.attributes()
        return sum(int(attributes[f"ApproximateNumberOfMessages{kind}"]) for kind in ["", "NotVisible"])

    def receives(self):
        return [json.loads(each.body) for each in self.tap.requests if operation(each) == "ReceiveMessage"]

    def hurried(self):
        """Cuts long polls short, and brings a message that is not deleted back after a second."""

        def respond(request, forward):
            body, name = json.loads(request.body), operation(request)
            if name == "ReceiveMessage":
                body |= {"WaitTimeSeconds": 1, "VisibilityTimeout": 1}
            headers = {header: value for header, value in request.headers.items() if header != "content-length"}
            return forward(replace(request, headers=headers, body=json.dumps(body).encode()))

        return self.tap.answering(respond)
