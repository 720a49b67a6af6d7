"""Publishes the MQTT messages that match a filter. The topic a/b becomes a.b.

    MQTT_URL=mqtt://... python3 from_mqtt.py SESSION FILTER
"""

import base64, json, os, sys
import gateway, mqtt

session, topics = sys.argv[1:] if len(sys.argv) == 3 and "MQTT_URL" in os.environ else sys.exit(__doc__)


def on_message(message):  # Paho acknowledges the message when this returns.
    named = dict(getattr(message.properties, "UserProperty", []))
    content_type = getattr(message.properties, "ContentType", None)
    topic = message.topic.replace("/", ".")
    try:
        gateway.publish(topic, message.payload, content_type, named.get("message-id"), named.get("partitionkey"))
    except gateway.Refused as code:
        print(f"A message was refused as {code}, and is kept in {refused.name}.", file=sys.stderr)
        kept = {"code": str(code), "topic": message.topic, "content_type": content_type, "properties": named}
        print(json.dumps({**kept, "payload": base64.b64encode(message.payload).decode()}), file=refused, flush=True)
        os.fsync(refused.fileno())


os.umask(0o077)
refused = open(f"{session}.refused.jsonl", "a")
client = mqtt.connect(topics, on_message, session)
print(f"Subscribed to {topics}.", flush=True)
while True:
    mqtt.step(client)
