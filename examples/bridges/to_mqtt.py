"""Sends a work queue's envelopes to PREFIX/topics/..., and its erasure notices to PREFIX/erased.

    MQTT_URL=mqtt://... python3 to_mqtt.py QUEUE PREFIX
"""

import os, sys, time
from urllib.parse import quote
import gateway, mqtt

queue, prefix = sys.argv[1:] if len(sys.argv) == 3 and "MQTT_URL" in os.environ else sys.exit(__doc__)
awaited = set()
client = mqtt.connect(f"{prefix}/#", lambda message: awaited.discard(getattr(message.properties, "CorrelationData", None)))


def send(topic, payload, **properties):
    # Paho 1.6 takes a PUBACK that says "not authorized" for a success. So the bridge also waits to hear its own message.
    mark, deadline = os.urandom(16), time.monotonic() + 5
    awaited.add(mark)
    sent = client.publish(topic, payload, qos=1, properties=mqtt.properties("PUBLISH", CorrelationData=mark, **properties))
    while mark in awaited or not sent.is_published():
        if time.monotonic() > deadline:
            awaited.discard(mark)
            raise gateway.Refused(f"the broker did not publish it. May this user read and write {prefix}/#?")
        mqtt.step(client)


def forward(topic, payload, content_type, seconds_left, headers):
    levels = "/".join(quote(token, safe="") for token in topic.split("."))  # MQTT reserves + # and /.
    named = list(headers.items())
    send(f"{prefix}/topics/{levels}", payload, ContentType=content_type, MessageExpiryInterval=seconds_left, UserProperty=named)


while True:
    mqtt.step(client, 0)  # This sends pings, and exits before a pull if the broker has gone.
    gateway.work(queue, forward, lambda notice: send(f"{prefix}/erased", notice, ContentType="application/json"))
