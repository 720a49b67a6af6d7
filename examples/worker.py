"""A worker for a work queue, in the standard library alone. Start as many as you like.

    STAMPGATE_TOKEN=... python3 worker.py GATEWAY_URL QUEUE
"""

import base64, http.client, io, json, os, sys, tempfile, time, urllib.error, urllib.request

url, queue = sys.argv[1:] if len(sys.argv) == 3 and "STAMPGATE_TOKEN" in os.environ else sys.exit(__doc__)
# Cloudflare answers urllib's own User-Agent with 403.
HEADERS = {"Authorization": f"Bearer {os.environ['STAMPGATE_TOKEN']}", "Content-Type": "application/json", "User-Agent": "worker"}

def handle(message, payload):  # Your work goes here. Finish within the lease, and raise to have the envelope retried.
    size = payload.seek(0, io.SEEK_END)  # `payload` is an open binary file, and may have gigabytes.
    payload.seek(0)
    print(message["origin"], message["attributes"], payload.read().decode() if size < 1000 else f"{size} bytes", flush=True)

def erase(notice):  # Delete your copies of this envelope, or what you hold about this person, here.
    print("erased", notice.get("data_subject") or notice["digest"], flush=True)

def post(action, body=None):
    request = urllib.request.Request(f"{url.rstrip('/')}/v1/queues/{queue}/{action}", body and json.dumps(body).encode(), HEADERS, method="POST")
    while True:
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return json.load(answer)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code not in (408, 429):
                sys.exit(error.read().decode())
            print(f"{error}. Trying again.", file=sys.stderr)
            time.sleep(1)

def receive(message):
    envelope = message["envelope"]
    payload = base64.b64decode(envelope.get("payload", ""))
    if envelope.get("payload_type") != "stampgate.v1.File":
        return handle(message, io.BytesIO(payload))
    # Over 1 MiB, the envelope holds only a manifest, and the bytes are downloaded.
    manifest = json.loads(payload)
    request = urllib.request.Request(f"{url.rstrip('/')}/v1/envelopes/{message['digest']}/payload", headers=HEADERS)
    with tempfile.TemporaryFile() as file, urllib.request.urlopen(request, timeout=60) as answer:
        while part := answer.read(manifest["part_size"]):
            file.write(part)
            post("extend", {"leases": [message["lease"]]})
        if file.tell() != manifest["size"]:  # urllib does not report a connection that ends early.
            raise OSError("The download broke off.")
        file.seek(0)
        handle(message, file)

while True:
    pulled = post("pull?wait=20&lease=30")
    for step, item in [(erase, each) for each in pulled["erasures"]] + [(receive, each) for each in pulled["messages"]]:
        try:
            step(item)
        except Exception as error:
            print(f"{item.get('request_id') or item['digest']} failed: {error}", file=sys.stderr)
            post("retry", {"leases": [item["lease"]]})
        else:
            post("ack", {"leases": [item["lease"]]})
