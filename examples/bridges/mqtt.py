"""Connects to the MQTT 5 broker at MQTT_URL, such as mqtt://127.0.0.1 or mqtts://user:password@host."""

import os, sys
from urllib.parse import unquote, urlsplit
import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions


def properties(packet, **values):
    result = Properties(getattr(PacketTypes, packet))
    for name, value in values.items():
        setattr(result, name, value)
    return result


def connect(topics, on_message, session=""):
    """Returns once it has subscribed. With a `session` name, the broker keeps messages while the bridge is away."""
    url = urlsplit(os.environ["MQTT_URL"])
    client = paho.Client(client_id=session, protocol=paho.MQTTv5)
    if url.username:
        client.username_pw_set(unquote(url.username), unquote(url.password or ""))
    if url.scheme == "mqtts":
        client.tls_set()
    granted = []
    client.on_subscribe = lambda _client, _data, _id, codes, _properties: granted.extend(codes)
    client.on_message = lambda _client, _data, message: on_message(message)
    keep = properties("CONNECT", SessionExpiryInterval=0xFFFFFFFF if session else 0)
    port = url.port or (8883 if url.scheme == "mqtts" else 1883)
    client.connect(url.hostname, port, clean_start=not session, properties=keep)
    # A retained message would otherwise come again at every start.
    client.subscribe(topics, options=SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND))
    while not granted:
        step(client)
    if granted[0].value != 1:
        sys.exit(f"The broker has not granted {topics} with QoS 1: {granted[0]}")
    return client


def step(client, seconds=1):
    if failure := client.loop(seconds):
        sys.exit(f"MQTT: {paho.error_string(failure)}")
