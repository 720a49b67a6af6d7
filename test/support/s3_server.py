"""OpenStack Swift with its S3 API, in one process on loopback: s3_server.py FOLDER PORT SECRET. The access key is test:tester."""
import os
import sys
from array import array

import eventlet
import eventlet.wsgi

eventlet.monkey_patch()

from swift.common import utils

utils.HASH_PATH_SUFFIX = b"test"

from swift.account.server import AccountController
from swift.common.middleware import listing_formats, tempauth
from swift.common.middleware.s3api import s3api
from swift.common.ring import RingData
from swift.container.server import ContainerController
from swift.obj.mem_server import ObjectController
from swift.proxy.server import Application

folder, port, secret = sys.argv[1:]
os.makedirs(os.path.join(folder, "disk"))
settings = {"devices": folder, "swift_dir": folder, "mount_check": "false", "log_level": "ERROR"}

for name, controller in [("account", AccountController), ("container", ContainerController), ("object", ObjectController)]:
    listener = eventlet.listen(("127.0.0.1", 0))
    device = {"id": 0, "zone": 0, "device": "disk", "ip": "127.0.0.1", "port": listener.getsockname()[1]}
    RingData([array("H", [0, 0])], [device], 31).save(os.path.join(folder, f"{name}.ring.gz"))
    eventlet.spawn(eventlet.wsgi.server, listener, controller(settings), log_output=False)


class Cache(dict):
    """Swift's authentication needs somewhere to keep tokens."""

    def __bool__(self):
        return True

    def get(self, key, **_):
        return super().get(key)

    def set(self, key, value, **_):
        self[key] = value

    def delete(self, key, **_):
        self.pop(key, None)


app = Application({**settings, "account_autocreate": "true"})
app = tempauth.filter_factory({"user_test_tester": f"{secret} .admin"})(app)
app = s3api.S3ApiMiddleware(app, {"location": "eu-test-1", "auth_pipeline_check": "false"})
app = listing_formats.filter_factory({})(app)
cache = Cache()
front = eventlet.listen(("127.0.0.1", int(port)))
print("listening", flush=True)
eventlet.wsgi.server(front, lambda env, respond: app({**env, "swift.cache": cache}, respond), log_output=False)
