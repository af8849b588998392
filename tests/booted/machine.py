"""A fresh Debian, booted with systemd under systemd-nspawn. It shares this machine's network."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cornbot.core.cache_folder import cache_folder
from cornbot.demo.child_process import Process
from tests.support.bot import REPOSITORY
from tests.support.waiting import eventually

CLONE = "/usr/src/cornbot"
CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
PACKAGES = "systemd,systemd-sysv,dbus,libpam-systemd,ca-certificates"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def code_block(page, containing):
    """The commands of the one shell block in `docs/PAGE` that has those words."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (REPOSITORY / "docs" / page).read_text())
    [block] = [block for block in blocks if containing in block]
    return block.splitlines()


def base_system():
    """This machine's release of Debian, from its own mirror. It is kept for the next run."""
    folder = cache_folder() / "debian"
    if not folder.exists():
        form = "--format=$(CODENAME) $(REPO_URI)"
        sources = output_of("apt-get", "indextargets", form, "Label: Debian").splitlines()
        assert sources, "This needs a Debian machine on which `apt-get update` has run."
        release, mirror = min(sources).split()
        shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
        options = ["--variant=minbase", f"--include={PACKAGES}"]
        output_of("debootstrap", *options, release, partial, mirror)
        partial.rename(folder)
    return folder


def python_index():
    settings = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True
    )
    return (re.findall(r"\.index-url='(.*)'", settings.stdout) or [None])[0]


class Machine:
    def __init__(self, folder):
        self.root, self._log = folder / "root", folder / "console.log"
        self._nspawn = self._init = None

    def create(self):
        """Copy the base system, and give it the source, and our mirrors and certificates."""
        output_of("cp", "--archive", base_system(), self.root)
        listing = ["ls-files", "--cached", "--others", "--exclude-standard"]
        for name in output_of("git", "-C", REPOSITORY, *listing).splitlines():
            if (file := REPOSITORY / name).is_file():
                self.write(f"{CLONE}/{name}", file.read_bytes())
        self.write("etc/ssl/host.crt", Path("/", CERTIFICATES).read_bytes())
        pip, uv = "[global]\ncert = /etc/ssl/host.crt\n", 'tls-ca-store = "system"\n'
        if index := python_index():
            pip, uv = f"{pip}index-url = {index}\n", f'{uv}index-url = "{index}"\n'
        self.write("etc/pip.conf", pip)
        self.write("etc/uv/uv.toml", uv)
        shutil.copytree(
            "/usr/local/share/ca-certificates",
            self.root / "usr/local/share/ca-certificates",
            dirs_exist_ok=True,
        )
        apt = output_of("apt-config", "dump", "Acquire")
        self.write("etc/apt/apt.conf.d/99host", f'{apt}APT::Get::Assume-Yes "true";\n')
        # The kernel is this machine's, so its settings are not the container's to change.
        (self.root / "etc/systemd/system/systemd-sysctl.service").symlink_to(os.devnull)

    def write(self, path, content, mode=0o644):
        (file := self.root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        file.chmod(mode)

    def read(self, path):
        return (self.root / path.lstrip("/")).read_text()

    async def boot(self):
        """Returns once systemd has finished starting every unit."""
        (downloads := cache_folder() / "pip").mkdir(exist_ok=True)
        command = ["systemd-nspawn", "--boot", "--directory", self.root, "--console=pipe"]
        command += ["--register=no", f"--bind={downloads}:/root/.cache/pip"]
        command += [] if Path("/run/systemd/system").exists() else ["--keep-unit"]
        self._nspawn = Process("systemd-nspawn", command, self._log)
        await self._nspawn.until(self._has_booted)

    async def _has_booted(self):
        pid = self._nspawn.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            self._init = child
            _, state = await self._enter("systemctl", "is-system-running")
            return state.strip() in ("running", "degraded")
        return False

    async def shut_down(self):
        if self._nspawn:
            await self._nspawn.stop(grace=60)

    async def uncover_proc(self, unit):
        """Make /proc as it is on a real machine, and restart the unit to see it.

        systemd-nspawn covers parts of it, and the kernel then refuses bubblewrap a /proc.
        Install no package after this: one that runs `sysctl` would change the host's kernel.
        """
        mounts = (await self._enter("cat", "/proc/mounts"))[1]
        for path in reversed(re.findall(r"(?m)^\S+ (/proc/\S+)", mounts)):
            await self._enter("umount", path)
        await self.run(f"systemctl restart {unit}")

    async def run(self, command, *, input="", user="root", status=0):
        """Run a shell command in the clone, in a login session, and return its output."""
        session = ["--property=PAMName=login"] if user != "root" else []
        ended, text = await self._enter(
            *["systemd-run", "--quiet", "--pipe", "--wait", "--collect", f"--uid={user}", *session],
            # systemd would expand the variables before the shell does.
            *[f"--working-directory={CLONE}", "bash", "-c", command.replace("$", "$$")],
            input=input,
        )
        print(f"$ {command}\n{text[-1500:]}")
        assert status in (None, ended), f"{command} ended with {ended}:\n{text[-3000:]}"
        return text.strip()

    async def follow(self, page, containing, *, answers="", user="root"):
        """Run a block of the manual, as it is written. `answers` are typed at `cornbot init`."""
        for line in code_block(page, containing):
            await self.run(line, input=answers if "cornbot init" in line else "", user=user)

    async def show(self, unit, name):
        return (await self._enter("systemctl", "show", "--value", "-p", name, unit))[1].strip()

    async def until(self, unit, name, words):
        async def holds():
            assert words in await self.show(unit, name)
            return True

        await eventually(holds)

    async def journal(self):
        return (await self._enter("journalctl", "--no-pager", "--output=short-monotonic"))[1]

    async def _enter(self, *command, input=""):
        done = await asyncio.to_thread(
            subprocess.run,
            ["nsenter", "--target", self._init, "--all", *command],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        return done.returncode, done.stdout
