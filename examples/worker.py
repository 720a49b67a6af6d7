"""A worker for a work queue, in the standard library alone. Start as many as you like.

    STAMPGATE_TOKEN=... python3 worker.py GATEWAY_URL QUEUE
"""

import base64, http.client, json, os, sys, time, urllib.error, urllib.request

url, queue = sys.argv[1:] if len(sys.argv) == 3 and "STAMPGATE_TOKEN" in os.environ else sys.exit(__doc__)
# Cloudflare answers urllib's own User-Agent with 403.
HEADERS = {"Authorization": f"Bearer {os.environ['STAMPGATE_TOKEN']}", "Content-Type": "application/json", "User-Agent": "worker"}

def handle(message):  # Your work goes here. Finish within the lease, and raise to have the envelope retried.
    payload = base64.b64decode(message["envelope"].get("payload", ""))
    print(message["origin"], message["attributes"], payload.decode(), flush=True)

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

while True:
    pulled = post("pull?wait=20&lease=30")
    for step, item in [(erase, each) for each in pulled["erasures"]] + [(handle, each) for each in pulled["messages"]]:
        try:
            step(item)
        except Exception as error:
            print(f"{item.get('request_id') or item['digest']} failed: {error}", file=sys.stderr)
            post("retry", {"leases": [item["lease"]]})
        else:
            post("ack", {"leases": [item["lease"]]})
