"""Sends a work queue's envelopes to a topic exchange, and its erasure notices to the exchange EXCHANGE.erased.

    AMQP_URL=amqp://... python3 to_rabbitmq.py QUEUE EXCHANGE
"""

import os, sys
import pika
import gateway

queue, exchange = sys.argv[1:] if len(sys.argv) == 3 and "AMQP_URL" in os.environ else sys.exit(__doc__)
connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
channel = connection.channel()
channel.confirm_delivery()
channel.exchange_declare(exchange, "topic", durable=True)
channel.exchange_declare(f"{exchange}.erased", "fanout", durable=True)


def send(to, key, body, **properties):
    try:
        # This waits for the confirm. Without `mandatory`, RabbitMQ would confirm a message that reached no queue.
        channel.basic_publish(to, key, body, pika.BasicProperties(delivery_mode=2, **properties), mandatory=True)
    except pika.exceptions.UnroutableError:
        raise gateway.Refused(f"no queue is bound to {to} for it")
    except pika.exceptions.NackError:
        raise gateway.Refused("a queue did not take it")


def forward(topic, payload, content_type, seconds_left, headers):
    expiration = str(seconds_left * 1000)
    send(exchange, topic, payload, message_id=headers["digest"], content_type=content_type, expiration=expiration, headers=headers)


while True:
    connection.process_data_events()  # This sends heartbeats, and exits before a pull if the broker has gone.
    gateway.work(queue, forward, lambda notice: send(f"{exchange}.erased", "", notice, content_type="application/json"))
