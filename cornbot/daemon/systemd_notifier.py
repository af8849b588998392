"""Send systemd the messages of sd_notify: ready, stopping, the status and the watchdog's ping."""

import logging
import os
import socket
from collections.abc import MutableMapping

log = logging.getLogger(__name__)


class Notifier:
    """Sends sd_notify messages. Without a service manager it does nothing."""

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        # Remove the variables, so that child processes cannot send notifications in our name.
        address = environ.pop("NOTIFY_SOCKET", "")
        period = environ.pop("WATCHDOG_USEC", "")
        watched = environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_s = int(period) / 1e6 if watched and period.isdecimal() else 0.0

    def send(self, **fields: object) -> None:
        if not self.address:
            return
        lines = (f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto("\n".join(lines).encode(errors="replace"), self.address)
        except OSError as error:
            log.warning("Could not notify the service manager: %s", error.strerror)
