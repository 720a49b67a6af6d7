"""Publishes each message of a RabbitMQ queue, with its routing key as the topic.

    AMQP_URL=amqp://... python3 from_rabbitmq.py QUEUE
"""

import os, sys
import pika
import gateway

queue = sys.argv[1] if len(sys.argv) == 2 and "AMQP_URL" in os.environ else sys.exit(__doc__)
channel = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])).channel()
channel.confirm_delivery()
channel.queue_declare(f"{queue}.refused", durable=True)
channel.basic_qos(prefetch_count=16)

for delivery, properties, body in channel.consume(queue):
    headers = properties.headers or {}
    topic = delivery.routing_key or queue
    try:
        gateway.publish(topic, body, properties.content_type, properties.message_id, headers.get("partitionkey"))
    except gateway.Refused as code:
        print(f"A message was refused as {code}, and is kept in {queue}.refused.", file=sys.stderr)
        # RabbitMQ would take the copy only from the user in `user_id`, and would drop it at its `expiration`.
        properties.user_id = properties.expiration = None
        properties.headers = {**headers, "stampgate-code": str(code), "stampgate-topic": topic}
        properties.delivery_mode = 2  # persistent
        channel.basic_publish("", f"{queue}.refused", body, properties, mandatory=True)
    channel.basic_ack(delivery.delivery_tag)
sys.exit(f"RabbitMQ has ended the subscription to {queue}.")
