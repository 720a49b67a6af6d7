"""The gateway's side of the bridges in this folder. See docs/bridges.md.

A bridge acknowledges a message only after the other side has it. So after any unexpected error it simply exits, and its
supervisor starts it again.
"""

import base64, hashlib, json, os, sys, time, urllib.error, urllib.request
from urllib.parse import quote, urlencode

URL, TOKEN = os.environ.get("STAMPGATE_URL"), os.environ.get("STAMPGATE_TOKEN")
if not (URL and TOKEN):
    sys.exit("Set STAMPGATE_URL to the gateway's URL, and STAMPGATE_TOKEN to the hub's token.")

MAX_PAYLOAD_BYTES = 1_048_576
TEN_YEARS = 315_360_000  # RabbitMQ takes no longer expiry.


class Refused(Exception):
    """The other side works, but does not take this message."""


def post(path, body=None, headers={}):
    # Cloudflare answers urllib's own User-Agent with 403.
    headers = {"Authorization": f"Bearer {TOKEN}", "User-Agent": "bridge", **headers}
    request = urllib.request.Request(f"{URL.rstrip('/')}/v1/{path}", body, headers, method="POST")
    with urllib.request.urlopen(request, timeout=60) as answer:
        return json.load(answer)


def publish(topic, payload, content_type=None, message_id=None, partition_key=None):
    """Returns once the gateway has stored the message."""
    if not topic.strip("."):  # A URL cannot carry such a topic.
        raise Refused("invalid-field")
    if len(payload) > MAX_PAYLOAD_BYTES:  # The gateway may close the connection before its refusal can be read.
        raise Refused("envelope-too-large")
    headers = {}
    if message_id:  # The key stays in the ledger, so it is hashed.
        headers["Idempotency-Key"] = "bridge." + hashlib.sha256(f"{topic} {message_id}".encode()).hexdigest()
    if partition_key:
        headers["Stampgate-Attribute"] = "partitionkey=" + quote(str(partition_key), safe="")
    query = urlencode({"payload_type": content_type or "application/octet-stream"})
    try:
        post(f"publish/{quote(topic, safe='')}?{query}", payload, headers)
    except urllib.error.HTTPError as error:
        answer = json.load(error) if "json" in error.headers.get("Content-Type", "") else {}
        if "results" in answer:
            raise Refused(answer["results"][0]["code"])
        if error.code in (413, 414, 431):
            raise Refused("envelope-too-large")
        sys.exit(f"The gateway answered {error.code}. {answer.get('detail', '')}")


def work(queue, forward, forward_erasure):
    """Waits up to 20 s for work. Both functions must return only when the broker has the message, or raise Refused."""

    def answer(verb, item, **more):
        body = json.dumps({"leases": [item["lease"]], **more}).encode()
        post(f"queues/{queue}/{verb}", body, {"Content-Type": "application/json"})

    pulled = post(f"queues/{queue}/pull?max=1&wait=20")
    for notice in pulled["erasures"]:
        try:
            forward_erasure(json.dumps({name: value for name, value in notice.items() if name != "lease"}).encode())
            answer("ack", notice)
        except Refused as reason:
            print(f"The erasure of {notice['digest']} was not passed on: {reason}", file=sys.stderr)
            answer("park", notice)
    for message in pulled["messages"]:
        if "meta" not in message["envelope"]:  # A Myelin envelope has another shape.
            answer("park", message, code="wrong-format")
            continue
        try:
            forward(**parts_of(message))
            answer("ack", message)
        except Refused as reason:
            print(f"{message['digest']} was not passed on: {reason}", file=sys.stderr)
            answer("retry", message)


def parts_of(message):
    envelope = message["envelope"]
    meta, policy = envelope["meta"], envelope["sovereignty"]
    expires = int(meta["published_at_ns"]) // 10**9 + int(policy["ttl_seconds"])
    return {
        "topic": meta["topic"],
        "payload": base64.b64decode(envelope.get("payload", "")),
        "content_type": envelope.get("payload_type", "application/octet-stream"),
        "seconds_left": min(max(int(expires - time.time()), 1), TEN_YEARS),
        "headers": {
            "digest": message["digest"],
            "origin": message["origin"],
            **{name: policy[name] for name in ("classification", "residency", "model_class")},
            # They share one header, so that a publisher cannot forge the others.
            "attributes": json.dumps(message["attributes"]),
        },
    }
