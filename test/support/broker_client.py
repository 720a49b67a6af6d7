"""A hub's own client of either broker. It runs the JSON steps on its standard input, and prints what it has read."""

import base64, json, os, sys

encode = lambda data: base64.b64encode(data).decode()


def rabbitmq(steps):
    import pika

    channel = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])).channel()
    channel.confirm_delivery()
    for step in steps:
        if "bind" in step:
            channel.exchange_declare(step["to"], "fanout" if step["to"].endswith(".erased") else "topic", durable=True)
            channel.queue_declare(step["bind"], durable=True)
            channel.queue_bind(step["bind"], step["to"], step.get("topics", "#"))
        elif "read" in step:
            while (found := channel.basic_get(step["read"], auto_ack=True))[0]:
                delivery, properties, body = found
                yield {"topic": delivery.routing_key, "payload": encode(body), **vars(properties)}
        else:
            properties = pika.BasicProperties(step.get("type"), message_id=step.get("id"), headers={"partitionkey": step.get("key")})
            channel.basic_publish(step["to"], step["topic"], base64.b64decode(step["payload"]), properties, mandatory=True)


def mosquitto(steps):
    import paho.mqtt.client as paho
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    heard, marks, client = [], [], paho.Client("test", protocol=paho.MQTTv5)
    client.on_message = lambda _client, _data, message: heard.append(message)
    client.message_callback_add("end", lambda _client, _data, message: marks.append(message.payload))
    client.username_pw_set("hub")
    session = Properties(PacketTypes.CONNECT)
    session.SessionExpiryInterval = 3600
    client.connect("127.0.0.1", int(os.environ["MQTT_URL"].rsplit(":", 1)[1]), clean_start=False, properties=session)
    client.subscribe([("out/#", 1), ("end", 1)])
    for step in steps:
        properties = Properties(PacketTypes.PUBLISH)
        for name, member in [("message-id", "id"), ("partitionkey", "key")]:
            if member in step:
                properties.UserProperty = (name, step[member])
        if "type" in step:
            properties.ContentType = step["type"]
        client.publish(step["topic"], base64.b64decode(step["payload"]), 1, step.get("retain", False), properties)
    # A mark comes back after all that the session holds. A further mark that comes back alone shows that the broker has
    # the acknowledgements, so it will not send those messages to the next run.
    before = None
    while before != len(heard):
        before, mark = len(heard), os.urandom(8)
        client.publish("end", mark, 1)
        while mark not in marks:
            assert client.loop() == 0
    for message in heard:
        said = vars(message.properties)
        yield {
            "topic": message.topic,
            "payload": encode(message.payload),
            "content_type": said.get("ContentType"),
            "expiration": said.get("MessageExpiryInterval", 0) * 1000,
            "headers": dict(said.get("UserProperty", [])),
        }
    client.disconnect()


print(json.dumps(list({"rabbitmq": rabbitmq, "mosquitto": mosquitto}[sys.argv[1]](json.load(sys.stdin)))))
