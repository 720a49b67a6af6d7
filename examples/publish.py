"""Signs one envelope and publishes it. Needs the `cryptography` package.

    python3 publish.py GATEWAY_URL GATEWAY_CARD HUB_CARD HUB_KEY TOPIC TEXT
"""

import base64
import hashlib
import json
import os
import sys
import time
import urllib.error
import urllib.request
import uuid
from datetime import datetime, timezone
from pathlib import Path

from cryptography.hazmat.primitives import serialization

POLICY = {"classification": "internal", "residency": "EU", "model_class": "frontier-ok", "ttl_seconds": 3600}


def jcs(value: object) -> bytes:
    """RFC 8785, for values with ASCII names and no floats, as all of these are."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def b64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


if len(sys.argv) != 7:
    sys.exit(__doc__)
url, gateway_card, hub_card, key_file, topic, text = sys.argv[1:]
gateway, hub = (json.loads(Path(card).read_text("utf-8-sig")) for card in (gateway_card, hub_card))
key = serialization.load_pem_private_key(Path(key_file).read_bytes(), None)
key_id = sha256(key.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw))[:16]

payload = text.encode()
meta = {
    "message_id": str(uuid.uuid4()),
    "publisher_instance_id": hub["id"],
    "topic": topic,
    "published_at_ns": str(time.time_ns()),
}
content = {"meta": meta, "payload_type": "text/plain", "salt": b64(os.urandom(16))}
header = {
    **{name: meta[name] for name in ("message_id", "topic", "published_at_ns")},
    "sovereignty": POLICY,
    "content_sha256": sha256(jcs({**content, "payload_sha256": sha256(payload)})),
}
stamp = {
    "identity": hub["id"],
    "key_id": key_id,
    "at": datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    "location": hub["keys"][-1]["location"],
    "to": gateway["id"],
    "to_location": gateway["keys"][-1]["location"],
}
stamp["signature"] = b64(key.sign(b"stampgate-stamp-v1\0" + jcs({"header": header, "signed_by": [stamp]})))
envelope = {**content, "payload": b64(payload), "sovereignty": POLICY, "signed_by": [stamp]}

now = int(time.time())
claims = {"iss": hub["id"], "aud": gateway["id"], "iat": now, "exp": now + 300}
jwt = b64url(jcs({"alg": "EdDSA", "kid": key_id})) + "." + b64url(jcs(claims))
jwt += "." + b64url(key.sign(jwt.encode()))

# Cloudflare answers urllib's own User-Agent with 403.
headers = {"Authorization": f"Bearer {jwt}", "Content-Type": "application/json", "User-Agent": "stampgate-example"}
try:
    with urllib.request.urlopen(urllib.request.Request(f"{url}/v1/envelopes", jcs(envelope), headers)) as answer:
        print(json.load(answer)["results"][0])
except urllib.error.HTTPError as refusal:
    sys.exit(refusal.read().decode())
